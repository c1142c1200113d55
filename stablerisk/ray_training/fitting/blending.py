"""Several learners as one model: a weighted mean of their log odds, scaled so that its calibration slope is 1."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import expit

from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.ridge import log_loss
from stablerisk.shared.logistic import fit_logistic

# Standard deviations of the priors. With few events the blend stays near the plain mean, and as steep as
# calibrated members imply.
_SHARE_SPREAD = 0.2
_SLOPE_SPREAD = 0.1
_LEAST_SHARE = 0.02
_LEAST_SLOPE = 0.1
_TINY = 1e-9


@dataclass(frozen=True)
class Blend:
    shares: np.ndarray
    intercept: float
    slope: float


def _overconfidence(coefficients: np.ndarray, covariance: np.ndarray) -> tuple[float, np.ndarray]:
    """How much too steep a blend is if each member alone is calibrated, and its gradient.

    A calibrated member's covariance with the true log odds is its own variance. So a mean of members that disagree is
    spread too little, and two that share nothing should be added:

    >>> [round(_overconfidence(np.full(2, each), np.eye(2))[0], 3) for each in (0.5, 1)]
    [-0.5, 0.0]
    """
    variances = np.diag(covariance)
    with_truth = coefficients @ variances + _TINY
    ratio = (coefficients @ covariance @ coefficients + _TINY) / with_truth
    return float(ratio - 1), (2 * covariance @ coefficients - ratio * variances) / with_truth


def _coefficients(logits: np.ndarray, label: np.ndarray, weight: np.ndarray, group: Group) -> np.ndarray:
    """Of a logistic regression on the members' log odds. None is negative."""
    count = len(logits)
    total = group.sum(weight.sum())
    centred = logits - (group.sum(logits @ weight) / total)[:, None]
    # The constant keeps the prior's hold on members that give everyone one risk.
    covariance = group.sum((centred * weight) @ centred.T) / total + 1e-4
    design = np.vstack([centred, np.ones(len(label))])

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        blended = values @ design
        sums = group.sum(np.append(design @ (weight * (expit(blended) - label)), weight @ log_loss(blended, label)))
        uneven = (values[:-1] - values[:-1].mean()) / _SHARE_SPREAD
        steep, steeper = _overconfidence(values[:-1], covariance)
        pull = np.append(uneven / _SHARE_SPREAD + steep * steeper / _SLOPE_SPREAD**2, 0)
        return sums[-1] + (uneven @ uneven + (steep / _SLOPE_SPREAD) ** 2) / 2, sums[:-1] + pull

    start = np.append(np.full(count, 1 / count), group.sum(logits.mean(axis=0) @ weight) / total)
    bounds = [(0, None)] * count + [(None, None)]
    return np.asarray(optimize.minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-12}).x[:-1])


def blend(logits: np.ndarray, label: np.ndarray, weight: np.ndarray, group: Group) -> Blend:
    """`logits` is members x rows, of rows that no member was fitted on."""
    found = _coefficients(logits, label, weight, group) + _TINY
    shares = np.where(found >= _LEAST_SHARE * found.sum(), found, 0)
    shares /= shares.sum()
    slope = max(float(found.sum()), _LEAST_SLOPE)
    # The members' mean risk is kept, since they learned it from several times as many rows as these.
    level = np.ones((len(label), 1))
    intercept = fit_logistic(level, shares @ expit(logits), weight, slope * shares @ logits, group.sum)[0]
    return Blend(shares, float(intercept), slope)
