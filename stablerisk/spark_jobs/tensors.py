"""Ragged tensors: each subject's codes in date order, stored once for every cohort, and their distributions.

Days count from 1970. A code is a row of the `codes` table, still native, so a change of mapping needs no new tensors.
"""

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from stablerisk.shared import tables
from stablerisk.shared.errors import InputError
from stablerisk.shared.features import NATIVE, names_of
from stablerisk.shared.jobs import Job, Summary
from stablerisk.spark_jobs.delta import read_table, write_table
from stablerisk.spark_jobs.quality import native_columns


def sequences(events: DataFrame, codes: DataFrame) -> DataFrame:
    """subject_id, `visit_days`, and the parallel arrays `days` and `codes`. A code counts once a visit."""
    ids = F.broadcast(codes.select(F.xxhash64(*NATIVE).alias("native"), "id"))
    # One long sorts far faster than a struct of day and code.
    packed = F.shiftleft(F.unix_date("date").cast("long"), 32) + F.col("id")
    entries = (
        events.where(F.col("date").isNotNull())
        .select("subject_id", "date", F.xxhash64(*native_columns()).alias("native"))
        .join(ids, "native")
        .groupBy("subject_id")
        .agg(F.array_distinct(F.sort_array(F.collect_list(packed))).alias("entries"))
    )
    unpacked = entries.select(
        "subject_id",
        F.transform("entries", lambda entry: F.shiftright(entry, 32).cast("int")).alias("days"),
        F.transform("entries", lambda entry: entry.bitwiseAND(0xFFFFFFFF).cast("int")).alias("codes"),
    )
    return unpacked.withColumn("visit_days", F.array_distinct("days"))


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
    events = read_table(spark, job.input("data") / "events").where(F.col("kind").isin(*kinds))
    write_table(numbered.coalesce(1), job.out / "codes")
    write_table(sequences(events, numbered), job.out / "sequences")
    return {"native_codes": len(used), "from": job.args["from"]}
