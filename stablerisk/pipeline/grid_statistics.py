"""Statistics over a grid's fits. Replicates, the seeds and folds, are paired across the levels of an axis."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy


def summary(fits: pd.DataFrame, axes: list[str], metrics: Sequence[str]) -> pd.DataFrame:
    figures = {
        f"{metric}_{name}": (metric, how) for metric in metrics for name, how in (("mean", "mean"), ("sd", "std"))
    }
    return fits.groupby(axes, sort=False, as_index=False).agg(fits=(metrics[0], "count"), **figures)


def _blocks(
    fits: pd.DataFrame, axes: list[str], contrasted: list[str], metric: str
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """For each axis and each setting of the others: replicates by that axis's levels."""
    replicates = [name for name in ("seed", "fold") if name in fits]
    for axis in contrasted:
        others = [other for other in axes if other != axis]
        for setting, block in fits.groupby(others, sort=False) if others else [((), fits)]:
            names = dict.fromkeys(axes, "") | dict(zip(others, setting, strict=True)) | {"varied": axis}
            # A replicate counts only if no level's figure in it is hidden.
            paired_fits = block.pivot_table(metric, replicates, axis, sort=False).dropna()
            if len(paired_fits):
                yield names, paired_fits


def paired(new: np.ndarray, old: np.ndarray) -> dict[str, float]:
    """The mean difference with its 95% t interval, and the two-sided paired t and Wilcoxon tests."""
    difference = new - old
    found = {"difference": difference.mean(), **dict.fromkeys(("low", "high", "t_test_p", "wilcoxon_p"), np.nan)}
    if len(difference) < 2:
        return found
    if not difference.any():
        return found | {"low": 0.0, "high": 0.0, "t_test_p": 1.0, "wilcoxon_p": 1.0}
    test = scipy.stats.ttest_rel(new, old)
    low, high = test.confidence_interval()
    return found | {
        "low": low,
        "high": high,
        "t_test_p": test.pvalue,
        "wilcoxon_p": scipy.stats.wilcoxon(difference).pvalue,
    }


def differences(fits: pd.DataFrame, axes: list[str], contrasted: list[str], metric: str) -> pd.DataFrame:
    """Each level against the first of its axis."""
    return pd.DataFrame(
        names
        | {names["varied"]: level, "against": block.columns[0]}
        | paired(block[level].to_numpy(), block.iloc[:, 0].to_numpy())
        for names, block in _blocks(fits, axes, contrasted, metric)
        for level in block.columns[1:]
    )


def friedman(fits: pd.DataFrame, axes: list[str], contrasted: list[str], metric: str) -> pd.DataFrame:
    """Whether an axis's levels differ at all. It needs three levels and two replicates."""
    return pd.DataFrame(
        names | dict(zip(("statistic", "p"), scipy.stats.friedmanchisquare(*block.to_numpy().T), strict=True))
        for names, block in _blocks(fits, axes, contrasted, metric)
        if block.shape[1] > 2 and len(block) > 1 and block.std(axis=1).any()
    )
