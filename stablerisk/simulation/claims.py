"""The MarketScan tables that simulated patients leave behind."""

from datetime import date

import numpy as np
import pyarrow as pa

from stablerisk.shared.days import day_number
from stablerisk.simulation import hospital, payments, visits
from stablerisk.simulation.courses import NEVER
from stablerisk.simulation.patients import Patients
from stablerisk.simulation.payments import dates
from stablerisk.simulation.populations import FATTY_LIVER, POPULATIONS, Simulation, Stream
from stablerisk.simulation.visits import ICD10_DAY, NONE, OUTPATIENT_CODES
from stablerisk.simulation.world import make_world

PROCEDURES = ("99213", "99214", "93000", "80053")
# LOINC code, unit, reference range, usual value, and the factors on it from fatty liver and from the outcome.
LABS = (
    ("1742-6", "U/L", (7, 40), 21, 2.1, 1.2),
    ("1920-8", "U/L", (10, 40), 22, 1.3, 1.7),
    ("777-3", "10*3/uL", (150, 400), 250, 0.97, 0.7),
)


def _picked(values: pa.Array, places: np.ndarray) -> pa.Array:
    return values.take(pa.array(places, mask=places == NONE))


class _Care:
    """The visits of some patients. Arrays run over visits. The order of the random calls fixes a seed's data."""

    def __init__(self, simulation: Simulation, patients: Patients) -> None:
        self.patients = patients
        self.world = world = make_world(simulation.population, simulation.world, simulation.harsh)
        self.rng = rng = simulation.random(int(patients.id[0]), Stream.VISITS)
        self.bills = simulation.random(int(patients.id[0]), Stream.BILLS)
        self.who, self.when = who, when = visits.draw_visits(rng, simulation, patients)
        stay = visits.draw_stays(rng, simulation, patients, who, when)
        conditions = visits.draw_diagnoses(rng, world, patients, who, when, stay)
        length = 1 + rng.poisson(2, stay.sum())
        self.fills = {
            drug: np.flatnonzero((conditions[:, 0] == world.index(code)) & (rng.random(len(who)) < 0.5))
            for code, drug in POPULATIONS[simulation.population].drugs.items()
        }

        self.codes = np.full(conditions.shape, NONE)
        self.procedure = np.full(len(who), NONE)
        in_clinic = np.s_[~stay, :OUTPATIENT_CODES]
        self.codes[in_clinic] = visits.spell(rng, simulation, world, conditions[in_clinic], when[~stay])
        self.procedure[~stay] = rng.integers(len(PROCEDURES), size=(~stay).sum())
        self.codes[stay] = visits.spell(rng, simulation, world, conditions[stay], when[stay])
        visits.note_job_loss(world, self.codes, when >= patients.job_loss[who], when)

        settings = simulation.random(int(patients.id[0]), Stream.SETTINGS)
        self.sickness = hospital.sickness(patients, who, when)
        self.places = hospital.draw_places(settings, self.sickness)
        self.stays = hospital.with_returns(settings, patients, who, when, stay, length, self.sickness)

    def outpatient(self) -> pa.Table:
        at = np.flatnonzero(~self.stays.is_stay)
        price = np.where(self.places[at] == hospital.EMERGENCY_ROOM, 900, 100)
        return pa.table(
            self._claim(at, "SVCDATE")
            | self._coded(at, OUTPATIENT_CODES)
            | {"PROCTYP": pa.repeat("1", len(at)), "STDPLAC": self.places[at], "NETPAY": self._paid(at, price)}
        )

    def inpatient(self) -> pa.Table:
        at = np.flatnonzero(self.stays.is_stay)
        admitted = self.stays.admitted[at]
        status = pa.array(np.char.mod("%02d", self.stays.status[at]), pa.string())
        return pa.table(
            self._claim(at, "DISDATE")
            | {"ADMDATE": dates(admitted)}
            | self._coded(at, visits.INPATIENT_CODES)
            | {"DSTATUS": status, "TOTNET": self._paid(at, 3000 * (self.when[at] - admitted))}
        )

    def drugs(self) -> pa.Table:
        return pa.concat_tables(
            pa.table(self._claim(at, "SVCDATE") | {"NDCNUM": pa.repeat(drug, len(at)), "NETPAY": self._paid(at, 30)})
            for drug, at in self.fills.items()
        )

    def labs(self) -> pa.Table:
        at = np.flatnonzero(self.rng.random(len(self.who)) < 0.35)
        who = self.who[at]
        is_fatty_liver = self.patients.problems == self.world.index(FATTY_LIVER)
        fatty = self.when[at] >= np.where(is_fatty_liver, self.patients.onsets, NEVER).min(axis=1)[who]
        ill = self.when[at] >= self.patients.courses[0].onset[who]
        tables = []
        for code, unit, (low, high), usual, if_fatty, if_ill in LABS:
            personal = self.rng.lognormal(0, 0.15, len(self.patients.id))[who]
            result = usual * personal * if_fatty**fatty * if_ill**ill * self.rng.lognormal(0, 0.2, len(at))
            constants = {"LOINCCD": code, "RESUNIT": unit, "REFLOW": low, "REFHIGH": high}
            columns = self._claim(at, "SVCDATE") | {"RESULT": result.round()}
            tables.append(pa.table(columns | {name: pa.repeat(value, len(at)) for name, value in constants.items()}))
        return pa.concat_tables(tables)

    def _claim(self, at: np.ndarray, date_column: str) -> dict[str, pa.Array]:
        return {"ENROLID": pa.array(self.patients.id[self.who[at]]), date_column: dates(self.when[at])}

    def _coded(self, at: np.ndarray, positions: int) -> dict[str, pa.Array]:
        spellings = pa.array(visits.spellings(self.world))
        columns = {f"DX{position + 1}": _picked(spellings, self.codes[at, position]) for position in range(positions)}
        columns["DXVER"] = _picked(pa.array(["9", "0"]), (self.when[at] >= ICD10_DAY).astype(int))
        columns["PROC1"] = _picked(pa.array(PROCEDURES), self.procedure[at])
        return columns

    def _paid(self, at: np.ndarray, price: np.ndarray | int) -> np.ndarray:
        return np.asarray(price * self.bills.lognormal(0.25 * self.sickness[at], 0.5)).round(2)


