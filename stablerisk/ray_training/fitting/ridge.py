"""Ridge regression on a sparse design, exact on any number of workers."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit

from stablerisk.ray_training.fitting.group import Group

# From this worker's linear predictors to its part of the loss, and the loss's slope in each of them.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def log_loss(logits: np.ndarray, label: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp(0, logits) - label * logits)


def ridge(
    design: sparse.csr_array,
    loss: Loss,
    curvature: np.ndarray,
    penalty: float,
    centre: np.ndarray,
    start: np.ndarray,
    group: Group,
) -> np.ndarray:
    """Coefficients, the intercept last, that minimise the loss + penalty / 2 * |coefficients - centre|^2.

    `curvature` is a guess at each row's, which only speeds the search.
    """
    penalties = np.append(np.full(design.shape[1], penalty), 1e-6)
    # Steps are taken in units of each coefficient's curvature, since common and rare codes differ a thousandfold.
    curvatures = np.append(curvature.astype(design.dtype) @ design.power(2), curvature.sum())
    unit = 1 / np.sqrt(group.sum(curvatures) + penalties)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = scaled * unit
        value, slopes = loss((design @ coefficients[:-1].astype(design.dtype)).astype(float) + coefficients[-1])
        sums = group.sum(np.append(slopes.astype(design.dtype) @ design, [slopes.sum(), value]))
        pull = penalties * (coefficients - centre)
        return sums[-1] + pull @ (coefficients - centre) / 2, (sums[:-1] + pull) * unit

    found = optimize.minimize(
        objective, start / unit, jac=True, method="L-BFGS-B", options={"maxiter": 200, "ftol": 1e-7}
    )
    return np.asarray(found.x * unit)


def ridge_logistic(
    design: sparse.csr_array,
    label: np.ndarray,
    weight: np.ndarray,
    penalty: float,
    centre: np.ndarray,
    start: np.ndarray,
    group: Group,
) -> np.ndarray:
    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        return weight @ log_loss(logits, label), weight * (expit(logits) - label)

    rate = group.sum(weight @ label) / group.sum(weight.sum())
    return ridge(design, loss, weight * max(rate * (1 - rate), 1e-4), penalty, centre, start, group)
