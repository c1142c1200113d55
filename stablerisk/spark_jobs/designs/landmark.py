"""The landmark design: everyone active on a date, followed for a fixed horizon. No later event decides who is in."""

from datetime import date, timedelta

from dateutil.relativedelta import relativedelta
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.shared.study.model import Landmark, Study
from stablerisk.spark_jobs import splits
from stablerisk.spark_jobs import timelines as ask
from stablerisk.spark_jobs.attrition import funnel
from stablerisk.spark_jobs.cells import draw
from stablerisk.spark_jobs.censoring import label_of, with_censoring_weight, with_ending, with_stand_ins
from stablerisk.spark_jobs.timelines import Timelines


def _design(study: Study) -> Landmark:
    assert isinstance(study.cohort.design, Landmark)
    return study.cohort.design


def _eligible(timelines: Timelines, study: Study, dates: list[date], own_index: bool) -> tuple[DataFrame, Summary]:
    """A row for each of `dates`, and for the subject's own index date if asked, on which the subject is eligible."""
    design, day = _design(study), F.col("prediction_date")
    from_index = F.date_add("index", design.offset_days)
    days = [F.lit(each) for each in dates] + ([from_index] if own_index else [])
    frame = timelines.frame.withColumn("prediction_date", F.explode(F.array_distinct(F.array(*days))))
    frame = ask.with_follow_up(timelines, frame, day).withColumn("visits", ask.visit_count(day))
    steps = [
        *([("with an index date", (from_index <= day) & (day <= F.lit(timelines.data_end)))] if design.index else []),
        ("alive and active on the date", F.col("active") & ask.not_by("death_date", day)),
        *ask.eligibility(study.cohort, day, ask.history_start(), "the date"),
        ask.enough_visits(study.cohort),
        ("no outcome by the date", ask.not_by("outcome", day)),
    ]
    unneeded = ("visit_days",) if timelines.has_enrolment else ()
    rows, attrition = funnel(frame, "every subject on every date", steps, unneeded)
    return rows.withColumn("draw", draw(study.seed, "split", F.col("subject_id"))), {"attrition": attrition}


def _visiting_band(horizon: int) -> Column:
    """How often a subject comes in, which decides whether a visit after the horizon has given the row its label."""
    first, last = (ask.visit_count(F.date_add("prediction_date", days)) for days in (-2 * ask.ACTIVE_DAYS, horizon))
    return F.floor(F.log(1.5, 1 + last - first))


def labelled(
    timelines: Timelines, rows: DataFrame, horizon: int, stratum: Column, fit_until: date | None, as_of: date | None
) -> DataFrame:
    """Adds the label and its weight, and under `fit_` the same as they could be known on `fit_until`."""
    rows = rows.withColumn("stratum", F.concat_ws(":", splits.is_fitting(), stratum))

    def presumed(frame: DataFrame, day: date | None, prefix: str) -> DataFrame:
        until, last_day = ask.followed_until(timelines, day), F.lit(min(day or date.max, timelines.data_end))
        if not timelines.has_enrolment:
            # A subject who is still active has only not come in lately: an outcome would have left a record.
            until = F.greatest(until, F.when(F.datediff(last_day, until) < ask.ACTIVE_DAYS, last_day))
        matured = F.date_add("prediction_date", horizon) <= last_day
        return with_censoring_weight(with_ending(frame, until, horizon, prefix), matured, prefix)

    seen = with_ending(rows, ask.followed_until(timelines, as_of), horizon).withColumn(
        "label", label_of(F.col("event"))
    )
    weighted = presumed(seen, as_of, "presumed_")
    if timelines.has_enrolment:
        weighted = weighted.withColumn("weight", F.col("presumed_weight"))
    else:
        weighted = with_stand_ins(weighted, _visiting_band(horizon))
    if fit_until is None:
        return weighted
    known = presumed(rows, fit_until, "fit_")
    keys = ["subject_id", "prediction_date"]
    return weighted.join(known.select(*keys, "fit_days", "fit_event", "fit_weight"), keys)


def _with_split(rows: DataFrame, split: Column) -> DataFrame:
    return rows.withColumn("split", split).withColumn("held_out", splits.held_out(F.col("split"), splits.FITTING_BELOW))


def _stratum(design: Landmark) -> Column:
    return F.lit("") if design.index else F.col("prediction_date")


def build(timelines: Timelines, study: Study) -> tuple[DataFrame, Summary]:
    design, shift = _design(study), study.dated_shift
    dates = design.calendar(timelines.data_start, timelines.data_end)
    if not dates and not design.index:
        raise InputError(f"The data ends on {timelines.data_end}, before the first landmark date.")
    # A rolling calendar may step over the whole of the time to adapt in.
    if shift and design.every_months and not any(shift.date <= each <= shift.until for each in dates):
        dates += [shift.until] if shift.until <= timelines.data_end else []
    rows, facts = _eligible(timelines, study, dates, own_index=bool(design.index))
    period, fitting = splits.period(shift), splits.is_fitting()
    split = (
        F.when(period == "pre", splits.hashed_split())
        .when((period == "adapt") & fitting, "adapt")
        .when((period == "post") & ~fitting, "test_post")
    )
    fit_until = shift.until if shift else None
    return labelled(timelines, _with_split(rows, split), design.horizon_days, _stratum(design), fit_until, None), facts


def build_tick(timelines: Timelines, study: Study, as_of: date) -> tuple[DataFrame, Summary]:
    """The cohort of a retraining tick. `test_post` is the testing subjects on the latest date whose labels matured."""
    design, day = _design(study), F.col("prediction_date")
    matured_by = timelines.data_end - timedelta(days=design.horizon_days)
    dates = [each for each in design.calendar(timelines.data_start, as_of) if each <= timelines.data_end]
    matured = [each for each in dates if each <= matured_by]
    if not matured and not design.index:
        raise InputError(f"No landmark date's {design.horizon_days}-day horizon has ended by {timelines.data_end}.")
    judged_from = matured[-1] if matured else matured_by - timedelta(days=364)
    recent = timelines.data_end - relativedelta(months=3)
    # Without a landmark date in the last three months, the last day itself shows who the patients are now.
    present = [] if design.index or dates[-1] > max(recent, matured_by) else [timelines.data_end]
    rows, facts = _eligible(timelines, study, dates + present, own_index=bool(design.index))
    split = (
        F.when(day > F.lit(matured_by), F.when((day > F.lit(recent)) & splits.is_fitting(), "adapt"))
        .when((day >= F.lit(judged_from)) & ~splits.is_fitting(), "test_post")
        .otherwise(splits.hashed_split())
    )
    rows = labelled(timelines, _with_split(rows, split), design.horizon_days, _stratum(design), None, as_of)
    return rows, facts | {"judged_from": judged_from}


def build_scoring(timelines: Timelines, study: Study, as_of: date) -> tuple[DataFrame, Summary]:
    return _eligible(timelines, study, [as_of], own_index=False)
