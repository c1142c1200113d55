"""Who has left, in a source without enrolment.

After each visit a subject is silent for a while. Among regular visitors the share who are still silent falls fast and
then levels off, and the level is those who have left. That gives the rate of leaving, and from it each silence's chance
of being a departure. Where nobody visits regularly, as in hospital stays alone, silence says nothing.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from stablerisk.shared.ragged import day_keys, days_of, owners_of, starts_of_runs
from stablerisk.spark_jobs.cluster import Counts

_LONGEST_SILENCE_DAYS = 1095
# A visit's pace goes by the 30-day periods with a visit in the year up to it: 1, 2, 3, 4, 5 to 6, 7 to 9, or more.
_PACE_EDGES = (2, 3, 4, 5, 7, 10)
_PACES = len(_PACE_EDGES) + 1
# A curve ends on the last day that so many silences reach.
_FEWEST_SILENCES = 30
# At a regular pace, few are silent for a year, and the second half of the curve falls by little of what is left.
_MOST_SILENT_FOR_A_YEAR = 0.25
_MOST_LATE_RETURNS = 1 / 3
_LEAST_SHARE_OF_REGULAR_VISITS = 0.25
_HIGHEST_DAILY_RATE = 0.01


def silences(seen: pl.DataFrame, watched_until: np.ndarray) -> pl.DataFrame:
    """For each `subject` and `day` seen: its `pace`, and the `days` until the subject `returned` or watching ended.

    >>> silences(pl.DataFrame({"subject": 0, "day": [10, 50]}), np.array([80])).rows()
    [(0, 10, 0, 40, True), (0, 50, 1, 30, False)]
    """
    keys = np.unique(day_keys(seen["subject"].to_numpy(), seen["day"].to_numpy()))
    subject = owners_of(keys)
    day = days_of(keys)
    periods = np.cumsum(starts_of_runs(day_keys(subject, day // 30)))
    a_year_ago = np.searchsorted(keys, keys - 365, side="right")
    returned = np.roll(~starts_of_runs(subject), -1)
    ends = np.where(returned, np.roll(day, -1), watched_until[subject])
    pace = np.digitize(periods - periods[a_year_ago] + 1, _PACE_EDGES)
    return pl.DataFrame(
        {"subject": subject, "day": day, "pace": pace, "days": np.maximum(ends - day, 0), "returned": returned}
    )


def count_silences(found: pl.DataFrame) -> Counts:
    capped = found.with_columns(pl.col("days").clip(upper_bound=_LONGEST_SILENCE_DAYS + 1))
    return Counts.of(
        capped, ["pace", "days"], ended=pl.len().cast(pl.Int64), returned=pl.sum("returned").cast(pl.Int64)
    )


def _still_silent(counts: pl.DataFrame) -> np.ndarray:
    """Kaplan-Meier's chance of no return by each day."""
    ended, returned = (
        np.bincount(counts["days"], counts[name], _LONGEST_SILENCE_DAYS + 2) for name in ("ended", "returned")
    )
    at_risk = ended[::-1].cumsum()[::-1]
    days = int(np.clip((at_risk >= _FEWEST_SILENCES).sum(), 1, _LONGEST_SILENCE_DAYS + 1))
    return np.cumprod(1 - returned[:days] / np.maximum(at_risk[:days], 1))


def _gone(silent: np.ndarray, rate: float) -> np.ndarray:
    """The chance of having left by each day: those of the silent who are still there leave at the daily rate."""
    staying = (1 - rate) ** np.arange(len(silent))
    return np.asarray(rate * staying * np.cumsum(silent / staying))


def _rate_of_leaving(silent: np.ndarray) -> float | None:
    """The rate at which everyone who is silent at the curve's end has left. None if the pace is not regular."""
    if len(silent) <= 365 or silent[365] > _MOST_SILENT_FOR_A_YEAR:
        return None
    late_returns = silent[len(silent) // 2] - silent[-1]
    if late_returns > _MOST_LATE_RETURNS * silent[-1] or _gone(silent, _HIGHEST_DAILY_RATE)[-1] < silent[-1]:
        return None
    return float(scipy.optimize.brentq(lambda rate: _gone(silent, rate)[-1] - silent[-1], 0, _HIGHEST_DAILY_RATE))


@dataclass(frozen=True)
class LeavingCurves:
    """For each pace, by the days since a visit: the chance of being `silent`, and of being silent and `gone`."""

    silent: list[np.ndarray]
    gone: list[np.ndarray]

    @classmethod
    def of(cls, counts: Counts) -> "LeavingCurves | None":
        silent = [_still_silent(counts.table.filter(pace=pace)) for pace in range(_PACES)]
        rates = [_rate_of_leaving(curve) for curve in silent]
        regular = [pace for pace, rate in enumerate(rates) if rate is not None]
        visits = np.bincount(counts.table["pace"], counts.table["ended"], _PACES)
        if visits[regular].sum() <= _LEAST_SHARE_OF_REGULAR_VISITS * visits.sum():
            return None
        # Each rate is an upper bound, since a few of the silent would still return.
        lowest = min(rate for rate in rates if rate is not None)
        gone = [_gone(curve, lowest if rate is None else rate) for curve, rate in zip(silent, rates, strict=True)]
        return cls(silent, [np.maximum.accumulate(curve) for curve in gone])

    def departures(self, last_silences: pl.DataFrame, lots: np.ndarray) -> pl.DataFrame:
        """The `subject` and last `day` of those who are taken to have left, each by a lot from 0 to 1.

        A lot, and not the likelier answer, makes the censored as many as those who really left.
        """
        found = []
        for pace, (silent, gone) in enumerate(zip(self.silent, self.gone, strict=True)):
            rows = last_silences.filter(pace=pace)
            watched = np.minimum(rows["days"].to_numpy(), len(silent) - 1)
            stayed = np.searchsorted(gone, lots[rows["subject"].to_numpy()] * silent[watched], side="right")
            found.append(rows.select("subject", pl.col("day") + stayed).filter(stayed < watched))
        return pl.concat(found)


@dataclass(frozen=True)
class Leaving:
    # By the day on which the records are read, since what is known later must not change what was known then.
    curves: dict[int, LeavingCurves | None]
    seed: int
