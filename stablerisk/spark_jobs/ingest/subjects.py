"""One row for each subject of a bucket, and one for each of a subject's spells of continuous enrolment."""

from datetime import date

import polars as pl

from stablerisk.spark_jobs.ingest.claims import covered_before

_OPEN_END = date(9999, 12, 31)


def _earliest(people: pl.DataFrame, column: str) -> pl.DataFrame:
    """The first recorded value with its date. An undated one comes first, and equal dates go by the value."""
    stated = people.select("subject_id", column, "recorded_on").drop_nulls(column)
    by_value = [] if column == "attributes" else [column]
    first = stated.sort("recorded_on", *by_value, maintain_order=True).unique("subject_id", keep="first")
    return first.rename({"recorded_on": f"{column}_known_on"})


def subjects(people: pl.DataFrame, spans: pl.DataFrame, enrolment: pl.DataFrame) -> pl.DataFrame:
    """Everyone whom any file names. Where records disagree the earliest stands, so a later one changes nothing."""
    everyone = pl.concat(each.select("subject_id") for each in (people, spans, enrolment)).unique().sort("subject_id")
    people = people.with_columns(pl.col("race", "marital_status").str.to_lowercase())
    facts = [_earliest(people, column) for column in ("sex", "birth_date", "race", "marital_status", "attributes")]
    deaths = people.drop_nulls("death_date").group_by("subject_id").agg(pl.min("death_date"))
    for fact in (*facts, deaths, spans):
        everyone = everyone.join(fact, "subject_id", how="left", maintain_order="left")
    return everyone.with_columns(pl.col("events").fill_null(0))


def _paired(enrolment: pl.DataFrame) -> pl.DataFrame:
    """A start that is given alone lasts until the subject's next end, in any file."""
    if not enrolment["end"].has_nulls():
        return enrolment.drop_nulls("start")
    in_order = enrolment.sort("subject_id", pl.coalesce("start", "end"), pl.col("start").is_null())
    next_end = pl.col("end").backward_fill().over("subject_id").fill_null(_OPEN_END)
    return in_order.with_columns(end=next_end).drop_nulls("start")


def follow_up(enrolment: pl.DataFrame, joined_gap_days: int) -> pl.DataFrame:
    """Periods that overlap, touch or leave at most `joined_gap_days` uncovered become one, which lists its gaps."""
    periods = _paired(enrolment).sort("subject_id", "start", "end")
    periods = periods.with_columns(covered=covered_before(periods, "end"))
    uncovered = (pl.col("start") - pl.col("covered")).dt.total_days() - 1
    periods = periods.with_columns(spell=(uncovered > joined_gap_days).fill_null(True).cum_sum())
    spells = periods.group_by("spell", maintain_order=True).agg(pl.first("subject_id", "start"), pl.max("end"))
    a_day = pl.duration(days=1)
    gap = pl.struct(start=pl.col("covered") + a_day, end=pl.col("start") - a_day)
    gaps = periods.filter(uncovered.is_between(1, joined_gap_days)).select("spell", gaps=gap).group_by("spell").all()
    return spells.join(gaps, "spell", how="left", maintain_order="left").with_columns(pl.col("gaps").fill_null([]))
