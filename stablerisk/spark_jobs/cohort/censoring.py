"""The weights by which the rows that were followed stand for those that were not."""

import polars as pl

from stablerisk.spark_jobs.cluster import Counts

# A cohort row has its ending twice: as all the records show it, and under this prefix as fitting may know it.
PREFIXES = ("", "fit_")


def count_endings(rows: pl.DataFrame) -> dict[str, Counts]:
    """For each stratum and day of follow-up, the matured rows that end on it and those of them that are lost."""
    return {
        prefix: Counts.of(
            rows.filter(f"{prefix}matured").select("stratum", days=f"{prefix}days", event=f"{prefix}event"),
            ["stratum", "days"],
            ended=pl.len().cast(pl.Int64),
            lost=(pl.col("event") == "censored").cast(pl.Int64).sum(),
        )
        for prefix in PREFIXES
        if f"{prefix}event" in rows.columns
    }


def weights_by_day(endings: Counts) -> pl.DataFrame:
    """One over Kaplan-Meier's chance of still being followed on each day. On one day, events come before losses.

    >>> endings = pl.DataFrame({"stratum": 0, "days": [1, 2, 3], "ended": [1, 2, 1], "lost": [0, 1, 0]})
    >>> weights_by_day(Counts(endings, ()))["weight"].to_list()
    [1.0, 1.0, 2.0]
    """
    later = pl.col("ended").cum_sum(reverse=True) - pl.col("ended")
    still_followed = (later / (later + pl.col("lost"))).cum_prod().shift(fill_value=1.0)
    return endings.table.sort("stratum", "days").select("stratum", "days", weight=1 / still_followed.over("stratum"))


def with_weights(rows: pl.DataFrame, weights: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Adds `weight`: 0 for the censored, and null where the horizon has not matured."""
    for prefix, by_day in weights.items():
        named = by_day.rename({"days": f"{prefix}days", "weight": f"{prefix}weight"})
        weight = pl.when(pl.col(f"{prefix}event") == "censored").then(0.0).otherwise(f"{prefix}weight")
        rows = rows.join(named, ["stratum", f"{prefix}days"], how="left", maintain_order="left")
        rows = rows.with_columns(pl.when(f"{prefix}matured").then(weight).alias(f"{prefix}weight"))
    return rows
