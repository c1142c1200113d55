"""Simulated patients: who they are, when they are enrolled, what they develop, and their true risk.

Times are days since 1970. Members come and go at steady rates, so without a planted shift the population is stationary.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from stablerisk.shared.days import day_number
from stablerisk.simulation.populations import POPULATIONS, Outcome, Simulation
from stablerisk.simulation.world import CASE_MIXES, World, make_world

CHUNK = 50_000
YEAR = 365.25
RECURRING_PROBLEMS = 6
# Under a population shift, this share of the first three case mixes leaves on the date, and fewer of them join.
LEAVING_SHARE = 0.75
OUTCOME_SHIFT_HAZARD_RATIO = 1.5
NEVER = 1e9


@dataclass(frozen=True)
class Course:
    """One outcome's course in each patient. The hazard of onset is `rates` a day from each of `breaks` to the next."""

    outcome: Outcome
    breaks: np.ndarray
    rates: np.ndarray
    onset: np.ndarray
    diagnosed: np.ndarray

    def hazard_between(self, start: float, stop: float) -> np.ndarray:
        return np.asarray((np.diff(np.clip(self.breaks, start, stop), axis=1) * self.rates).sum(axis=1))


@dataclass(frozen=True)
class Patients:
    id: np.ndarray
    male: np.ndarray
    birth_year: np.ndarray
    case_mix: np.ndarray
    start: np.ndarray
    end: np.ndarray
    death: np.ndarray
    death_rate: np.ndarray
    # [patient, slot]: the conditions that a patient has or will have, and the day on which each begins, in that order.
    problems: np.ndarray
    onsets: np.ndarray
    courses: tuple[Course, ...]


def draw_conditions(rng: np.random.Generator, world: World, case_mix: np.ndarray) -> np.ndarray:
    stacked = (np.cumsum(world.popularity, axis=1) + np.arange(CASE_MIXES)[:, None]).ravel()
    return np.searchsorted(stacked, case_mix + rng.uniform(1e-9, 1 - 1e-9, case_mix.shape)) % len(world.icd9)


def _month_start(days: np.ndarray, months_on: int = 0) -> np.ndarray:
    months = days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]")
    return (months + months_on).astype("datetime64[D]").astype(np.int64)


def _course(
    rng: np.random.Generator,
    outcome: Outcome,
    effects: np.ndarray,
    base: np.ndarray,
    onsets: np.ndarray,
    entry: np.ndarray,
    shift_day: float,
) -> Course:
    """`effects` is [before or after the shift, patient, slot]."""
    starts = np.sort(np.column_stack([entry, onsets, np.maximum(entry, shift_day)]), axis=1)
    present = (onsets[:, None, :] <= starts[:, :, None]) & (onsets[:, None, :] < NEVER)
    before, after = (np.einsum("nbs,ns->nb", present, effect) for effect in effects)
    log_ratio = base[:, None] + np.where(starts >= shift_day, after + np.log(OUTCOME_SHIFT_HAZARD_RATIO), before)
    rates = outcome.yearly_rate / YEAR * np.exp(log_ratio)
    breaks = np.column_stack([starts, np.full(len(entry), 2 * NEVER)])
    spent = np.column_stack([np.zeros(len(entry)), np.cumsum(np.diff(breaks, axis=1) * rates, axis=1)])
    budget = rng.exponential(size=len(entry))
    at = np.arange(len(entry)), np.minimum((spent <= budget[:, None]).sum(axis=1), rates.shape[1]) - 1
    onset = breaks[at] + (budget - spent[at]) / rates[at]
    return Course(outcome, breaks, rates, onset, np.ceil(onset + rng.exponential(outcome.lead_days, len(entry))))


