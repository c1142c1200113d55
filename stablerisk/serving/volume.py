"""Each month's claims against what is usual for that month of the year, completed for late claims."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from stablerisk.shared.days import last_whole_month, month_number
from stablerisk.shared.stages.monitoring import LEAST_COMPLETE, VolumeResult

# A month is unusual beyond this factor; or beyond the second, if there is no earlier year to show its season.
_FACTOR = 1.3
_FACTOR_WITHOUT_SEASON = 1.7
# One patient's claims come in bunches, so counts vary more than Poisson's.
_POISSON_ERRORS = 6
_FEWEST_TO_COMPLETE = 100
_MONTHS_ALERTED = 3


@dataclass(frozen=True)
class VolumeMonth:
    month: date
    count: int
    completion: float
    # The completed count over the usual one, for each member. None if there is nothing to compare with.
    ratio: float | None
    is_unusual: bool
    # False where claims are still arriving, and nothing shows how many.
    is_judged: bool = True


@dataclass(frozen=True)
class VolumeTrend:
    by: str
    name: str
    months: list[VolumeMonth]

    @property
    def unusual_run(self) -> list[VolumeMonth]:
        """The latest unusual months in a row, if they reach into the last three."""
        run: list[VolumeMonth] = []
        for back, month in enumerate(each for each in reversed(self.months) if each.is_judged):
            if month.is_unusual:
                run.insert(0, month)
            elif run or back >= _MONTHS_ALERTED - 1:
                break
        return run


def _completion(counts: np.ndarray, known_a_year_ago: np.ndarray) -> np.ndarray:
    """NaN for a month of the last year that has too little a year before it."""
    shares = np.where(counts >= _FEWEST_TO_COMPLETE, known_a_year_ago / np.maximum(counts, 1), np.nan)
    return np.append(np.ones(len(counts))[:-12], np.append(np.full(12, np.nan), shares)[-24:-12][-len(counts) :])


def _month(month: date, counts: np.ndarray, exposure: np.ndarray, completion: float) -> VolumeMonth:
    """The last of the counts against those before it."""
    rates = counts / np.where(exposure > 0, exposure, np.nan)
    same_months = rates[-13::-12][np.isfinite(rates[-13::-12])]
    earlier = same_months if len(same_months) else rates[:-1][np.isfinite(rates[:-1])]
    count = int(counts[-1])
    usual = np.median(earlier) * exposure[-1] if len(same_months) or len(earlier) >= 3 else 0
    if not usual:
        return VolumeMonth(month, count, completion, None, False)
    # What is still to come is the less certain, the more of it there is.
    factor = (_FACTOR if len(same_months) else _FACTOR_WITHOUT_SEASON) / np.sqrt(min(completion, 1))
    is_beyond_chance = 2 * abs(np.sqrt(count) - np.sqrt(usual)) > _POISSON_ERRORS
    ratio = float(count / usual)
    return VolumeMonth(month, count, completion, ratio, bool(is_beyond_chance and not 1 / factor < ratio < factor))


def _months(
    calendar: list[date], counts: np.ndarray, members: np.ndarray, completion: np.ndarray, is_judged: np.ndarray
) -> list[VolumeMonth]:
    completion = np.where(is_judged, completion, 1)
    exposure = members * completion
    months = [
        _month(calendar[last], counts[: last + 1], exposure[: last + 1], float(completion[last]))
        for last in range(len(calendar))
    ]
    return [
        each if judged else replace(each, is_unusual=False, is_judged=False)
        for each, judged in zip(months, is_judged, strict=True)
    ]


def trends(volume: VolumeResult, complete_until: date) -> list[VolumeTrend]:
    calendar = volume.months
    is_complete = np.array([month_number(month) <= last_whole_month(complete_until) for month in calendar])
    ones = np.ones(len(calendar))
    members = np.array(volume.members, float) if any(volume.members) else ones
    found = []
    if any(volume.members):
        found.append(VolumeTrend("enrolment", "members", _months(calendar, members, ones, ones, is_complete)))
    for series in volume.series:
        counts = np.array(series.claims, float)
        shares = _completion(counts, np.array(series.known_a_year_ago))
        # Files without paid dates show nothing of their lateness, so their last months cannot be completed.
        is_judged = is_complete | ((shares >= LEAST_COMPLETE) & (shares[-1] < 1))
        months = _months(calendar, counts, members, np.nan_to_num(shares, nan=1), is_judged)
        found.append(VolumeTrend(series.by, series.name, months))
    return found
