"""Simulated patients: who they are, when they are enrolled, what they develop, and their true risk.

Times are days since 1970. Members come and go at steady rates, so without a planted shift the population is stationary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from stablerisk.shared.days import day_number
from stablerisk.simulation.courses import (
    NEVER,
    YEAR,
    Clock,
    Course,
    chance_of_being_ill,
    chance_of_diagnosis,
    draw_course,
    make_hazard,
)
from stablerisk.simulation.populations import POPULATIONS, Simulation, Stream
from stablerisk.simulation.world import CASE_MIXES, NEW_CASE_MIX, World, make_world

CHUNK = 50_000
RECURRING_PROBLEMS = 6
# Under a population shift, this share of the first three case mixes leaves on the date, and fewer of them join.
LEAVING_SHARE = 0.75
# Under a harsh one, this share of all patients are of a new case mix, and join on the date.
NEWCOMER_SHARE = 1 / 3
YEARS_TO_JOB_LOSS = 4
# With the usual turnover on top, 60% leave within a year.
YEARS_ENROLLED_WITHOUT_JOB = 1.3


@dataclass(frozen=True)
class Membership:
    # The day of joining, which may be before the files begin.
    entry: np.ndarray
    start: np.ndarray
    end: np.ndarray
    case_mix: np.ndarray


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
    job_loss: np.ndarray
    # [patient, slot]: the conditions that a patient has or will have, and the day on which each begins, in that order.
    problems: np.ndarray
    onsets: np.ndarray
    courses: tuple[Course, ...]


def draw_conditions(rng: np.random.Generator, world: World, case_mix: np.ndarray) -> np.ndarray:
    stacked = (np.cumsum(world.popularity, axis=1) + np.arange(len(world.popularity))[:, None]).ravel()
    return np.searchsorted(stacked, case_mix + rng.uniform(1e-9, 1 - 1e-9, case_mix.shape)) % len(world.icd9)


def _month_start(days: np.ndarray, months_on: int = 0) -> np.ndarray:
    months = days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]")
    return (months + months_on).astype("datetime64[D]").astype(np.int64)


def _month_end(days: np.ndarray) -> np.ndarray:
    return _month_start(days, 1) - 1


def _shift_days(simulation: Simulation, first: int, count: int) -> np.ndarray:
    """The day on which the shift reaches each patient."""
    delay = simulation.random(first, Stream.SHIFT_DAYS).uniform(0, simulation.shift_days, count)
    return day_number(simulation.shift_date) + delay.astype(np.int64)


def _membership(rng: np.random.Generator, simulation: Simulation, shift_day: np.ndarray, stay: float) -> Membership:
    count = len(shift_day)
    opens = day_number(date(simulation.years[0], 1, 1))
    closes = day_number(date(simulation.years[-1], 12, 31))
    already_in = rng.random(count) < stay / (stay + closes - opens)
    entry = _month_start(np.where(already_in, opens - rng.exponential(stay, count), rng.uniform(opens, closes, count)))
    start = np.maximum(entry, opens)
    end = np.minimum(_month_end(start + rng.exponential(stay, count)), closes)
    if not simulation.turnover:
        entry = start = np.full(count, opens)
        end = np.full(count, closes)

    case_mix = rng.integers(CASE_MIXES, size=count)
    leaves = (case_mix < CASE_MIXES // 2) & (rng.random(count) < LEAVING_SHARE) & ("population" in simulation.shifts)
    end = np.where(leaves & (start < shift_day), np.minimum(end, shift_day - 1), end)
    case_mix = np.where(leaves & (start >= shift_day), case_mix + CASE_MIXES // 2, case_mix)
    return Membership(entry, start, end, case_mix)


def _with_newcomers(
    rng: np.random.Generator, simulation: Simulation, members: Membership, shift_day: np.ndarray, stay: float
) -> Membership:
    closes = day_number(date(simulation.years[-1], 12, 31))
    is_new = (rng.random(len(shift_day)) < NEWCOMER_SHARE) & (shift_day <= closes)
    start = np.maximum(shift_day, day_number(date(simulation.years[0], 1, 1)))
    end = np.minimum(_month_end(start + rng.exponential(stay, len(start))), closes) if simulation.turnover else closes
    return Membership(
        entry=np.where(is_new, start, members.entry),
        start=np.where(is_new, start, members.start),
        end=np.where(is_new, end, members.end),
        case_mix=np.where(is_new, NEW_CASE_MIX, members.case_mix),
    )


def _problems(
    rng: np.random.Generator, world: World, members: Membership, stay: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's conditions and their onsets, in order of onset."""
    prevalence = world.named_prevalence[members.case_mix]
    named = np.broadcast_to(np.arange(prevalence.shape[1]), prevalence.shape)
    recurring = np.sort(draw_conditions(rng, world, members.case_mix[:, None].repeat(RECURRING_PROBLEMS, 1)), axis=1)
    problems = np.column_stack([named, recurring])
    has = np.column_stack([rng.random(named.shape) < prevalence, np.diff(recurring, axis=1, prepend=-1) > 0])
    later = (rng.random(problems.shape) < 0.3) & (np.pad(world.named_prevalence[0], (0, RECURRING_PROBLEMS)) < 0.99)
    onsets = np.where(has, members.entry[:, None] + later * rng.exponential(stay, problems.shape), NEVER)
    order = np.argsort(onsets, axis=1, kind="stable")
    return np.take_along_axis(problems, order, 1), np.take_along_axis(onsets, order, 1)


