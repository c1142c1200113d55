"""Logistic regression on a few dense columns, by Newton's method: propensity scores and calibration lines."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

# A trace of ridge, which only keeps separable data finite.
_RIDGE = 1e-6


def fit_logistic(
    design: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray | float = 1.0,
    offset: np.ndarray | float = 0.0,
    add_up: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The coefficients. `add_up` sums over the workers, where each holds some of the rows."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(100):
        risk = expit(offset + design @ coefficients)
        curvature = add_up((design.T * (weight * risk * (1 - risk))) @ design) + _RIDGE * np.eye(len(coefficients))
        step = np.linalg.solve(curvature, add_up(design.T @ (weight * (label - risk))) - _RIDGE * coefficients)
        # Newton's step overshoots from far away, as when a balanced model meets a rare outcome.
        moved, rows = add_up(np.array([np.abs(design @ step).sum(), len(design)]))
        coefficients += step / max(1, moved / max(rows, 1))
        if np.abs(step).max() < 1e-8:
            break
    return coefficients
