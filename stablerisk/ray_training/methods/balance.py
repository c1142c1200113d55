"""Entropy balancing (Hainmueller 2012) with a ridge term, whose strength is chosen on held-out patients."""

import numpy as np
from scipy import optimize, sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.shift import distribution, effective_share, gap, normalised
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.shared.stages.training import Weighting

RIDGES = (30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01)
# Weaker shrinkage must close this much more of the held-out gap to be worth its variance.
_WORTHWHILE = 0.02


def log_weights(counts: sparse.csr_array, target: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """A row's moments are its counts less what the target distribution gives a row of its size."""
    return np.asarray(counts @ (tilt - tilt @ target))


def solve(counts: sparse.csr_array, target: np.ndarray, ridge: float, start: np.ndarray, group: Group) -> np.ndarray:
    """The dual: minimise log mean exp(log weights) + ridge / 2 * |tilt|^2."""

    def dual(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        exponents = log_weights(counts, target, tilt)
        top = max(group.gather(exponents.max(initial=-np.inf)))
        weights = np.exp(exponents - top)
        sums = group.sum([*(weights @ counts), weights.sum()])
        means = sums[:-1] / sums[-1]
        return top + np.log(sums[-1]) + ridge / 2 * tilt @ tilt, means - means.sum() * target + ridge * tilt

    return np.asarray(optimize.minimize(dual, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x)


def learn_weights(task: Task) -> tuple[Rows, Rows, Weighting]:
    view = task.shift
    group = task.group
    counts = view.counts(view.train)
    before, target, check = (
        distribution(each, group) for each in (counts, *map(view.counts, (view.adapt, view.held_out)))
    )
    view.require_overlap(before, target)
    # The ridge is in units of a row's number of codes, so that one grid serves short and long windows.
    size = group.sum(counts.sum(dtype=float)) / group.sum(counts.shape[0])
    best = tilt = np.zeros(len(target))
    best_gap = gap(before, check)
    chosen = None
    for done, ridge in enumerate(RIDGES):
        task.progress("balancing", done, len(RIDGES))
        tilt = solve(counts, target, ridge * size, tilt, group)
        weights = normalised(log_weights(counts, target, tilt), group)
        if effective_share(weights, group) < task.settings.weights.min_effective_share:
            break
        if (left := gap(distribution(counts, group, weights), check)) < best_gap - _WORTHWHILE * gap(before, check):
            best = tilt
            best_gap = left
            chosen = ridge
    train, valid = (
        rows.assign(importance=normalised(log_weights(view.counts(rows), target, best), group))
        for rows in (view.train, view.valid)
    )
    return train, valid, Weighting(ridge=chosen)


def fit(task: Task) -> Fitted:
    return task.fit_weighted("balance", *learn_weights(task))
