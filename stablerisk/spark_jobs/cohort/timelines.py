"""A bucket's subjects as the records showed them on some day: their visits, their enrolment and their deaths."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stablerisk.shared.ages import age_on
from stablerisk.shared.days import day_number
from stablerisk.shared.hashing import uniform_hash
from stablerisk.shared.ragged import FIRST_DAY, LAST_DAY, day_keys, days_of, owners_of, starts_of_runs
from stablerisk.shared.stages.cohort import Span
from stablerisk.spark_jobs.cohort.matches import MatchFinder
from stablerisk.spark_jobs.cohort.rules import NEVER, View
from stablerisk.spark_jobs.cohort.silence import Leaving, silences

# Without enrolment, a subject is active for so long after a visit.
ACTIVE_DAYS = 365
# Follow-up that has no start column begins on this day.
_NO_START = day_number(date(1800, 1, 1))
# Enrolment often ends with the month before a death.
_DEATH_AFTER_ENROLMENT_DAYS = 31


def as_days(dates: pl.Series) -> np.ndarray:
    return dates.to_physical().fill_null(NEVER).to_numpy()


def as_dates(days: Any) -> pl.Series:
    numbers = pl.Series(days).cast(pl.Int32)
    return pl.select(pl.when(numbers != NEVER).then(numbers).cast(pl.Date)).to_series()


@dataclass(frozen=True)
class Visits:
    """The days with an event that is an input, in the order in which they became known."""

    known_keys: np.ndarray
    day: np.ndarray

    @classmethod
    def of(cls, events: pl.DataFrame) -> "Visits":
        keys = day_keys(events["subject"].to_numpy(), events["day"].to_numpy())
        firsts = np.flatnonzero(starts_of_runs(keys))
        known = np.minimum.reduceat(events["known"].to_numpy(), firsts)
        keys = keys[firsts]
        known_keys = day_keys(owners_of(keys), known)
        order = np.argsort(known_keys, kind="stable")
        return cls(known_keys[order], days_of(keys)[order])

    def known_by(self, subject: np.ndarray, day: Any) -> tuple[np.ndarray, np.ndarray]:
        """Where each subject's visits that were known by the day begin and end."""
        start = np.searchsorted(self.known_keys, day_keys(subject, FIRST_DAY))
        return start, np.searchsorted(self.known_keys, day_keys(subject, day), side="right")

    def count(self, subject: np.ndarray, day: np.ndarray) -> np.ndarray:
        start, end = self.known_by(subject, day)
        return end - start

    def _extreme(self, subject: np.ndarray, day: Any, sign: int) -> np.ndarray:
        start, end = self.known_by(subject, day)
        running = np.maximum.accumulate(day_keys(owners_of(self.known_keys), sign * self.day))
        return np.where(end > start, sign * days_of(np.append(0, running)[end]), NEVER)

    def first(self, subject: np.ndarray, day: Any) -> np.ndarray:
        return self._extreme(subject, day, -1)

    def last(self, subject: np.ndarray, day: Any) -> np.ndarray:
        return self._extreme(subject, day, 1)


@dataclass(frozen=True)
class Periods:
    """Each subject's periods, which do not overlap."""

    start_keys: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, periods: pl.DataFrame) -> "Periods":
        keys = day_keys(periods["subject"].to_numpy(), as_days(periods["start"]))
        order = np.argsort(keys, kind="stable")
        # The first entry stands for no period.
        return cls(np.append(-1, keys[order]), np.concatenate([[FIRST_DAY], as_days(periods["end"])[order]]))

    def holding(self, subject: np.ndarray, day: Any) -> tuple[np.ndarray, np.ndarray]:
        """The start and end of the period that holds each day; NEVER and the first of all days if none does."""
        place = np.searchsorted(self.start_keys, day_keys(subject, day), side="right") - 1
        holds = (owners_of(self.start_keys[place]) == subject) & (self.end[place] >= day)
        return np.where(holds, days_of(self.start_keys[place]), NEVER), np.where(holds, self.end[place], FIRST_DAY)


