"""Applying a design's rules in order, and counting who is left after each."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from stablerisk.spark_jobs.timelines import Steps

Attrition = list[dict[str, Any]]


def funnel(frame: DataFrame, everyone: str, steps: Steps, drop: tuple[str, ...] = ()) -> tuple[DataFrame, Attrition]:
    """The rows that pass every step, and the rows and subjects left after each. An unknown answer fails a step."""
    passed = F.coalesce(
        *(F.when(~F.coalesce(test, F.lit(False)), n) for n, (_, test) in enumerate(steps)), F.lit(len(steps))
    )
    judged = frame.withColumn("passed", passed).drop("spells", *drop).persist()
    levels = range(len(steps) + 1)
    by_subject = judged.groupBy("subject_id").agg(*(F.count_if(F.col("passed") >= n).alias(f"n{n}") for n in levels))
    totals = by_subject.agg(*(total for n in levels for total in (F.sum(f"n{n}"), F.count_if(F.col(f"n{n}") > 0))))
    counts = totals.collect()[0]
    labels = [everyone, *(label for label, _ in steps)]
    table = [
        {"step": label, "rows": counts[2 * n] or 0, "subjects": counts[2 * n + 1]} for n, label in enumerate(labels)
    ]
    return judged.where(F.col("passed") == len(steps)), table
