"""Ragged tensors: each subject's codes in date order, stored once for every cohort, and their distributions.

Days count from 1970. A code is a row of the `codes` table, still native, so a change of mapping needs no new tensors.
"""

from functools import partial

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from upath import UPath

from stablerisk.shared.codes.features import names_of
from stablerisk.shared.codes.source_codes import EVENT_COLUMNS, NATIVE
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.storage import tables
from stablerisk.spark_jobs.blocks import sequences
from stablerisk.spark_jobs.blocks.parts import PARTS
from stablerisk.spark_jobs.delta import map_table, write_parts, write_table

# A task holds and sorts all the events of its subjects.
_EVENTS_A_TASK = 2_000_000


def sequence_parts(spark: SparkSession, events: UPath, codes: pd.DataFrame) -> DataFrame:
    """subject_id, the parallel arrays `days` and `codes`, and `visit_days`, for the events that have one of `codes`."""
    by_subject = partial(sequences.entries, pd.MultiIndex.from_frame(codes[NATIVE]))
    entries = map_table(spark, events, ["subject_id", "date", *EVENT_COLUMNS], by_subject, sequences.ENTRIES)
    tasks = int(codes.events.sum()) // _EVENTS_A_TASK + 1
    return entries.repartition(tasks, "subject_id").mapInArrow(sequences.parts_of, from_arrow_schema(PARTS))


def coded_days(*carried: str | Column) -> list[str | Column]:
    """To select from sequences: a row for each code, as `days` and `codes`."""
    return [*carried, F.inline(F.arrays_zip("days", "codes"))]


def read_codes(job: Job) -> pd.DataFrame:
    """The study's native codes by id, each with its `features`."""
    codes = tables.read_frame(job.input("tensors") / "codes").sort_values("id", ignore_index=True)
    return codes.assign(features=names_of(codes, job.study.features.code_length))


def feature_lookup(spark: SparkSession, codes: pd.DataFrame) -> DataFrame:
    """`codes` (a native code's id) and `feature`; a combination code has several rows."""
    pairs = codes[["id", "features"]].explode("features")
    return F.broadcast(spark.createDataFrame(pa.table({"codes": pairs["id"], "feature": pairs["features"]})))


def code_distributions(cohort: DataFrame, histories: DataFrame, lookup: DataFrame, lookback: int | None) -> DataFrame:
    """For each split, each feature's count and share in its rows' histories, or in their last `lookback` days."""
    rows = cohort.where(F.col("split").isNotNull()).select(
        "subject_id", "split", F.unix_date("prediction_date").alias("on")
    )
    age = F.col("on") - F.col("days")
    natives = (
        rows.join(histories, "subject_id")
        .select(*coded_days("split", "on"))
        .where(age.between(0, lookback - 1) if lookback else age >= 0)
        .groupBy("split", "codes")
        .count()
    )
    counts = natives.join(lookup, "codes").groupBy("split", "feature").agg(F.sum("count").alias("count"))
    return counts.withColumn("share", F.col("count") / F.sum("count").over(Window.partitionBy("split")))


def run(spark: SparkSession, job: Job) -> Summary:
    kinds = job.study.features.kinds
    codes = tables.read_frame(job.input("data") / "codes")
    used = codes[codes.kind.isin(kinds)].sort_values("id", ignore_index=True)
    if used.empty:
        held = ", ".join(sorted(set(codes.kind) - {"encounter", "demographic"})) or "no codes"
        raise InputError(f"The source has no event of features.kinds ({', '.join(kinds)}). It has: {held}.")
    job.progress("writing sequences")
    numbered = spark.createDataFrame(pa.Table.from_pandas(used.assign(id=used.index.astype("int32"))))
    write_table(numbered.coalesce(1), job.out / "codes")
    write_parts(sequence_parts(spark, job.input("data") / "events", used), sequences.SEQUENCES, job.out / "sequences")
    return {"native_codes": len(used), "from": job.args["from"]}
