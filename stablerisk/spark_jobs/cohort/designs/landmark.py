"""The landmark design: everyone active on a date, followed for a fixed horizon. No later event decides who is in."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from dateutil.relativedelta import relativedelta

from stablerisk.shared.days import day_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.cohort import CohortRequest
from stablerisk.shared.stages.monitoring import YEARS_WATCHED
from stablerisk.shared.study.cohort import Landmark
from stablerisk.shared.study.rules import is_event
from stablerisk.spark_jobs.cohort import eligibility, labels, splits
from stablerisk.spark_jobs.cohort.designs.base import Design
from stablerisk.spark_jobs.cohort.eligibility import Funnel
from stablerisk.spark_jobs.cohort.rules import NEVER, View, firing_days, first_firing
from stablerisk.spark_jobs.cohort.timelines import Timelines

# With fewer matured dates than this, none can be spared for the test alone.
_DATES_TO_HOLD_ONE_BACK = 3


class FollowedDesign(Design):
    """Rows that are chosen on their date, and labelled by what came after it."""

    has_rates = True

    def __init__(self, request: CohortRequest) -> None:
        super().__init__(request)
        self.fit_until = request.shift.until if request.shift else None
        self.shares_dates = False

    @property
    def reads_silence(self) -> bool:
        """A death counts however long the silence before it, so censoring the silent living would inflate its risk."""
        outcome = self.cohort.outcome
        if outcome is None or is_event(outcome, "death") or self.request.purpose == "scoring":
            return False
        return not self.request.span.has_enrolment

    def keep_eligible(self, funnel: Funnel, timelines: Timelines) -> None:
        eligibility.apply_study_rules(funnel, timelines, self.cohort, "day", "the date", timelines.history_start)
        eligibility.require_visits(funnel, timelines, self.cohort)
        eligibility.wash_out(funnel, timelines, self.cohort)

    def label(self, funnel: Funnel, timelines: Timelines) -> None:
        rows = labels.with_follow_up(funnel.rows, timelines, self.cohort)
        if self.fit_until:
            rows = labels.with_follow_up(rows, timelines.as_known_on(self.fit_until), self.cohort, "fit_")
        # The sides are weighted apart, so that no tested subject shapes a fitted one's weight.
        rows = rows.with_columns(split_hash=self.subject_hashes(timelines)[funnel["subject"]])
        stratum = 2 * pl.col("day") * self.shares_dates + splits.IS_FITTING
        funnel.rows = rows.with_columns(label=labels.label_of_event(), stratum=stratum)


class LandmarkDesign(FollowedDesign):
    def __init__(self, request: CohortRequest) -> None:
        super().__init__(request)
        assert isinstance(self.cohort.design, Landmark)
        self.design = self.cohort.design
        self.shares_dates = self.design.index is None
        self.horizon = timedelta(days=self.design.horizon_days)
        self.complete_until = request.span.complete_until(request.as_of)
        self.last_date = min(request.span.end, request.as_of or date.max)
        self.dates = self._dates()

    def _dates(self) -> list[date]:
        shift = self.request.shift
        dates = self.design.calendar(self.request.span.start, self.last_date)
        if not dates and self.shares_dates:
            raise InputError(f"The data ends on {self.last_date}, before the first landmark date.")
        # A rolling calendar may step over the whole of the time to adapt in.
        if shift and self.design.every_months and not any(shift.date <= day <= shift.until for day in dates):
            dates += [shift.until] if shift.until <= self.last_date else []
        matured = [day for day in dates if day + self.horizon <= self.complete_until]
        if not shift and not self.cohort.folds and len(matured) >= _DATES_TO_HOLD_ONE_BACK:
            self.judged_from = matured[-1]
            if matured[0] + self.horizon <= self.request.span.complete_until(self.judged_from):
                self.fit_until = self.judged_from
        return sorted(dates)

    def _index_days(self, timelines: Timelines, view: View) -> pl.DataFrame:
        """A subject without an index has one row, dated NEVER."""
        assert self.design.index is not None
        subject, day = firing_days(timelines.finder, self.design.index, view)
        found = pl.DataFrame({"subject": subject, "day": day + self.design.offset_days}).cast(pl.Int32)
        found = found if self.design.each else found.unique("subject", keep="first")
        everyone = pl.DataFrame({"subject": timelines.everyone})
        return everyone.join(found, "subject", how="left", maintain_order="left_right").fill_null(NEVER)

    def candidates(self, timelines: Timelines) -> Funnel:
        if self.shares_dates:
            days = np.array([day_number(day) for day in self.dates], np.int32)
            rows = {"subject": np.repeat(timelines.everyone, len(days)), "day": np.tile(days, len(timelines.everyone))}
            return Funnel(pl.DataFrame(rows), "every subject on every date")
        rows_by_index = self._index_days(timelines, View.of(timelines.everyone, known_by=timelines.known_by))
        funnel = Funnel(rows_by_index, "every index date, and every subject without one")
        funnel.keep("with an index date", pl.col("day") <= day_number(self.last_date))
        return funnel

    def eligible(self, timelines: Timelines) -> Funnel:
        funnel = self.candidates(timelines)
        subject = funnel["subject"]
        day = funnel["day"]
        # An index event is itself a sign of care, even if it is of a kind that makes no visit.
        seen_today = not self.shares_dates and not self.design.offset_days and not timelines.span.has_enrolment
        is_active = timelines.is_active(subject, day) | seen_today
        funnel.keep("alive and active on the date", is_active & (timelines.death[subject] > day))
        self.keep_eligible(funnel, timelines)
        return funnel

    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        funnel = self.eligible(timelines)
        self.label(funnel, timelines)
        return funnel

    def with_split(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.judged_from is None:
            return super().with_split(rows)
        return rows.with_columns(split=splits.holding_back(self.judged_from))


class RetrainingDesign(LandmarkDesign):
    """`test_post` is the testing subjects on the latest date whose labels have matured."""

    def _dates(self) -> list[date]:
        self.last_date = self.complete_until
        self.matured_by = self.complete_until - self.horizon
        self.recent = self.complete_until - relativedelta(months=3)
        if not self.shares_dates:
            self.judged_from = self.matured_by - timedelta(days=364)
            return []
        dates = [day for day in self.design.calendar(self.request.span.start, self.last_date) if day <= self.last_date]
        matured = [day for day in dates if day <= self.matured_by]
        if not matured:
            raise InputError(
                f"No landmark date's {self.design.horizon_days}-day horizon has ended by {self.complete_until}, "
                "the last day whose claims are complete."
            )
        self.judged_from = matured[-1]
        # Without a landmark date in the last three months, the last day itself shows who the patients are now.
        return dates if dates[-1] > max(self.recent, self.matured_by) else [*dates, self.complete_until]

    def with_split(self, rows: pl.DataFrame) -> pl.DataFrame:
        assert self.judged_from is not None
        day = pl.col("day")
        split = (
            pl.when(day > day_number(self.matured_by))
            .then(pl.when((day > day_number(self.recent)) & splits.IS_FITTING).then(pl.lit("adapt")))
            .when((day >= day_number(self.judged_from)) & ~splits.IS_FITTING)
            .then(pl.lit("test_post"))
            .otherwise(splits.BY_HASH)
        )
        return rows.with_columns(split=split).with_columns(held_out=splits.held_out())


class ScoringDesign(LandmarkDesign):
    """Everyone eligible on the as-of date; or, with `each`, at a recent index event whose outcome is still open."""

    has_rates = False

    def _dates(self) -> list[date]:
        assert self.request.as_of is not None
        self.today = day_number(self.request.as_of)
        return [self.request.as_of]

    def candidates(self, timelines: Timelines) -> Funnel:
        if self.shares_dates:
            return super().candidates(timelines)
        view = View.of(timelines.everyone, until=self.today - self.design.offset_days, known_by=self.today)
        latest = self._index_days(timelines, view).unique("subject", keep="last", maintain_order=True)
        funnel = Funnel(latest, "every subject on every date")
        if self.design.each:
            recent = pl.col("day").is_between(self.today - self.design.horizon_days, self.today, closed="right")
            funnel.keep(f"with an index date in the last {self.design.horizon_days} days", recent)
        else:
            funnel.keep("with an index date", pl.col("day") <= self.today)
            funnel.add(day=pl.lit(self.today, pl.Int32))
        return funnel

    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        funnel = self.eligible(timelines)
        if self.design.each:
            assert self.cohort.outcome is not None
            since = View.of(funnel["subject"], funnel["day"], self.today, self.today, as_outcome=True)
            is_open = first_firing(timelines.finder, self.cohort.outcome, since) == NEVER
            funnel.keep("alive, with no outcome since", is_open & (timelines.death[funnel["subject"]] == NEVER))
        return funnel

    def with_split(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows


class MonitoringDesign(LandmarkDesign):
    """Rows of the last years, whose horizons leave no month out. `fit_` is what was known of them a year ago."""

    has_rates = False

    def _dates(self) -> list[date]:
        assert self.request.as_of is not None
        self.last_date = self.complete_until
        self.first_date = self.last_date - relativedelta(years=YEARS_WATCHED)
        if self.request.span.has_paid_dates:
            self.fit_until = self.request.as_of - relativedelta(years=1)
        if not self.shares_dates:
            return []
        # Months differ in length, and a few days between one horizon and the next do no harm.
        longest = min(self.design.every_months or 12, max((self.design.horizon_days + 5) // 30, 1))
        step = max(months for months in (1, 2, 3, 4, 6, 12) if months <= longest)
        first = min(self.design.calendar(self.request.span.start, self.last_date), default=self.last_date)
        regular = self.design.model_copy(update={"dates": (first,), "every_months": step})
        dates = regular.calendar(first, self.last_date)
        return [*(day for day in dates if self.first_date <= day < self.last_date), self.last_date]

    def candidates(self, timelines: Timelines) -> Funnel:
        funnel = super().candidates(timelines)
        funnel.keep(f"dated in the last {YEARS_WATCHED} years", pl.col("day") >= day_number(self.first_date))
        return funnel


def for_purpose(request: CohortRequest) -> LandmarkDesign:
    designs = {
        "study": LandmarkDesign,
        "retraining": RetrainingDesign,
        "scoring": ScoringDesign,
        "monitoring": MonitoringDesign,
    }
    return designs[request.purpose](request)
