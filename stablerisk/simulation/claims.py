"""The MarketScan tables that simulated patients leave behind."""

from datetime import date

import numpy as np
import pyarrow as pa

from stablerisk.shared.days import day_number
from stablerisk.simulation.patients import NEVER, YEAR, Patients, draw_conditions
from stablerisk.simulation.populations import FATTY_LIVER, POPULATIONS, Simulation
from stablerisk.simulation.world import World, make_world

ICD10_DAY = day_number(date(2015, 10, 1))
OUTPATIENT_CODES, INPATIENT_CODES = 4, 8
NONE = -1
# LOINC code, unit, reference range, usual value, and the factors on it from fatty liver and from the outcome.
LABS = (
    ("1742-6", "U/L", (7, 40), 21, 2.1, 1.2),
    ("1920-8", "U/L", (10, 40), 22, 1.3, 1.7),
    ("777-3", "10*3/uL", (150, 400), 250, 0.97, 0.7),
)


def _dates(days: np.ndarray) -> pa.Array:
    return pa.array(days.astype(np.int32), pa.date32())


def _visits(rng: np.random.Generator, patients: Patients, a_year: float) -> tuple[np.ndarray, np.ndarray]:
    """Who is seen and when: routine visits, and one on the day of each diagnosis."""
    days = patients.end - patients.start + 1
    burden = (patients.onsets < NEVER).sum(axis=1)
    rate = a_year / YEAR * rng.gamma(6, 1 / 6, len(days)) * (0.5 + burden / 17)
    who = [np.repeat(np.arange(len(days)), rng.poisson(rate * days))]
    when = [patients.start[who[0]] + rng.integers(days[who[0]])]
    for course in patients.courses:
        who.append(np.flatnonzero((course.diagnosed >= patients.start) & (course.diagnosed <= patients.end)))
        when.append(course.diagnosed[who[-1]].astype(np.int64))
    keys = np.unique(np.concatenate(who) * 100_000 + np.concatenate(when))
    return keys // 100_000, keys % 100_000


def _conditions(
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


def _diagnosis_columns(
    rng: np.random.Generator, simulation: Simulation, world: World, conditions: np.ndarray, when: np.ndarray
) -> dict[str, pa.Array]:
    icd10 = (when >= ICD10_DAY)[:, None]
    shifted = (when >= day_number(simulation.shift_date))[:, None] & ("coding" in simulation.shifts)
    moved = shifted & (rng.random(conditions.shape) < world.moved_share[conditions])
    spellings = pa.array(np.concatenate([world.icd9, world.icd10, world.moved_icd10]))
    spelled = conditions + len(world.icd9) * (icd10.astype(int) + (icd10 & moved))
    columns = {
        f"DX{position + 1}": spellings.take(pa.array(spelled[:, position], mask=conditions[:, position] == NONE))
        for position in range(conditions.shape[1])
    }
    return {**columns, "DXVER": pa.array(["9", "0"]).take(pa.array(icd10[:, 0].astype(int)))}


def _labs(rng: np.random.Generator, world: World, patients: Patients, who: np.ndarray, when: np.ndarray) -> pa.Table:
    fatty_from = np.where(patients.problems == world.index(FATTY_LIVER), patients.onsets, NEVER).min(axis=1)
    fatty, ill = when >= fatty_from[who], when >= patients.courses[0].onset[who]
    tables = []
    for code, unit, (low, high), usual, if_fatty, if_ill in LABS:
        personal = rng.lognormal(0, 0.15, len(patients.id))[who]
        value = usual * personal * if_fatty**fatty * if_ill**ill * rng.lognormal(0, 0.2, len(who))
        constants = {"LOINCCD": code, "RESUNIT": unit, "REFLOW": low, "REFHIGH": high}
        columns = {"ENROLID": patients.id[who], "SVCDATE": _dates(when), "RESULT": value.round()}
        tables.append(pa.table(columns | {name: pa.repeat(value, len(who)) for name, value in constants.items()}))
    return pa.concat_tables(tables)


def _enrolment(patients: Patients, years: range) -> pa.Table:
    tables = []
    for year in years:
        start = np.maximum(patients.start, day_number(date(year, 1, 1)))
        end = np.minimum(patients.end, day_number(date(year, 12, 31)))
        held = start <= end
        tables.append(
            pa.table({"ENROLID": patients.id[held], "DTSTART": _dates(start[held]), "DTEND": _dates(end[held])})
        )
    return pa.concat_tables(tables)


def claims_tables(simulation: Simulation, patients: Patients) -> dict[str, pa.Table]:
    population, world = POPULATIONS[simulation.population], make_world(simulation.population, simulation.world)
    rng = np.random.default_rng([simulation.seed, simulation.world, int(patients.id[0]), 3])
    who, when = _visits(rng, patients, population.visits_a_year)
    diagnosed_today = np.any([when == course.diagnosed[who] for course in patients.courses], axis=0)
    stay = rng.random(len(who)) < np.where(diagnosed_today, 0.4, 0.015)
    conditions = _conditions(rng, world, patients, who, when, stay)
    ids, seen, length = patients.id[who], ~stay, 1 + rng.poisson(2, stay.sum())

    demographics = {"ENROLID": patients.id, "DOBYR": patients.birth_year, "SEX": 2 - patients.male}
    if population.yearly_death_rate:
        demographics["DEATHDT"] = pa.array(
            patients.end.astype(np.int32), pa.date32(), mask=patients.death > patients.end
        )
    fills = [
        (np.flatnonzero((conditions[:, 0] == world.index(code)) & (rng.random(len(who)) < 0.5)), drug)
        for code, drug in population.drugs.items()
    ]
    tables = {
        "demo": pa.table(demographics),
        "enroll": _enrolment(patients, population.years),
        "outpat": pa.table(
            {"ENROLID": ids[seen], "SVCDATE": _dates(when[seen])}
            | _diagnosis_columns(rng, simulation, world, conditions[seen, :OUTPATIENT_CODES], when[seen])
            | {"PROC1": pa.array(["99213", "99214", "93000", "80053"]).take(rng.integers(4, size=seen.sum()))}
            | {"PROCTYP": pa.repeat("1", seen.sum())}
        ),
        "inpat": pa.table(
            {"ENROLID": ids[stay], "DISDATE": _dates(when[stay]), "ADMDATE": _dates(when[stay] - length)}
            | _diagnosis_columns(rng, simulation, world, conditions[stay], when[stay])
        ),
        "drug": pa.concat_tables(
            pa.table({"ENROLID": ids[at], "SVCDATE": _dates(when[at]), "NDCNUM": pa.repeat(drug, len(at))})
            for at, drug in fills
        ),
    }
    if population.has_labs:
        tested = rng.random(len(who)) < 0.35
        tables["lab"] = _labs(rng, world, patients, who[tested], when[tested])
    return tables