def _demographics(simulation: Simulation, patients: Patients) -> pa.Table:
    last_day = day_number(simulation.last_day)
    columns = {"ENROLID": patients.id, "DOBYR": patients.birth_year, "SEX": 2 - patients.male}
    if patients.death_rate.any():
        unrecorded = patients.death > np.minimum(patients.end, last_day)
        columns["DEATHDT"] = pa.array(patients.end.astype(np.int32), pa.date32(), mask=unrecorded)
    return pa.table(columns).filter(patients.start <= last_day)


def _enrolment(simulation: Simulation, patients: Patients) -> pa.Table:
    tables = []
    for year in simulation.years:
        start = np.maximum(patients.start, day_number(date(year, 1, 1)))
        end = np.minimum(patients.end, day_number(min(date(year, 12, 31), simulation.last_day)))
        tables.append(
            pa.table({"ENROLID": patients.id, "DTSTART": dates(start), "DTEND": dates(end)}).filter(start <= end)
        )
    return pa.concat_tables(tables)


def claims_tables(simulation: Simulation, patients: Patients) -> dict[str, pa.Table]:
    care = _Care(simulation, patients)
    claims = {"inpat": care.inpatient()}
    if not simulation.admissions_only:
        claims |= {"outpat": care.outpatient(), "drug": care.drugs()}
        if POPULATIONS[simulation.population].has_labs:
            claims["lab"] = care.labs()

    rng = simulation.random(int(patients.id[0]), Stream.PAYMENTS)
    claims = {name: payments.with_paid_dates(rng, simulation, table) for name, table in claims.items()}
    if simulation.reversed_share and "outpat" in claims:
        claims["outpat"] = payments.with_reversals(rng, simulation, claims["outpat"])

    tables = {"demo": _demographics(simulation, patients)}
    if simulation.enrolment:
        tables["enroll"] = _enrolment(simulation, patients)
    return tables | {name: payments.extracted(simulation, table) for name, table in claims.items()}
