"""Shapes that the recipes' tables share."""

from typing import Any

import pandas as pd

from stablerisk.pipeline.grid import Variant
from stablerisk.reporting import small_counts
from stablerisk.shared.privacy import is_small


def axis(name: str, key: str, values: Any) -> list[Variant]:
    return [({name: value}, {key: value}) for value in values]


def choices(name: str, changes: dict[str, dict[str, Any]]) -> list[Variant]:
    return [({name: label}, change) for label, change in changes.items()]


def mean_and_sd(fits: pd.DataFrame, rows: list[str], metrics: list[str], columns: str | None = None) -> pd.DataFrame:
    def cell(values: pd.Series) -> str:
        return "hidden" if values.isna().any() else f"{values.mean():.3f} ± {values.std():.3f}"

    table = fits.groupby([*rows, columns] if columns else rows, sort=False)[metrics].agg(cell)
    if columns:
        # In order of appearance. pandas' own `unstack(sort=False)` puts values under the wrong labels.
        order = table.index.droplevel(columns).unique()
        wanted = pd.MultiIndex.from_product([metrics, fits[columns].unique()])
        table = table.unstack(columns).reindex(index=order, columns=wanted).fillna("–")
        table.columns = [f"{metric}, {columns} {level}" for metric, level in table.columns]
    return table.reset_index()


def split_statistics(fit: pd.Series) -> list[dict[str, object]]:
    count = small_counts.of_splits(fit.cohort, fit.result.metrics)
    return [
        {
            "window": fit.window,
            "split": split,
            "patients": count(found.rows),
            "cases": count(found.positives),
            "visits": count(more.visits),
            "visits a patient": f"{more.visits_a_row:.1f}",
            "codes a visit": f"{more.codes_a_visit:.2f}",
            "most codes a visit": more.most_codes_a_visit,
            "distinct codes": more.distinct_codes,
        }
        for split, found in fit.cohort.splits.items()
        if (more := fit.result.statistics.get(split)) and not is_small(found.subjects)
    ]
