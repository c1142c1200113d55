"""When simulated patients are seen, and which diagnoses are written down."""

import numpy as np

from stablerisk.shared.days import day_number
from stablerisk.simulation.courses import NEVER, YEAR
from stablerisk.simulation.patients import Patients, draw_conditions
from stablerisk.simulation.populations import ICD10_DATE, JOB_LOSS, POPULATIONS, Simulation
from stablerisk.simulation.world import World

ICD10_DAY = day_number(ICD10_DATE)
OUTPATIENT_CODES = 4
INPATIENT_CODES = 8
NONE = -1


def dies_in_hospital(simulation: Simulation, patients: Patients) -> np.ndarray:
    # Half of the deaths. An id says nothing about its patient.
    return np.asarray((patients.death == patients.end) & (patients.id % 2 == 0) & bool(simulation.death_rate))


def draw_visits(rng: np.random.Generator, simulation: Simulation, patients: Patients) -> tuple[np.ndarray, np.ndarray]:
    """Who is seen and when, in order: routine visits, and one on the day of each diagnosis or death in hospital."""
    days = patients.end - patients.start + 1
    burden = (patients.onsets < NEVER).sum(axis=1)
    usual_rate = POPULATIONS[simulation.population].visits_a_year / YEAR
    rate = usual_rate * rng.gamma(6, 1 / 6, len(days)) * (0.5 + burden / 17)
    who = [np.repeat(np.arange(len(days)), rng.poisson(rate * days))]
    when = [patients.start[who[0]] + rng.integers(days[who[0]])]
    for course in patients.courses:
        who.append(np.flatnonzero((course.diagnosed >= patients.start) & (course.diagnosed <= patients.end)))
        when.append(course.diagnosed[who[-1]].astype(np.int64))
    who.append(np.flatnonzero(dies_in_hospital(simulation, patients)))
    when.append(patients.end[who[-1]])
    keys = np.unique(np.concatenate(who) * 100_000 + np.concatenate(when))
    return keys // 100_000, keys % 100_000


def draw_stays(
    rng: np.random.Generator, simulation: Simulation, patients: Patients, who: np.ndarray, when: np.ndarray
) -> np.ndarray:
    """Which visits are the last day of a hospital stay."""
    diagnosed_today = np.any([when == course.diagnosed[who] for course in patients.courses], axis=0)
    stay = rng.random(len(who)) < np.where(diagnosed_today, 1.0 if simulation.admissions_only else 0.4, 0.015)
    return np.asarray(stay | (dies_in_hospital(simulation, patients)[who] & (when == patients.end[who])))


def draw_diagnoses(
    rng: np.random.Generator, world: World, patients: Patients, who: np.ndarray, when: np.ndarray, stay: np.ndarray
) -> np.ndarray:
    """[visit, position]: the condition in each diagnosis column, or NONE."""
    count = np.where(stay, 3 + rng.poisson(2.5, len(who)), np.minimum(1 + rng.poisson(1.6, len(who)), OUTPATIENT_CODES))
    visit, position = np.nonzero(np.arange(INPATIENT_CODES) < count[:, None])
    active = (patients.onsets[who] <= when[:, None]).sum(axis=1)[visit]
    own = patients.problems[who[visit], (rng.random(len(visit)) * active).astype(int)]
    passing = draw_conditions(rng, world, patients.case_mix[who[visit]])
    out_of_season = rng.random(len(visit)) < 0.25 * (1 - np.cos(2 * np.pi * when[visit] / YEAR))
    uses_own = (rng.random(len(visit)) < 0.65) | (world.seasonal[passing] & out_of_season)
    conditions = np.full((len(who), INPATIENT_CODES), NONE)
    conditions[visit, position] = np.where(uses_own & (active > 0), own, passing)
    for course in patients.courses:
        signs = np.array([world.index(code) for code in course.outcome.signs])
        shows = (when >= course.onset[who]) & (when < course.diagnosed[who]) & (rng.random(len(who)) < 0.3)
        conditions[shows, 1] = rng.choice(signs, shows.sum())
        conditions[(when > course.diagnosed[who]) & (rng.random(len(who)) < 0.4), 0] = world.index(course.outcome.code)
    for column, course in enumerate(patients.courses):
        conditions[when == course.diagnosed[who], column] = world.index(course.outcome.code)
    for column in range(1, INPATIENT_CODES):
        conditions[(conditions[:, :column] == conditions[:, [column]]).any(axis=1), column] = NONE
    return np.take_along_axis(conditions, np.argsort(conditions == NONE, axis=1, kind="stable"), 1)


def spellings(world: World) -> np.ndarray:
    """Every code that may be written: each condition in ICD-9, in ICD-10 and after a coding shift, then job loss."""
    return np.concatenate([world.icd9, world.icd10, world.moved_icd10, JOB_LOSS])


def spell(
    rng: np.random.Generator, simulation: Simulation, world: World, conditions: np.ndarray, when: np.ndarray
) -> np.ndarray:
    """[visit, position]: the place in `spellings` of each code, or NONE."""
    icd10 = (when >= ICD10_DAY)[:, None]
    days_in = when - day_number(simulation.shift_date) + 1
    adopted = np.clip(days_in / max(simulation.shift_days, 1), 0, 1) * ("coding" in simulation.shifts)
    moved = rng.random(conditions.shape) < adopted[:, None] * world.moved_share[conditions]
    return np.where(conditions == NONE, NONE, conditions + len(world.icd9) * (icd10.astype(int) + (icd10 & moved)))


def note_job_loss(world: World, spelled: np.ndarray, jobless: np.ndarray, when: np.ndarray) -> None:
    """Write the code on each visit of the jobless that has room for it."""
    visits = np.flatnonzero(jobless & (spelled[:, OUTPATIENT_CODES - 1] == NONE))
    free = (spelled[visits] == NONE).argmax(axis=1)
    spelled[visits, free] = 3 * len(world.icd9) + (when[visits] >= ICD10_DAY)
