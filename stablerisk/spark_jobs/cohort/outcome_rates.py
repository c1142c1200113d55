"""Drift with labels: a cohort's outcome rate on each matured date, and the clearest step in it."""

from datetime import date
from math import erfc, sqrt

import polars as pl

from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.cohort import OutcomeRate, OutcomeRates, RateChange
from stablerisk.shared.study.cohort import Cohort
from stablerisk.spark_jobs.cluster import Counts

FALSE_ALARM_RATE = 0.05


def _goes_by_year(cohort: Cohort) -> bool:
    """Where subjects have dates of their own."""
    return cohort.index is not None or cohort.design.kind == "table"


def count_outcomes(rows: pl.DataFrame, cohort: Cohort) -> Counts:
    day = pl.col("prediction_date")
    judged = rows.filter(pl.col("weight") > 0).with_columns(
        date=day.dt.truncate("1y") if _goes_by_year(cohort) else day
    )
    weight = pl.col("weight")
    outcome = pl.col("label").cast(pl.Int64)
    return Counts.of(
        judged,
        ["date"],
        events=outcome.sum(),
        weight=weight.sum(),
        squares=(weight**2).sum(),
        outcomes=(weight * outcome).sum(),
        outcome_squares=(weight**2 * outcome).sum(),
    )


def _rate(sums: pl.DataFrame) -> tuple[float, float]:
    """The weighted rate over these dates, and its variance."""
    weight, squares, outcomes, outcome_squares = (
        sums.select("weight", "squares", "outcomes", "outcome_squares").sum().row(0)
    )
    rate = outcomes / weight
    return rate, (outcome_squares * (1 - 2 * rate) + squares * rate**2) / weight**2


def clearest_step(sums: pl.DataFrame, days_apart: int) -> RateChange | None:
    """Over dates whose horizons do not overlap, so that no event counts twice; by Bonferroni over the ways to cut."""
    apart: list[date] = []
    for day in sums["date"].sort(descending=True):
        if not apart or (apart[0] - day).days >= days_apart:
            apart.insert(0, day)
    steps = []
    for cut in range(1, len(apart)):
        sides = [sums.filter(pl.col("date").is_in(days)) for days in (apart[:cut], apart[cut:])]
        (before, old_variance), (after, new_variance) = map(_rate, sides)
        variance = old_variance + new_variance
        if min(side["events"].sum() for side in sides) >= FEWEST_PEOPLE and variance > 0:
            p = erfc(abs(after - before) / sqrt(2 * variance)) * (len(apart) - 1)
            steps.append(RateChange(date=apart[cut], before=before, after=after, p=p))
    return min((step for step in steps if step.p < FALSE_ALARM_RATE), key=lambda step: step.p, default=None)


def summarise(counts: Counts, cohort: Cohort) -> OutcomeRates:
    sums = counts.table.sort("date")
    rates = [
        OutcomeRate(date=row["date"][0], events=row["events"][0], rate=_rate(row)[0]) for row in sums.iter_slices(1)
    ]
    return OutcomeRates(rates=rates, change=clearest_step(sums, 1 if _goes_by_year(cohort) else cohort.horizon_days))