def _death_rate(simulation: Simulation, age: np.ndarray, chronic_conditions: np.ndarray) -> np.ndarray:
    by_age = np.exp(0.06 * (age - 50))
    if simulation.death_rate is None:
        return POPULATIONS[simulation.population].yearly_death_rate / YEAR * by_age
    relative = by_age * np.exp(0.5 * chronic_conditions)
    return np.asarray(simulation.death_rate / YEAR * relative / relative.mean())


def _chunk(simulation: Simulation, first: int, count: int) -> Patients:
    population = POPULATIONS[simulation.population]
    world = make_world(simulation.population, simulation.world, simulation.harsh)
    rng = simulation.random(first, Stream.PATIENTS)
    stay = (simulation.stay_years or population.stay_years) * YEAR
    shift_day = _shift_days(simulation, first, count)
    members = _membership(rng, simulation, shift_day, stay)
    if simulation.harsh and "population" in simulation.shifts:
        members = _with_newcomers(simulation.random(first, Stream.NEWCOMERS), simulation, members, shift_day, stay)

    male = rng.random(count) < 0.5 + 0.02 * members.case_mix
    youngest, oldest = population.ages
    age = youngest + (oldest - youngest) * rng.beta(2 + 0.3 * members.case_mix, 2)
    lifetime = rng.exponential(size=count)
    problems, onsets = _problems(rng, world, members, stay)
    death_rate = _death_rate(simulation, age, ((problems < world.named) & (onsets < NEVER)).sum(axis=1))
    death = np.ceil(members.start + lifetime / np.maximum(death_rate, 1e-15))

    hazards_change = np.where("outcome" in simulation.shifts, shift_day, 1.5 * NEVER)
    clock = Clock(simulation.seasons, day_number(simulation.shift_date) if simulation.surge else None)
    courses = []
    for outcome in population.outcomes:
        rate = outcome.yearly_rate / YEAR * np.exp(0.03 * (age - 52) + 0.2 * male + rng.normal(0, 0.3, count))
        effects = world.effects[outcome.name][:, male.astype(int)[:, None], problems]
        hazard = make_hazard(clock, rate, effects, onsets, members.entry, hazards_change)
        courses.append(draw_course(rng, outcome, hazard))
    return Patients(
        id=100_000_001 + first + np.arange(count),
        male=male,
        birth_year=np.floor(1970 + members.start / YEAR - age).astype(int),
        case_mix=members.case_mix,
        start=members.start,
        end=np.minimum(members.end, death).astype(np.int64),
        death=death,
        death_rate=death_rate,
        job_loss=np.full(count, NEVER),
        problems=problems,
        onsets=onsets,
        courses=tuple(courses),
    )


def _losing_jobs(rng: np.random.Generator, patients: Patients) -> Patients:
    """A job is lost by chance alone, so it says nothing about a member's health."""
    count = len(patients.id)
    lost = np.floor(patients.start + rng.exponential(YEARS_TO_JOB_LOSS * YEAR, count))
    leaves = _month_end(lost + rng.exponential(YEARS_ENROLLED_WITHOUT_JOB * YEAR, count))
    return replace(patients, job_loss=lost, end=np.minimum(patients.end, leaves))


def _joining_ill(rng: np.random.Generator, simulation: Simulation, patients: Patients) -> Patients:
    long_ago = day_number(date(simulation.years[0] - 1, 1, 1))
    courses = []
    for course in patients.courses:
        before_joining = np.where(rng.random(len(patients.id)) < simulation.already_ill, long_ago, np.inf)
        onset = np.minimum(course.onset, before_joining)
        courses.append(replace(course, onset=onset, diagnosed=np.minimum(course.diagnosed, before_joining)))
    return replace(patients, courses=tuple(courses))


def chunks(simulation: Simulation) -> Iterator[Patients]:
    for first in range(0, simulation.patients, CHUNK):
        patients = _chunk(simulation, first, min(CHUNK, simulation.patients - first))
        if simulation.leaving_by_record:
            patients = _losing_jobs(simulation.random(first, Stream.JOBS), patients)
        yield _joining_ill(simulation.random(first, Stream.JOINING_ILL), simulation, patients)


def true_risk(
    simulation: Simulation, outcome: str, on: date, horizon_days: int, steps: int = 60, knows_onset: bool = True
) -> pd.Series:
    """By subject id: the chance of a diagnosis within the horizon and before death, whether or not it would be seen.

    It is conditional on the patient's hidden state, for those who are alive and undiagnosed on the date. Without
    `knows_onset`, that state leaves out whether the disease has begun, so a group's mean varies far less by chance.
    """
    day = day_number(on)
    risks = []
    for patients in chunks(simulation):
        course = next(course for course in patients.courses if course.outcome.name == outcome)
        ill = (course.onset <= day).astype(float) if knows_onset else chance_of_being_ill(course, day)
        risk = chance_of_diagnosis(course, ill, np.linspace(day, day + horizon_days, steps + 1), patients.death_rate)
        at_risk = (course.diagnosed > day) & (patients.death > day)
        risks.append(pd.Series(risk[at_risk], index=patients.id[at_risk].astype(str)))
    return pd.concat(risks)
