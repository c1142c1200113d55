"""Drift with labels: a landmark cohort's outcome rate on each matured date, and the clearest step in it."""

import numpy as np
import pandas as pd
import scipy
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from stablerisk.shared.jobs import Job, Summary
from stablerisk.spark_jobs.delta import read_table

FALSE_ALARM_RATE = 0.05
_FEWEST_EVENTS = 11


def _rate(sums: pd.Series) -> tuple[float, float]:
    """The weighted rate and its variance."""
    rate = sums.outcomes / sums.weight
    return rate, (sums.outcome_squares * (1 - 2 * rate) + sums.squares * rate**2) / sums.weight**2


def clearest_step(sums: pd.DataFrame, days_apart: int) -> Summary | None:
    """Over dates whose horizons do not overlap, so that no event counts twice; by Bonferroni over the ways to cut."""
    apart = sums.index[-1:].to_list()
    for day in sums.index[::-1]:
        if (apart[0] - day).days >= days_apart:
            apart.insert(0, day)
    steps = []
    for cut in range(1, len(apart)):
        sides = [sums.loc[days].sum() for days in (apart[:cut], apart[cut:])]
        if min(side.events for side in sides) >= _FEWEST_EVENTS:
            (before, old_variance), (after, new_variance) = map(_rate, sides)
            p = 2 * scipy.stats.norm.sf(abs(after - before) / np.sqrt(old_variance + new_variance)) * (len(apart) - 1)
            steps.append({"date": apart[cut], "before": before, "after": after, "p": p})
    return min((step for step in steps if step["p"] < FALSE_ALARM_RATE), key=lambda step: step["p"], default=None)


def run(spark: SparkSession, job: Job) -> Summary:
    # With an index, each subject has one row and a date of its own.
    by_year, weight = bool(getattr(job.study.cohort.design, "index", None)), F.col("weight")
    day, outcome = (
        F.trunc("prediction_date", "year") if by_year else F.col("prediction_date"),
        F.col("label").cast("int"),
    )
    terms = {"events": outcome, "weight": weight, "squares": weight**2}
    terms |= {"outcomes": weight * outcome, "outcome_squares": weight**2 * outcome}
    rows = read_table(spark, job.input("cohort") / "cohort").where(weight > 0).groupBy(day.alias("date"))
    found = rows.agg(*(F.sum(term).alias(name) for name, term in terms.items()))
    sums = found.toArrow().to_pandas().set_index("date").sort_index()
    return {
        "rates": [{"date": day, "events": int(row.events), "rate": _rate(row)[0]} for day, row in sums.iterrows()],
        "change": clearest_step(sums, 1 if by_year else job.study.cohort.horizon_days),
    }
