"""One row for each subject with all that a cohort design asks about, and the questions that the designs share."""

from dataclasses import dataclass
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from stablerisk.shared.study.model import Cohort
from stablerisk.shared.study.rules import CodeSet, LabRule
from stablerisk.spark_jobs.rules import rule_dates
from stablerisk.spark_jobs.subjects import NO_START

Steps = list[tuple[str, Column]]
ACTIVE_DAYS = 365


@dataclass(frozen=True)
class Timelines:
    """`frame` has the columns of `subjects`, `visit_days`, `spells` of enrolment, and a date for each rule."""

    frame: DataFrame
    has_enrolment: bool
    data_start: date
    data_end: date
    enrolment_believed_until: date


def _named_rules(cohort: Cohort) -> dict[str, CodeSet | LabRule]:
    rules = {"outcome": cohort.outcome}
    if index := getattr(cohort.design, "index", None):
        rules["index"] = index
    for role in ("require", "exclude", "exclude_ever"):
        rules |= {f"{role}{number}": rule for number, rule in enumerate(getattr(cohort, role))}
    return rules


def timeline_frame(
    cohort: Cohort, events: DataFrame, codes: DataFrame, subjects: DataFrame, follow_up: DataFrame, sequences: DataFrame
) -> DataFrame:
    frame = subjects.join(sequences.select("subject_id", "visit_days"), "subject_id", "left")
    frame = frame.join(rule_dates(events, codes, subjects, _named_rules(cohort)), "subject_id", "left")
    spells = follow_up.groupBy("subject_id").agg(F.collect_list(F.struct("start", "end", "gaps")).alias("spells"))
    frame = frame.join(spells, "subject_id", "left")
    return frame.withColumn("visit_days", F.coalesce("visit_days", F.array().cast("array<int>")))


def visit_count(day: Column) -> Column:
    """Visits on or before the day: the place that the next day would take. A lambda would be far slower."""
    next_day = F.unix_date(day) + 1
    return (F.array_position(F.sort_array(F.array_append("visit_days", next_day)), next_day) - 1).cast("int")


def _within(period: Column, day: Column) -> Column:
    return day.between(period["start"], period["end"])


def _end_known_on(spell: str, day: Column) -> Column:
    open_gap = F.get(F.filter(f"{spell}gaps", lambda gap: _within(gap, day)), 0)
    return F.least(F.col(f"{spell}end"), F.date_sub(open_gap["start"], 1), day)


def as_known_on(
    until: date, events: DataFrame, subjects: DataFrame, follow_up: DataFrame, sequences: DataFrame
) -> tuple[DataFrame, DataFrame, DataFrame, DataFrame]:
    """The records cut at a date, for the designs that would otherwise choose their rows from what came later."""
    day = F.lit(until)
    events = events.where(F.col("date") <= day)
    lasts = events.where(F.col("kind") != "demographic").groupBy("subject_id").agg(F.max("date").alias("last_event"))
    died = F.when(F.col("death_date") <= day, F.col("death_date"))
    return (
        events,
        subjects.drop("last_event").join(lasts, "subject_id").withColumn("death_date", died),
        follow_up.where(F.col("start") <= day).withColumn("end", _end_known_on("", day)),
        sequences.withColumn("visit_days", F.slice("visit_days", F.lit(1), visit_count(day))),
    )


def _last_visit(until: Column) -> Column:
    return F.date_from_unix_date(F.get("visit_days", visit_count(until) - 1))


def with_follow_up(timelines: Timelines, frame: DataFrame, day: Column) -> DataFrame:
    """Adds `spell`, the follow-up that holds the day, and whether the subject is `active` on it."""
    if timelines.has_enrolment:
        spell = F.get(F.filter("spells", lambda spell: _within(spell, day)), 0)
        # Only a later record shows that a gap will close, so a subject in one is not active.
        active = ~F.exists(F.col("spell.gaps"), lambda gap: _within(gap, day))
    else:
        first, last = (F.date_from_unix_date(pick("visit_days")) for pick in (F.array_min, F.array_max))
        no_gaps = F.array().cast("array<struct<start:date,end:date>>")
        spell = F.struct(first.alias("start"), last.alias("end"), no_gaps.alias("gaps"))
        active = F.datediff(day, _last_visit(day)) < ACTIVE_DAYS
    return frame.withColumn("spell", spell).withColumn("active", active)


def history_start() -> Column:
    return F.when(F.col("spell.start") == F.lit(NO_START), F.col("first_event")).otherwise(F.col("spell.start"))


def followed_until(timelines: Timelines, known_on: date | None) -> Column:
    """The end of `spell`, as the records up to `known_on` show it. Enrolment that outruns them ends with them."""
    if known_on is None:
        believed = F.col("spell.end") <= F.lit(timelines.enrolment_believed_until)
        return F.when(believed, F.col("spell.end")).otherwise(timelines.data_end)
    day = F.lit(known_on)
    if timelines.has_enrolment:
        return F.least(_end_known_on("spell.", day), F.lit(timelines.data_end))
    return _last_visit(day)


def age_on(day: Column) -> Column:
    born = F.col("birth_date")
    birthday_to_come = F.month(day) * 100 + F.day(day) < F.month(born) * 100 + F.day(born)
    return F.year(day) - F.year(born) - birthday_to_come.cast("int")


def not_by(column: str, day: Column) -> Column:
    return F.col(column).isNull() | (F.col(column) > day)


def eligibility(cohort: Cohort, day: Column, record_start: Column, moment: str) -> Steps:
    """The study's own rules, judged on `day`, which the labels call `moment`."""

    def called(rule: CodeSet | LabRule, number: int) -> str:
        return rule.name or f"set {number + 1}"

    steps: Steps = []
    if cohort.min_age is not None:
        steps.append((f"aged {cohort.min_age} or more", age_on(day) >= cohort.min_age))
    if cohort.max_age is not None:
        steps.append((f"aged {cohort.max_age} or less", age_on(day) <= cohort.max_age))
    if days := cohort.min_history_days:
        steps.append((f"{days} days of history or more", F.datediff(day, record_start) >= days))
    for number, rule in enumerate(cohort.require):
        steps.append((f"with {called(rule, number)} by {moment}", F.col(f"require{number}") <= day))
    for number, rule in enumerate(cohort.exclude):
        steps.append((f"without {called(rule, number)} by {moment}", not_by(f"exclude{number}", day)))
    for number, rule in enumerate(cohort.exclude_ever):
        steps.append((f"never with {called(rule, number)}", F.col(f"exclude_ever{number}").isNull()))
    return steps


def enough_visits(cohort: Cohort) -> tuple[str, Column]:
    return f"{cohort.min_visits} visits or more", F.col("visits") >= cohort.min_visits