def _chunk(simulation: Simulation, first: int, count: int) -> Patients:
    population, world = POPULATIONS[simulation.population], make_world(simulation.population, simulation.world)
    rng = np.random.default_rng([simulation.seed, simulation.world, first, 2])
    opens, closes = day_number(date(population.years[0], 1, 1)), day_number(date(population.years[-1], 12, 31))
    shift_day, stay = day_number(simulation.shift_date), (simulation.stay_years or population.stay_years) * YEAR

    already_in = rng.random(count) < stay / (stay + closes - opens)
    entry = _month_start(np.where(already_in, opens - rng.exponential(stay, count), rng.uniform(opens, closes, count)))
    start = np.maximum(entry, opens)
    end = np.minimum(_month_start(start + rng.exponential(stay, count), 1) - 1, closes)
    case_mix = rng.integers(CASE_MIXES, size=count)
    leaves = (case_mix < CASE_MIXES // 2) & (rng.random(count) < LEAVING_SHARE) & ("population" in simulation.shifts)
    end = np.where(leaves & (start < shift_day), np.minimum(end, shift_day - 1), end)
    case_mix = np.where(leaves & (start >= shift_day), case_mix + CASE_MIXES // 2, case_mix)

    male = rng.random(count) < 0.5 + 0.02 * case_mix
    youngest, oldest = population.ages
    age = youngest + (oldest - youngest) * rng.beta(2 + 0.3 * case_mix, 2)
    birth_year = np.floor(1970 + start / YEAR - age).astype(int)
    death_rate = population.yearly_death_rate / YEAR * np.exp(0.06 * (age - 50))
    death = np.ceil(start + rng.exponential(size=count) / np.maximum(death_rate, 1e-15))

    named = np.broadcast_to(np.arange(len(population.conditions)), (count, len(population.conditions)))
    recurring = np.sort(draw_conditions(rng, world, case_mix[:, None].repeat(RECURRING_PROBLEMS, axis=1)), axis=1)
    problems = np.column_stack([named, recurring])
    has_named = rng.random(named.shape) < world.named_prevalence[case_mix]
    has = np.column_stack([has_named, np.diff(recurring, axis=1, prepend=-1) > 0])
    later = (rng.random(problems.shape) < 0.3) & (np.pad(world.named_prevalence[0], (0, RECURRING_PROBLEMS)) < 0.99)
    onsets = np.where(has, entry[:, None] + later * rng.exponential(stay, problems.shape), NEVER)
    order = np.argsort(onsets, axis=1, kind="stable")
    problems, onsets = np.take_along_axis(problems, order, 1), np.take_along_axis(onsets, order, 1)

    courses = []
    for outcome in population.outcomes:
        base = 0.03 * (age - 52) + 0.2 * male + rng.normal(0, 0.3, count)
        effects = world.effects[outcome.name][:, male.astype(int)[:, None], problems]
        changes = shift_day if "outcome" in simulation.shifts else 1.5 * NEVER
        courses.append(_course(rng, outcome, effects, base, onsets, entry, changes))
    ids = 100_000_001 + first + np.arange(count)
    end = np.minimum(end, death).astype(np.int64)
    return Patients(ids, male, birth_year, case_mix, start, end, death, death_rate, problems, onsets, tuple(courses))


def chunks(simulation: Simulation) -> Iterator[Patients]:
    for first in range(0, simulation.patients, CHUNK):
        yield _chunk(simulation, first, min(CHUNK, simulation.patients - first))


def true_risk(simulation: Simulation, outcome: str, on: date, horizon_days: int, steps: int = 60) -> pd.Series:
    """By subject id: the chance of a diagnosis within the horizon and before death, whether or not it would be seen.

    It is conditional on the patient's hidden state, for those who are alive and undiagnosed on the date.
    """
    day, width, parts = day_number(on), horizon_days / steps, []
    for patients in chunks(simulation):
        course = next(course for course in patients.courses if course.outcome.name == outcome)
        ill = (course.onset <= day).astype(float)
        well, risk = 1 - ill, np.zeros(len(ill))
        survives, found = np.exp(-patients.death_rate * width), -np.expm1(-width / course.outcome.lead_days)
        for step in range(steps):
            begins = well * -np.expm1(-course.hazard_between(day + step * width, day + (step + 1) * width))
            diagnosed = (ill + begins / 2) * found
            risk += diagnosed
            well, ill = (well - begins) * survives, (ill + begins - diagnosed) * survives
        at_risk = (course.diagnosed > day) & (patients.death > day)
        parts.append(pd.Series(risk[at_risk], index=patients.id[at_risk].astype(str)))
    return pd.concat(parts)
