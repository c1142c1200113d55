"""The `source` part of a study: where the raw files are and how to read them."""

from datetime import date
from typing import Literal, Self

from pydantic import Field, model_validator

from stablerisk.shared.study.section import Section
from stablerisk.shared.study.settings import Kind

Format = Literal["marketscan", "synpuf", "omop", "meds", "mimic4", "table"]
# A source folder that holds this file is labelled simulated in every result.
SIMULATED_MARKER = "SIMULATED.json"


class TableFile(Section):
    file: str
    subject: str


class SubjectsTable(TableFile):
    sex: str | None = None
    male: tuple[str, ...] = ("m", "male")
    female: tuple[str, ...] = ("f", "female")
    birth_date: str | None = None
    birth_year: str | None = None
    age: str | None = None
    death: str | None = None
    death_if: dict[str, str] = {}
    race: str | None = None
    marital_status: str | None = None
    attributes: tuple[str, ...] = ()


class FollowUpTable(TableFile):
    start: str | None = None
    end: str


class EventsTable(TableFile):
    date: str
    kind: Kind = "diagnosis"
    system: str = "local"
    code: str | tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    value: str | None = None
    unit: str | None = None
    low: str | None = None
    high: str | None = None

    @property
    def code_columns(self) -> tuple[str, ...]:
        return (self.code,) if isinstance(self.code, str) else self.code

    @model_validator(mode="after")
    def _has_codes(self) -> Self:
        if not (self.code or self.flags or self.values):
            raise ValueError("an events table needs `code`, `flags` or `values`")
        return self


class Source(Section):
    format: Format
    path: str
    ignore: tuple[str, ...] = ()
    date_order: Literal["month_first", "day_first"] | None = None
    encoding: str = "utf-8"
    max_reject_share: float = Field(0.01, ge=0, le=1)
    icd10_from: date = date(2015, 10, 1)
    condition_system: str | None = None
    day_zero: date | None = None
    subjects: SubjectsTable | None = None
    follow_up: FollowUpTable | None = None
    events: tuple[EventsTable, ...] = ()

    @model_validator(mode="after")
    def _maps_belong_to_table(self) -> Self:
        if self.format == "table" and not self.events:
            raise ValueError("format `table` needs `events`, a list that maps each file's columns")
        if self.format != "table" and (self.events or self.subjects or self.follow_up or self.day_zero):
            raise ValueError("`events`, `subjects`, `follow_up` and `day_zero` belong to format `table`")
        if self.subjects and self.subjects.age and not self.day_zero:
            raise ValueError("`subjects.age` is the age on `day_zero`, which is not set")
        return self

    @property
    def joined_gap_days(self) -> int:
        """The longest break in enrolment that still counts as continuous."""
        return 32 if self.format == "marketscan" else 0
