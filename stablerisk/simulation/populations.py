"""The two simulated populations. Every number here is invented; none is a clinical estimate."""

from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, ValidationInfo, field_validator

from stablerisk.shared.study.section import Section

ICD10_DATE = date(2015, 10, 1)


class Stream(IntEnum):
    """Each has random numbers of its own, so that a switch moves nothing but what it is about."""

    PATIENTS = 2
    VISITS = 3
    JOBS = 4
    JOINING_ILL = 5
    SETTINGS = 6
    BILLS = 7
    PAYMENTS = 8
    SHIFT_DAYS = 9
    NEWCOMERS = 10


class Simulation(Section):
    patients: int = Field(50_000, ge=1, le=50_000_000)
    population: Literal["cardiac", "liver"] = "cardiac"
    shifts: tuple[Literal["population", "coding", "outcome"], ...] = ()
    shift_date: date = ICD10_DATE
    # The shifts come in evenly over so many months from their date.
    shift_months: int = Field(0, ge=0, le=240)
    harsh: bool = False
    seed: NonNegativeInt = 0
    # The world fixes the code tables and the effects; the seed fixes the patients drawn from it.
    world: NonNegativeInt = 0
    stay_years: float | None = Field(None, gt=0, le=100)
    format: Literal["csv", "parquet"] = "csv"

    # What happens to the patients.
    seasons: bool = False
    # Diagnoses rise by half on the shift's date. An `outcome` shift raises the unseen onsets, and so shows slowly.
    surge: bool = False
    leaving_by_record: bool = False
    already_ill: float = Field(0, ge=0, lt=1)
    turnover: bool = True
    death_rate: float | None = Field(None, ge=0, le=1)

    # What the files show of it.
    extract_date: date | None = None
    payment_lag_days: float = Field(0, ge=0, le=1000)
    paid_dates: bool = True
    reversed_share: float = Field(0, ge=0, le=1)
    enrolment: bool = True
    admissions_only: bool = False

    @property
    def years(self) -> range:
        return POPULATIONS[self.population].years

    @property
    def last_day(self) -> date:
        return self.extract_date or date(self.years[-1], 12, 31)

    @property
    def shift_days(self) -> float:
        return self.shift_months * 365.25 / 12

    def random(self, chunk: int, stream: Stream) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.world, chunk, stream])

    @field_validator("shift_date")
    @classmethod
    def _after_icd10(cls, day: date, earlier: ValidationInfo) -> date:
        if "coding" in earlier.data.get("shifts", ()) and day < ICD10_DATE:
            raise ValueError(f"a coding shift moves ICD-10 codes, so its date is {ICD10_DATE} or later")
        return day

    @field_validator("extract_date")
    @classmethod
    def _within_the_years(cls, day: date | None, earlier: ValidationInfo) -> date | None:
        years = POPULATIONS[earlier.data.get("population", "cardiac")].years
        if day and day.year not in years:
            raise ValueError(f"this population has the years {years[0]} to {years[-1]}")
        return day


@dataclass(frozen=True)
class Outcome:
    """A disease begins unseen, shows its signs, and is diagnosed `lead_days` later on average."""

    name: str
    code: str
    yearly_rate: float
    lead_days: float
    signs: tuple[str, ...]
    log_hazard_ratios: dict[str, float]
    male_only: dict[str, float] = field(default_factory=dict)
    female_only: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Population:
    years: range
    ages: tuple[int, int]
    stay_years: float
    visits_a_year: float
    yearly_death_rate: float
    # ICD-9 code -> the share of patients who ever have the condition.
    conditions: dict[str, float]
    # ICD-9 code -> the invented drug code that treats it.
    drugs: dict[str, str]
    outcomes: tuple[Outcome, ...]
    has_labs: bool = False


FATTY_LIVER = "5718"
# Unemployment, in ICD-9 and ICD-10. It changes no risk, only how soon a member leaves.
JOB_LOSS = ("V620", "Z560")
_COMMON = {"4011": 0.5, "2724": 0.5, "25000": 0.25, "27800": 0.15, "496": 0.08, "5853": 0.06, "3051": 0.1}
_DRUGS = {"4011": "99999000101", "2724": "99999000201", "25000": "99999000301"}

POPULATIONS = {
    "cardiac": Population(
        years=range(2012, 2018),
        ages=(42, 63),
        stay_years=6.5,
        visits_a_year=9,
        yearly_death_rate=0.0,
        conditions={"41401": 1.0, **_COMMON, "42731": 0.1, "4254": 0.04, "4241": 0.07, "43310": 0.08, "4439": 0.06},
        drugs=_DRUGS,
        outcomes=(
            Outcome(
                "heart_failure",
                "4280",
                0.016,
                240,
                ("78605", "7823", "4293"),
                {"4011": 0.3, "25000": 0.5, "27800": 0.4, "496": 0.5, "5853": 0.7, "42731": 0.8, "4254": 1.2}
                | {"4241": 0.6, "2724": -0.2},
            ),
            Outcome(
                "stroke",
                "43491",
                0.018,
                120,
                ("4359", "7804"),
                {"4011": 0.4, "25000": 0.3, "3051": 0.4, "42731": 0.7, "43310": 0.9, "4439": 0.4, "2724": -0.2},
            ),
        ),
    ),
    "liver": Population(
        years=range(2000, 2018),
        ages=(20, 70),
        stay_years=25,
        visits_a_year=2.5,
        yearly_death_rate=0.008,
        conditions={FATTY_LIVER: 0.5, **_COMMON, "5715": 0.05, "7140": 0.1, "5920": 0.12, "2749": 0.1}
        | {"07054": 0.02, "07032": 0.01, "30390": 0.03, "57140": 0.01},
        drugs=_DRUGS,
        outcomes=(
            Outcome(
                "hcc",
                "1550",
                0.0005,
                500,
                ("78959", "78321", "7824"),
                {FATTY_LIVER: 0.7, "25000": 1.0, "27800": 0.8, "5715": 1.8, "2724": -0.7, "07054": 2.0, "30390": 1.0},
                male_only={"2749": 1.3},
                female_only={"7140": 1.3, "5920": -1.0},
            ),
        ),
        has_labs=True,
    ),
}
