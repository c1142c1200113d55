"""Intervals over a grid's fits that cover the sampling of test patients.

Every fit stores its metrics in the same bootstrap resamples, where a patient's weight is a hash of the patient. So a
mean or a difference of fits can be taken resample by resample, and is paired wherever the fits share patients.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stablerisk.shared.stages.evaluation import Estimate


def where(fits: pd.DataFrame, levels: Mapping[str, object]) -> pd.DataFrame:
    return fits[(fits[list(levels)] == pd.Series(levels, dtype=object)).all(axis=1)]


def _mean(fits: pd.DataFrame, metric: str) -> np.ndarray:
    """The fits' mean, and then their mean in each resample, which also draws the seeds anew."""
    stored = [resamples[metric] for resamples in fits.resamples]
    if not stored:
        return np.array([np.nan])
    # A very large test split has fewer resamples than the others.
    count = min(map(len, stored))
    values = np.array([each[:count] for each in stored]).T
    seeds, seed_of_fit = np.unique(fits.seed, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(seeds), np.full(len(seeds), 1 / len(seeds)), count)
    draws[0] = 1
    return np.asarray(np.average(values, axis=1, weights=draws[:, seed_of_fit]))


def mean(fits: pd.DataFrame, metric: str) -> Estimate:
    """NaN if there are no fits, or the metrics of one are hidden."""
    return Estimate.from_resamples(_mean(fits, metric))


def difference(new: pd.DataFrame, old: pd.DataFrame, metric: str) -> Estimate:
    ours = _mean(new, metric)
    theirs = _mean(old, metric)
    count = min(len(ours), len(theirs))
    return Estimate.from_resamples(ours[:count] - theirs[:count])


def _with_bounds(table: pd.DataFrame, name: str, estimates: list[Estimate]) -> pd.DataFrame:
    low = np.array([each.low for each in estimates], float)
    high = np.array([each.high for each in estimates], float)
    return table.assign(**{f"{name}_low": low, f"{name}_high": high})


def with_intervals(summary: pd.DataFrame, fits: pd.DataFrame, axes: list[str], metric: str) -> pd.DataFrame:
    cells = summary[axes].to_dict("records")
    return _with_bounds(summary, metric, [mean(where(fits, cell), metric) for cell in cells])


def with_paired_intervals(differences: pd.DataFrame, fits: pd.DataFrame, axes: list[str], metric: str) -> pd.DataFrame:
    estimates = []
    for row in differences.to_dict("records"):
        new = {axis: row[axis] for axis in axes}
        old = new | {row["varied"]: row["against"]}
        estimates.append(difference(where(fits, new), where(fits, old), metric))
    return _with_bounds(differences, "bootstrap", estimates)
