"""One row for each subject, and one for each of a subject's spells of continuous enrolment."""

from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

# Follow-up without a start column holds every record before its end.
NO_START = date(1800, 1, 1)


def _earliest(column: str) -> Column:
    """The first recorded value with its date; an undated one comes first, and equal dates go by the value."""
    value = F.col(column) if column in ("sex", "birth_date") else F.lower(column)
    return F.min(F.when(value.isNotNull(), F.struct(F.col("recorded_on").alias("on"), value.alias("value"))))


def subjects(block_spans: DataFrame, people: DataFrame, enrolment: DataFrame) -> DataFrame:
    """Everyone whom any file names. Where records disagree the earliest stands, so a later one changes nothing."""
    spans = block_spans.groupBy("subject_id").agg(
        F.min("first_event").alias("first_event"),
        F.max("last_event").alias("last_event"),
        F.sum("events").alias("events"),
    )
    described = people.groupBy("subject_id").agg(
        _earliest("sex")["value"].alias("sex"),
        _earliest("birth_date")["value"].alias("birth_date"),
        F.min("death_date").alias("death_date"),
        _earliest("race")["value"].alias("race"),
        _earliest("race")["on"].alias("race_known_on"),
        _earliest("marital_status")["value"].alias("marital_status"),
        _earliest("marital_status")["on"].alias("marital_status_known_on"),
        F.map_from_entries(F.min(F.map_entries("attributes"))).alias("attributes"),
    )
    enrolled = enrolment.select("subject_id").distinct()
    return described.join(spans, "subject_id", "full").join(enrolled, "subject_id", "full").fillna({"events": 0})


def paired(marks: DataFrame) -> DataFrame:
    """Periods from rows that each give a start or an end. A start lasts until the subject's next end, in any file."""
    in_order = Window.partitionBy("subject_id").orderBy(F.coalesce("start", "end"), F.col("start").isNull())
    next_end = F.first("end", ignorenulls=True).over(in_order.rowsBetween(0, Window.unboundedFollowing))
    return marks.withColumn("end", F.coalesce(next_end, F.lit("9999-12-31").cast("date"))).dropna(subset="start")


def follow_up(enrolment: DataFrame, joined_gap_days: int) -> DataFrame:
    """Periods that overlap, touch or leave at most `joined_gap_days` uncovered become one, which lists its gaps."""
    in_order = Window.partitionBy("subject_id").orderBy("start", "end")
    covered_until = F.max("end").over(in_order.rowsBetween(Window.unboundedPreceding, -1))
    marked = enrolment.withColumn("uncovered", F.datediff("start", covered_until) - 1)
    begins_spell = (F.col("uncovered") > joined_gap_days).cast("int")
    spell = F.sum(F.coalesce(begins_spell, F.lit(0))).over(in_order.rowsBetween(Window.unboundedPreceding, 0))
    gap = F.struct(F.date_sub("start", F.col("uncovered")).alias("start"), F.date_sub("start", 1).alias("end"))
    gaps = F.sort_array(F.collect_list(F.when(F.col("uncovered").between(1, joined_gap_days), gap)))
    return (
        marked.withColumn("spell", spell)
        .groupBy("subject_id", "spell")
        .agg(F.min("start").alias("start"), F.max("end").alias("end"), gaps.alias("gaps"))
        .drop("spell")
    )
