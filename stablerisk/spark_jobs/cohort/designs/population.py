"""Everyone who meets a study's rules, in earlier years and after its shift, without labels.

A matched cohort has few post-shift rows, and they were chosen by their outcome. These rows show who the patients are.
"""

from datetime import date, timedelta

import numpy as np
import polars as pl
from dateutil.relativedelta import relativedelta

from stablerisk.shared.days import day_number
from stablerisk.shared.stages.cohort import CohortRequest
from stablerisk.spark_jobs.cohort import eligibility, splits
from stablerisk.spark_jobs.cohort.designs.base import Design
from stablerisk.spark_jobs.cohort.eligibility import Funnel
from stablerisk.spark_jobs.cohort.timelines import Timelines

_MOST_EARLIER_YEARS = 2


def earlier_dates(current: date, shift: date, data_start: date) -> list[date]:
    """The same day of the latest years before the shift, so that the season is the same; or else the shift's eve.

    >>> [str(day) for day in earlier_dates(date(2015, 12, 31), date(2015, 10, 1), date(2012, 1, 1))]
    ['2013-12-31', '2014-12-31']
    >>> [str(day) for day in earlier_dates(date(2015, 12, 31), date(2015, 10, 1), date(2014, 6, 1))]
    ['2015-09-30']
    """
    same_days = (current + relativedelta(year=year) for year in range(data_start.year, current.year))
    usable = [day for day in same_days if data_start + relativedelta(years=1) <= day < shift]
    return usable[-_MOST_EARLIER_YEARS:] or [shift - timedelta(days=1)]


class PopulationDesign(Design):
    """The earlier rows are its `train` split, and the current ones its `adapt`."""

    def __init__(self, request: CohortRequest) -> None:
        super().__init__(request)
        assert request.shift is not None
        current = min(request.shift.until, request.span.complete)
        self.dates = [*earlier_dates(current, request.shift.date, request.span.start), current]
        self.days_since_shift = (current - request.shift.date).days

    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        days = np.array([day_number(day) for day in self.dates], np.int32)
        everyone = timelines.everyone
        subject = np.repeat(everyone, len(days))
        day = np.tile(days, len(everyone))
        funnel = Funnel(pl.DataFrame({"subject": subject, "day": day}), "every subject on every date")
        is_member = timelines.is_active(subject, day) & (timelines.death[subject] > day)
        if not timelines.span.has_enrolment:
            # Only a visit since the shift shows that someone did not leave with it. Earlier dates ask the same.
            is_member &= day - timelines.visits.last(subject, day) <= self.days_since_shift
        funnel.keep("alive and active on the date", is_member)
        eligibility.apply_study_rules(funnel, timelines, self.cohort, "day", "the date", timelines.history_start)
        eligibility.require_visits(funnel, timelines, self.cohort)
        eligibility.wash_out(funnel, timelines, self.cohort)
        return funnel

    def with_split(self, rows: pl.DataFrame) -> pl.DataFrame:
        is_earlier = splits.period(self.request.shift) == 0
        return rows.with_columns(split=pl.when(is_earlier).then(pl.lit("train")).otherwise(pl.lit("adapt")))