@dataclass(frozen=True)
class Timelines:
    """Subjects go by their place in `subjects`, and days count from 1970."""

    subjects: pl.DataFrame
    # The events that show care, of whatever kind.
    events: pl.DataFrame
    visits: Visits
    spells: Periods
    gaps: Periods
    finder: MatchFinder
    span: Span
    as_of: date | None
    leaving: Leaving

    def as_known_on(self, day: date) -> "Timelines":
        return replace(self, as_of=min(day, self.as_of or day))

    @property
    def everyone(self) -> np.ndarray:
        return np.arange(len(self.subjects), dtype=np.int32)

    @property
    def known_by(self) -> int:
        return day_number(self.as_of) if self.as_of else LAST_DAY

    @property
    def complete_until(self) -> int:
        return day_number(self.span.complete_until(self.as_of))

    @property
    def believed_until(self) -> int:
        """No later day says that something did not happen. Where nothing is late, every day's records are believed."""
        return self.complete_until if self.as_of or self.span.complete < self.span.end else LAST_DAY

    def whole_record(self, subject: np.ndarray, as_outcome: bool = False) -> View:
        return View.of(subject, until=self.believed_until, known_by=self.known_by, as_outcome=as_outcome)

    @cached_property
    def death(self) -> np.ndarray:
        days = as_days(self.subjects["death_date"])
        return np.where(days <= self.known_by, days, NEVER)

    @cached_property
    def first_event(self) -> np.ndarray:
        return as_days(self.subjects["first_event"])

    @cached_property
    def _days_seen(self) -> pl.DataFrame:
        return self.events.select("subject", "day", "known").filter(
            pl.col("known") <= self.known_by, pl.col("day") <= self.believed_until
        )

    @cached_property
    def last_event(self) -> np.ndarray:
        if self.believed_until == LAST_DAY:
            return as_days(self.subjects["last_event"])
        days = np.full(len(self.subjects), NEVER, np.int32)
        lasts = self._days_seen.group_by("subject").agg(pl.max("day"))
        days[lasts["subject"].to_numpy()] = lasts["day"].to_numpy()
        return days

    def age(self, subject: np.ndarray, day: np.ndarray) -> pl.Series:
        dates = pl.DataFrame({"born": self.subjects["birth_date"].gather(subject), "day": as_dates(day)})
        return dates.select(age=age_on(pl.col("born"), pl.col("day"))).to_series()

    def is_active(self, subject: np.ndarray, day: np.ndarray) -> np.ndarray:
        if not self.span.has_enrolment:
            last = self.visits.last(subject, day)
            return (last != NEVER) & (day - last < ACTIVE_DAYS)
        # Only a later record shows that a gap will close, so a subject in one is not active.
        return (self.spells.holding(subject, day)[0] != NEVER) & (self.gaps.holding(subject, day)[0] == NEVER)

    def follow_up_start(self, subject: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Of the follow-up that holds the day, or NEVER."""
        return self.spells.holding(subject, day)[0] if self.span.has_enrolment else self.visits.first(subject, day)

    def history_start(self, subject: np.ndarray, day: np.ndarray) -> np.ndarray:
        start = self.follow_up_start(subject, day)
        if not (start == _NO_START).any():
            return start
        return np.where(start == _NO_START, self._all_visits.first(subject, day), start)

    @cached_property
    def _all_visits(self) -> Visits:
        return Visits.of(self.events)

    def followed_until(self, subject: np.ndarray, day: np.ndarray) -> np.ndarray:
        """The last day of the follow-up that holds the day."""
        death = self.death[subject]
        if not self.span.has_enrolment:
            return np.minimum(np.where(death == NEVER, self._left_on[subject], death), self.complete_until)
        end = self.spells.holding(subject, day)[1]
        if self.as_of:
            gap_start = self.gaps.holding(subject, self.known_by)[0]
            end = np.minimum(end, gap_start - 1)
        end = np.where(end > day_number(self.span.enrolment_believed_until), day_number(self.span.end), end)
        end = np.where((death > end) & (death <= end + _DEATH_AFTER_ENROLMENT_DAYS), death, end)
        return np.minimum(end, self.believed_until)

    def silences(self) -> pl.DataFrame:
        return silences(self._days_seen, np.minimum(self.death, self.complete_until))

    @cached_property
    def _left_on(self) -> np.ndarray:
        days = np.full(len(self.subjects), NEVER, np.int64)
        curves = self.leaving.curves.get(self.known_by)
        if curves:
            lots = uniform_hash(self.leaving.seed, "leaving", self.subjects["subject_id"])
            left = curves.departures(self.silences().filter(~pl.col("returned")), lots)
            days[left["subject"].to_numpy()] = left["day"].to_numpy()
        return days
