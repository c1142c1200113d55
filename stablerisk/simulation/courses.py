"""The course of a simulated disease: an unseen onset, then a diagnosis. Times are days since 1970."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stablerisk.simulation.populations import Outcome

YEAR = 365.25
NEVER = 1e9
OUTCOME_SHIFT_HAZARD_RATIO = 1.5
SEASON_RATIO = 1.5
_JULY = 181.25
_CALENDAR = (0, _JULY, YEAR)
_SEASONAL = (0, YEAR * SEASON_RATIO * _JULY / (SEASON_RATIO * _JULY + YEAR - _JULY), YEAR)


@dataclass(frozen=True)
class Clock:
    """A disease's own time. With seasons it runs faster until July, so diagnoses follow the season without delay.

    >>> january, july, december = Clock(seasons=True).time(np.array([0, 181.25, 365.25]))
    >>> round(float((july - january) / 181.25 / ((december - july) / 184)), 2)
    1.5
    """

    seasons: bool
    # From this day on it runs faster still.
    surge_day: int | None = None

    def time(self, days: np.ndarray) -> np.ndarray:
        return self._stretched(self._converted(days, _CALENDAR, _SEASONAL), OUTCOME_SHIFT_HAZARD_RATIO)

    def days(self, time: np.ndarray) -> np.ndarray:
        return self._converted(self._stretched(time, 1 / OUTCOME_SHIFT_HAZARD_RATIO), _SEASONAL, _CALENDAR)

    def _stretched(self, time: np.ndarray, pace: float) -> np.ndarray:
        if self.surge_day is None:
            return time
        start = self._converted(np.array(self.surge_day), _CALENDAR, _SEASONAL)
        return np.asarray(time + (pace - 1) * np.maximum(time - start, 0))

    def _converted(self, values: np.ndarray, before: tuple[float, ...], after: tuple[float, ...]) -> np.ndarray:
        if not self.seasons:
            return values
        years, within = np.divmod(values, YEAR)
        return np.asarray(years * YEAR + np.interp(within, before, after))


@dataclass(frozen=True)
class Hazard:
    """Each patient's hazard of onset: `rates` a day from each of `breaks` to the next, in the clock's time."""

    clock: Clock
    breaks: np.ndarray
    rates: np.ndarray

    def between(self, start: float, stop: float) -> np.ndarray:
        return np.asarray((np.diff(np.clip(self.breaks, start, stop), axis=1) * self.rates).sum(axis=1))

    def rate_on(self, days: np.ndarray) -> np.ndarray:
        step = (self.breaks <= self.clock.time(days)[:, None]).sum(axis=1) - 1
        return np.asarray(self.rates[np.arange(len(days)), step])


@dataclass(frozen=True)
class Course:
    outcome: Outcome
    hazard: Hazard
    onset: np.ndarray
    diagnosed: np.ndarray


def make_hazard(
    clock: Clock,
    base_rate: np.ndarray,
    effects: np.ndarray,
    onsets: np.ndarray,
    entry: np.ndarray,
    shift_day: np.ndarray,
) -> Hazard:
    """`effects` is [before or after the shift, patient, slot], for the conditions that begin on `onsets`."""
    starts = np.sort(np.column_stack([entry, onsets, np.maximum(entry, shift_day)]), axis=1)
    present = (onsets[:, None, :] <= starts[:, :, None]) & (onsets[:, None, :] < NEVER)
    before, after = (np.einsum("nbs,ns->nb", present, effect) for effect in effects)
    log_ratio = np.where(starts >= shift_day[:, None], after + np.log(OUTCOME_SHIFT_HAZARD_RATIO), before)
    breaks = np.column_stack([starts, np.full(len(entry), 2 * NEVER)])
    return Hazard(clock, clock.time(breaks), base_rate[:, None] * np.exp(log_ratio))


def draw_course(rng: np.random.Generator, outcome: Outcome, hazard: Hazard) -> Course:
    count, steps = hazard.rates.shape
    spent = np.column_stack([np.zeros(count), np.cumsum(np.diff(hazard.breaks, axis=1) * hazard.rates, axis=1)])
    budget = np.asarray(rng.exponential(size=count))
    at = (np.arange(count), np.minimum((spent <= budget[:, None]).sum(axis=1), steps) - 1)
    onset = hazard.breaks[at] + (budget - spent[at]) / hazard.rates[at]
    diagnosed = onset + rng.exponential(outcome.lead_days, count)
    return Course(outcome, hazard, hazard.clock.days(onset), np.ceil(hazard.clock.days(diagnosed)))


def _advanced(
    course: Course, ill: np.ndarray, days: np.ndarray, death_rate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Over evenly spaced days: the chance of a diagnosis, and the chance of being ill if there was none."""
    survives = np.exp(-death_rate * (days[1] - days[0]))
    well = 1 - ill
    risk = np.zeros(len(ill))
    for start, stop in pairwise(course.hazard.clock.time(days)):
        begins = well * -np.expm1(-course.hazard.between(start, stop))
        diagnosed = (ill + begins / 2) * -np.expm1((start - stop) / course.outcome.lead_days)
        risk += diagnosed
        well = (well - begins) * survives
        ill = (ill + begins - diagnosed) * survives
    return risk, ill / np.maximum(ill + well, 1e-300)


def chance_of_being_ill(course: Course, day: int) -> np.ndarray:
    """For a patient who is undiagnosed on the day. An onset over six lead times ago has all but surely been found."""
    nobody = np.zeros(len(course.onset))
    return _advanced(course, nobody, np.linspace(day - 6 * course.outcome.lead_days, day, 19), nobody)[1]


def chance_of_diagnosis(course: Course, ill: np.ndarray, days: np.ndarray, death_rate: np.ndarray) -> np.ndarray:
    """By the last of the days and before death, for a patient who is alive and undiagnosed on the first."""
    return _advanced(course, ill, days, death_rate)[0]
