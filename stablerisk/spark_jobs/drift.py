"""The drift stage: when the whole population's codes changed, which ones did, and whether patients or coding moved."""

from datetime import date, timedelta

import pandas as pd
from dateutil.relativedelta import relativedelta
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from stablerisk.shared.codes.features import describe_feature
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job, Summary
from stablerisk.spark_jobs import change_points, tensors
from stablerisk.spark_jobs.delta import read_table, write_table

_PANEL_MONTHS = 6
_MOST_CHANGES = 5
# A part of a change is named when it is this many times its size on a quiet date.
_TIMES_USUAL = 2.0


def monthly_counts(sequences: DataFrame, lookup: DataFrame, until: date) -> DataFrame:
    entries = sequences.select(*tensors.coded_days()).where(F.col("days") <= day_number(until))
    natives = entries.groupBy(F.trunc(F.date_from_unix_date("days"), "month").alias("month"), "codes").count()
    return natives.join(lookup, "codes").groupBy("month", "feature").agg(F.sum("count").alias("count"))


def around(sequences: DataFrame, start: date, change: date, end: date) -> DataFrame:
    """Each code from `start` to `end`, marked `after` the change or not, and `stayer` if its subject has both."""
    first, middle, last = map(day_number, (start, change, end))
    seen_before = F.exists("visit_days", lambda day: day.between(first, middle - 1))
    stayer = seen_before & F.exists("visit_days", lambda day: day.between(middle, last))
    entries = sequences.withColumn("stayer", stayer).select(*tensors.coded_days("subject_id", "stayer"))
    return entries.where(F.col("days").between(first, last)).withColumn("after", F.col("days") >= middle)


def _panel(sequences: DataFrame, lookup: DataFrame, change: date, days_after: int) -> tuple[float, float]:
    entries = around(sequences, change - relativedelta(months=_PANEL_MONTHS), change, change + timedelta(days_after))
    counts = entries.groupBy("after", "stayer", "codes").count().join(lookup, "codes").toArrow().to_pandas()
    table = counts.pivot_table("count", "feature", ["after", "stayer"], aggfunc="sum", fill_value=0)
    return change_points.within_and_between(table)


def _kinds(sequences: DataFrame, lookup: DataFrame, scan: change_points.Scan, month: pd.Period, until: date) -> Summary:
    day = month.start_time.date()
    days_after = min((until - day).days, 30 * _PANEL_MONTHS)
    within, between = _panel(sequences, lookup, day, days_after)
    # The control is the quiet date nearest to a year earlier, so that the season is the same.
    months = scan.monthly.index[_PANEL_MONTHS:-_PANEL_MONTHS]
    quiet = [each for each in months if all(abs((each - other).n) > _PANEL_MONTHS for other in scan.changes())]
    if not quiet:
        return {"kinds": []}
    control = min(quiet, key=lambda each: abs((each - month).n + 12))
    usual_within, usual_between = _panel(sequences, lookup, control.start_time.date(), days_after)
    ratios = {"coding": within / max(usual_within, 1e-9), "population": between / max(usual_between, 0.01)}
    return {"kinds": [kind for kind, ratio in ratios.items() if ratio > _TIMES_USUAL], "times_usual": ratios}


def run(spark: SparkSession, job: Job) -> Summary:
    until = date.fromisoformat(job.args["until"])
    sequences = read_table(spark, job.input("tensors") / "sequences")
    lookup = tensors.feature_lookup(spark, tensors.read_codes(job))
    job.progress("counting codes by month", 0, 2)
    write_table(monthly_counts(sequences, lookup, until), job.out / "monthly")
    counts = read_table(spark, job.out / "monthly").toArrow().to_pandas()
    monthly = counts.pivot_table("count", counts.month.map(lambda day: pd.Period(day, "M")), "feature", fill_value=0)
    monthly = change_points.busy_months(monthly) if len(monthly) else monthly
    if len(monthly) < change_points.MIN_MONTHS:
        return {
            "changes": [],
            "note": f"Drift needs {change_points.MIN_MONTHS} months of data; there are {len(monthly)}.",
        }

    job.progress("looking into each change", 1, 2)
    scan, changes = change_points.Scan(monthly), []
    for month in scan.changes()[:_MOST_CHANGES]:
        moved = scan.changed_codes(month)
        moved["description"] = moved.feature.map(describe_feature)
        shown = monthly[moved.feature[:6]]
        changes.append(
            {
                "date": month.start_time.date(),
                "score": scan.scores[month],
                **_kinds(sequences, lookup, scan, month, until),
                "codes": moved.to_dict("records"),
                "monthly_counts": shown.to_dict("list"),
            }
        )
    return {
        "changes": changes,
        "months": [str(month) for month in monthly.index],
        "monthly_totals": monthly.sum(axis=1).to_list(),
        "scores": scan.scores.to_list(),
        "alarm": change_points.ALARM,
    }
