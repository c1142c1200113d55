"""Entropy balancing (Hainmueller 2012) with a ridge term, which is relaxed until only sampling noise is left."""

from dataclasses import asdict

import numpy as np
from scipy import optimize, sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.shift import distribution, effective_share, gap, normalised
from stablerisk.ray_training.fitting.store import Arrays
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.ray_training.methods import target as targets
from stablerisk.shared.stages.training import Weighting

RIDGES = 3 * 0.6 ** np.arange(18)


def _centred(tilt: np.ndarray, target: np.ndarray) -> np.ndarray:
    """A row's moments are its counts less what the target distribution gives a row of its size."""
    return np.asarray(tilt - tilt @ target)


def solve(counts: sparse.csr_array, target: np.ndarray, ridge: float, start: np.ndarray, group: Group) -> np.ndarray:
    """The dual: minimise log mean exp(log weights) + ridge / 2 * |tilt|^2."""

    def dual(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        exponents = counts @ _centred(tilt, target)
        top = max(group.gather(exponents.max(initial=-np.inf)))
        weights = np.exp(exponents - top)
        sums = group.sum(np.append(weights @ counts, weights.sum()))
        means = sums[:-1] / sums[-1]
        return top + np.log(sums[-1]) + ridge / 2 * tilt @ tilt, means - means.sum() * target + ridge * tilt

    return np.asarray(optimize.minimize(dual, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x)


def _relax(task: Task) -> Arrays:
    group = task.group
    target = targets.Target.of(task)
    counts = [task.shift.counts(rows).astype(float) for rows in target.samples]
    earlier = counts[0]
    train = earlier if target.train is None else counts[2]
    before, after = (distribution(each, group) for each in counts[:2])
    targets.require_overlap(before, after)
    errors = sum(
        targets.chance_errors(rows, each, 1, group, seed)[:, 0]
        for seed, (rows, each) in enumerate(zip(target.samples, counts, strict=True))
    )
    by_chance = np.array([gap(after + error, after) for error in np.asarray(errors)])
    noise = max(by_chance.mean(), 1e-30)
    is_shifted = target.is_shifted(gap(before, after), by_chance)
    # The ridge is in units of a row's number of codes, so that one grid serves short and long windows.
    size = group.sum(earlier.sum()) / max(group.sum(earlier.shape[0]), 1)
    tilts = [np.zeros(len(after))]
    gaps = [gap(before, after) / noise]
    for done, ridge in enumerate(RIDGES):
        if not is_shifted or gaps[-1] <= 1:
            break
        task.progress("balancing", done, len(RIDGES))
        tilts.append(solve(earlier, after, ridge * size, tilts[-1], group))
        tilt = _centred(tilts[-1], after)
        if effective_share(normalised(train @ tilt, group), group) < task.settings.weights.min_effective_share:
            break
        gaps.append(gap(distribution(earlier, group, normalised(earlier @ tilt, group)), after) / noise)
    kept = targets.step_to_keep(gaps)
    return targets.learned(target, _centred(tilts[kept], after), gaps, kept, is_shifted)


def learn_weights(task: Task) -> tuple[Rows, Rows, Weighting]:
    found = task.cache.get(task.group, lambda: _relax(task), "balance", asdict(task.settings.weights))
    return targets.weighted(task, found, lambda rows: normalised(task.shift.counts(rows) @ found["tilt"], task.group))


def fit(task: Task) -> Fitted:
    return task.fit_weighted("balance", *learn_weights(task))
