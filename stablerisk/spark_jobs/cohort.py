"""The cohort stage: a design's rows in one shape, with the code distribution of each split."""

from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.study.model import Study
from stablerisk.spark_jobs import tensors
from stablerisk.spark_jobs.cells import draw
from stablerisk.spark_jobs.delta import read_table, write_table
from stablerisk.spark_jobs.designs import DESIGNS, landmark
from stablerisk.spark_jobs.timelines import Timelines, age_on, as_known_on, timeline_frame

_TYPES = {
    "subject_id": "string",
    "prediction_date": "date",
    "label": "boolean",
    "split": "string",
    "match_id": "long",
    "held_out": "boolean",
    "fold": "int",
    "draw": "double",
    "subject_draw": "double",
    "visits": "int",
    "days": "int",
    "event": "string",
    "weight": "double",
    "presumed_days": "int",
    "presumed_event": "string",
    "fit_days": "int",
    "fit_event": "string",
    "fit_weight": "double",
    "age": "int",
    "sex": "string",
    "race": "string",
    "marital_status": "string",
    "attributes": "map<string,string>",
}


def in_cohort_shape(rows: DataFrame, study: Study) -> DataFrame:
    day = F.col("prediction_date")
    columns: dict[str, Column] = {"held_out": F.lit(False)} | {name: F.col(name) for name in rows.columns}
    columns |= {"age": age_on(day), "subject_draw": draw(study.seed, "split", F.col("subject_id"))}
    for name in ("race", "marital_status"):
        columns[name] = F.when(F.coalesce(f"{name}_known_on", day) <= day, F.col(name))
    for name in ("days", "event", "weight"):
        presumed = columns.setdefault(f"presumed_{name}", columns.get(name, F.lit(None)))
        columns.setdefault(f"fit_{name}", presumed)
    if "case_id" in columns:
        columns["match_id"] = F.xxhash64("case_id")
    if study.cohort.folds:
        unit = columns.get("case_id", F.col("subject_id"))
        columns["fold"] = F.floor(draw(study.seed, "fold", unit) * study.cohort.folds)
    return rows.select(*(columns.get(name, F.lit(None)).cast(kind).alias(name) for name, kind in _TYPES.items()))


def _split_counts(cohort: DataFrame) -> dict[str, dict[str, int]]:
    label = F.col("label")
    usable = F.when(F.col("fit_weight") > 0, F.coalesce(F.col("fit_event") == "outcome", label))
    counts = {
        "rows": F.count("*"),
        "subjects": F.count_distinct("subject_id"),
        "positives": F.count_if(label),
        "censored": F.count_if(label.isNull()),
        "women": F.count_if(F.col("sex") == "F"),
        "years": F.coalesce(F.sum("age"), F.lit(0)),
        "visits": F.sum("visits"),
        "usable_positives": F.count_if(usable),
        "usable_negatives": F.count_if(~usable),
    }
    found = cohort.dropna(subset="split").groupBy("split").agg(*(count.alias(name) for name, count in counts.items()))
    by_split = {row["split"]: {name: row[name] for name in counts} for row in found.collect()}
    return {
        split: by_split[split] for split in ("train", "valid", "test_pre", "adapt", "test_post") if split in by_split
    }


def run(spark: SparkSession, job: Job) -> Summary:
    study, purpose = job.study, job.args["purpose"]
    events, codes, subjects, follow_up = (
        read_table(spark, job.input("data") / name) for name in ("events", "codes", "subjects", "follow_up")
    )
    sequences = read_table(spark, job.input("tensors") / "sequences")
    job.progress("applying the cohort rules", 0, 3)
    if purpose == "study" and job.args["as_of"]:
        known = as_known_on(date.fromisoformat(job.args["as_of"]), events, subjects, follow_up, sequences)
        events, subjects, follow_up, sequences = known
    frame = timeline_frame(study.cohort, events, codes, subjects, follow_up, sequences)
    dates = {
        name: date.fromisoformat(job.args[name]) for name in ("data_start", "data_end", "enrolment_believed_until")
    }
    timelines = Timelines(frame, job.args["has_enrolment"], **dates)
    if purpose == "study":
        rows, facts = DESIGNS[study.cohort.design.kind](timelines, study)
    else:
        build = landmark.build_tick if purpose == "tick" else landmark.build_scoring
        rows, facts = build(timelines, study, date.fromisoformat(job.args["as_of"]))
    job.progress("writing the cohort", 1, 3)
    write_table(in_cohort_shape(rows, study), job.out / "cohort")
    cohort = read_table(spark, job.out / "cohort")
    if purpose == "score":
        return facts
    job.progress("counting codes", 2, 3)
    lookup = tensors.feature_lookup(spark, tensors.read_codes(job))
    write_table(tensors.code_distributions(cohort, sequences, lookup, study.lookback_days), job.out / "code_counts")
    return facts | {"splits": _split_counts(cohort)}
