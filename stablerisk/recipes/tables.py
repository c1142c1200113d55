"""Axes, figures and tables that the recipes share."""

import math
from collections.abc import Callable, Iterable, Mapping

import pandas as pd

from stablerisk.pipeline import resampling
from stablerisk.pipeline.grid import Variant
from stablerisk.shared.stages.evaluation import Estimate

# New values for a study's dotted keys.
Changes = Mapping[str, object]
_METRIC_TITLES = {"auroc": "AUROC", "auprc": "AUPRC", "accuracy": "accuracy"}


def axis(name: str, key: str, values: Iterable[object]) -> list[Variant]:
    return [({name: value}, {key: value}) for value in values]


def choices(name: str, changes: Mapping[str, Changes]) -> list[Variant]:
    return [({name: label}, dict(change)) for label, change in changes.items()]


def with_interval(estimate: Estimate, spec: str = ".3f") -> str:
    """
    >>> with_interval(Estimate(value=0.012, low=-0.004, high=0.03), "+.3f")
    '+0.012 (-0.004 to +0.030)'
    """
    if math.isnan(estimate.value) or estimate.low is None or estimate.high is None:
        return "hidden"
    return f"{estimate.value:{spec}} ({estimate.low:{spec}} to {estimate.high:{spec}})"


def mean(fits: pd.DataFrame, metric: str) -> str:
    return with_interval(resampling.mean(fits, metric))


def lead(new: pd.DataFrame, old: pd.DataFrame, metric: str) -> str:
    return with_interval(resampling.difference(new, old, metric), "+.3f")


def gain(fits: pd.DataFrame, column: str, new: object, old: object, metric: str) -> str:
    """The fits at one level of a column, less those at another."""
    return lead(fits[fits[column] == new], fits[fits[column] == old], metric)


def table_by(fits: pd.DataFrame, rows: list[str], cells: Callable[[pd.DataFrame], dict[str, str]]) -> pd.DataFrame:
    """A row for each combination of `rows`, in order of appearance, with the cells that its fits give."""
    lines = [dict(zip(rows, key, strict=True)) | cells(part) for key, part in fits.groupby(rows, sort=False)]
    return pd.DataFrame(lines).fillna("–")


def means(fits: pd.DataFrame, rows: list[str], metrics: list[str], columns: str | None = None) -> pd.DataFrame:
    def cells(part: pd.DataFrame) -> dict[str, str]:
        levels = [(f", {columns} {level}", its) for level, its in part.groupby(columns, sort=False)] if columns else []
        return {
            _METRIC_TITLES[metric] + heading: mean(its, metric)
            for metric in metrics
            for heading, its in levels or [("", part)]
        }

    return table_by(fits, rows, cells)


def gains(fits: pd.DataFrame, rows: list[str], column: str, new: object, old: object, metric: str) -> pd.DataFrame:
    """Two levels of a column side by side, and their paired difference."""

    def cells(part: pd.DataFrame) -> dict[str, str]:
        sides = {str(level): mean(part[part[column] == level], metric) for level in (old, new)}
        return sides | {"gain": gain(part, column, new, old, metric)}

    return table_by(fits, rows, cells)
