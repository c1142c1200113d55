"""Events, splits, labels and predictions as a MEDS 0.4 data set."""

from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from stablerisk import __version__
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.storage.files import remove, write_json
from stablerisk.spark_jobs.delta import read_table
from stablerisk.spark_jobs.readers.meds import ENROLMENT_END, ENROLMENT_START
from stablerisk.spark_jobs.readers.vocabularies import VOCABULARIES

_SPLITS = {"train": "train", "adapt": "train", "valid": "tuning", "test_pre": "held_out", "test_post": "held_out"}


def _spelled() -> Column:
    """A code as the MEDS reader understands it, and as other tools do where the system is a standard one."""
    kind, system, code = F.col("kind"), F.col("system"), F.col("code")
    spelled = F.when(kind == "encounter", "ENCOUNTER")
    for vocabulary, (their_system, their_kind) in VOCABULARIES.items():
        spelled = spelled.when((system == their_system) & (kind == their_kind), F.concat(F.lit(f"{vocabulary}/"), code))
    return spelled.when(kind == "lab", F.concat_ws("//", F.lit("LAB"), code)).otherwise(
        F.concat_ws("//", F.upper(kind), system, code)
    )


def meds_events(events: DataFrame, subjects: DataFrame, enrolment: DataFrame) -> DataFrame:
    def facts(frame: DataFrame, *pairs: tuple[str | None, Column | str]) -> DataFrame:
        items = [
            F.struct((F.col(day) if day else F.lit(None).cast("date")).alias("date"), F.lit(code).alias("code"))
            for day, code in pairs
        ]
        return frame.select("subject_id", F.inline(F.array(*items))).dropna(subset="code")

    about_subjects = facts(
        subjects,
        ("birth_date", F.when(F.col("birth_date").isNotNull(), "MEDS_BIRTH")),
        ("death_date", F.when(F.col("death_date").isNotNull(), "MEDS_DEATH")),
        (None, F.concat(F.lit("GENDER//"), "sex")),
        ("race_known_on", F.concat(F.lit("RACE//"), "race")),
        ("marital_status_known_on", F.concat(F.lit("MARITAL_STATUS//"), "marital_status")),
    )
    spells = facts(enrolment, ("start", ENROLMENT_START), ("end", ENROLMENT_END))
    clinical = events.where(F.col("kind") != "demographic").withColumn("code", _spelled())
    every = clinical.unionByName(about_subjects, True).unionByName(spells, True)
    return every.select(
        "subject_id",
        F.col("date").cast("timestamp_ntz").alias("time"),
        "code",
        F.col("value").cast("float").alias("numeric_value"),
        "unit",
        F.col("low").alias("range_low"),
        F.col("high").alias("range_high"),
    )


def _write(frame: DataFrame, target: UPath, one_file: bool = False) -> None:
    """MEDS wants `<target>.parquet`, or shards `<target>/<n>.parquet`, and nothing beside them."""
    draft = target.with_name(f"_{target.name}")
    (frame.repartition(1) if one_file else frame).write.mode("overwrite").parquet(str(draft))
    draft.fs.invalidate_cache()
    for number, part in enumerate(sorted(draft.glob("*.parquet"))):
        path = target.with_name(f"{target.name}.parquet") if one_file else target / f"{number}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        part.fs.mv(part.path, path.path)
    remove(draft)


def run(spark: SparkSession, job: Job) -> Summary:
    events, subjects, follow_up = (
        read_table(spark, job.input("data") / name) for name in ("events", "subjects", "follow_up")
    )
    cohort, predictions = (read_table(spark, job.input(name)) for name in ("cohort", "predictions"))
    text_id = F.col("subject_id")
    numeric = subjects.where(~text_id.cast("long").cast("string").eqNullSafe(text_id)).isEmpty()
    # MEDS ids are 64-bit integers. Other ids are hashed, and metadata/subject_ids.parquet maps them back.
    meds_id = text_id.cast("long") if numeric else F.xxhash64(text_id)

    def renumbered(frame: DataFrame) -> DataFrame:
        return frame.withColumn("subject_id", meds_id)

    for folder in ("data", "labels", "predictions"):
        remove(job.out / folder)
    job.progress("writing events", 0, 2)
    rows = renumbered(meds_events(events, subjects, follow_up))
    _write(rows.repartition("subject_id").sortWithinPartitions("subject_id", "time", "code"), job.out / "data")
    job.progress("writing labels and predictions", 1, 2)
    metadata = job.out / "metadata"
    described = {"description": F.lit(None).cast("string"), "parent_codes": F.lit(None).cast("array<string>")}
    _write(rows.select("code").distinct().withColumns(described), metadata / "codes", one_file=True)
    _write(subjects.select(meds_id.alias("subject_id"), text_id.alias("source_id")), metadata / "subject_ids", True)
    # A `valid` subject also has `adapt` rows; the greater name, `tuning`, stands.
    split = F.create_map(*(F.lit(item) for pair in _SPLITS.items() for item in pair))[F.col("split")]
    _write(
        renumbered(cohort).groupBy("subject_id").agg(F.max(split).alias("split")).dropna(),
        metadata / "subject_splits",
        True,
    )

    moment = F.col("prediction_date").cast("timestamp_ntz").alias("prediction_time")
    label = F.col("label").alias("boolean_value")
    probability = F.col("probability").cast("float")
    predicted = [(probability >= job.args["threshold"]).alias("predicted_boolean_value")]
    predicted.append(probability.alias("predicted_boolean_probability"))
    scored = renumbered(predictions).where(F.col("weight") > 0)
    for name in job.args["splits"]:
        part = scored.where(F.col("split") == name)
        _write(part.select("subject_id", moment, label), job.out / "labels" / name, one_file=True)
        _write(part.select("subject_id", moment, label, *predicted), job.out / "predictions" / name, one_file=True)
    name = job.study.name + (" (simulated)" if job.args["simulated"] else "")
    about = {"dataset_name": name, "etl_name": "stablerisk", "etl_version": __version__, "meds_version": "0.4.1"}
    write_json(metadata / "dataset.json", about | {"created_at": datetime.now(UTC).isoformat()})
    return {"ids_hashed": not numeric}
