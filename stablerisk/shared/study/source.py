"""The `source` part of a study: where the raw files are and how to read them."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from stablerisk.shared.study.section import Section
from stablerisk.shared.study.settings import Kind

Format = Literal["marketscan", "synpuf", "omop", "meds", "mimic4", "table"]
# A source folder that holds this file is labelled simulated in every result.
SIMULATED_MARKER = "SIMULATED.json"
Setting = Literal["inpatient", "emergency", "outpatient"]
# One column, or several.
Columns = str | tuple[str, ...]


def listed(columns: Columns | None) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else columns or ()


class GivenFrame(str):
    """A data frame that the calling program gave as a table. A saved study holds only the words that say so."""

    frame: Any


def _name_or_frame(written: Any) -> Any:
    if written is None or isinstance(written, str):
        return written
    if not hasattr(written, "columns"):
        raise ValueError("give a catalog table's name, or from Python a data frame")
    given = GivenFrame("(a data frame)")
    given.frame = written
    return given


class TableFile(Section):
    file: str | None = None
    # A table of the Spark catalog, or a data frame, in place of `file`.
    table: Annotated[str | None, PlainValidator(_name_or_frame, json_schema_input_type=str | None)] = None
    subject: str

    @property
    def name(self) -> str:
        return self.file or self.table or ""

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if (self.file is None) == (self.table is None):
            raise ValueError("give either `file` or `table`")
        return self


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
    end: str | None = None
    # In place of `start` and `end`: a year, and twelve columns that say whether each of its months is covered.
    year: str | None = None
    months: tuple[str, ...] = ()
    # Twelve columns that mark the months in a managed care plan, whose claims the source does not hold.
    managed_care: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        by_month = self.year and len(self.months) == 12 and len(self.managed_care) in (0, 12)
        if bool(self.end) == bool(by_month):
            raise ValueError("follow-up needs either `end`, or `year` and twelve `months`")
        return self


class EventsTable(TableFile):
    # Of several columns, the first that is filled counts.
    date: Columns = ()
    kind: Kind = "diagnosis"
    system: str = "local"
    # One column for all the codes, or one for each column of `code`. Where its cell is empty, `system` counts.
    system_column: Columns = ()
    # A list of columns is in order, with the primary code first, unless `position` names a column.
    code: Columns = ()
    position: str | None = None
    flags: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    value: str | None = None
    unit: str | None = None
    low: str | None = None
    high: str | None = None
    # The setting comes from the first of these that gives one. `settings` translates the cells of `setting`.
    setting: str | None = None
    settings: dict[str, Setting] = {}
    bill_type: str | None = None
    revenue_code: str | None = None
    place_of_service: str | None = None
    default_setting: Setting | None = None
    admitted: Columns = ()
    known_on: str | None = None
    amount: str | None = None
    # Name the claim's id only where each of its rows repeats the whole claim's amount.
    claim: str | None = None
    # A column, and the cells in it that mark such a row. "*" is any cell that is filled.
    denied_if: dict[str, Columns] = {}
    reversal_if: dict[str, Columns] = {}
    # An entry without codes lists visits by this id. Rows of other entries take their visit's setting and dates.
    visit: str | None = None

    @property
    def code_columns(self) -> tuple[str, ...]:
        return listed(self.code)

    @property
    def lists_encounters(self) -> bool:
        return not (self.code or self.flags or self.values)

    @property
    def has_setting(self) -> bool:
        return bool(
            self.setting or self.bill_type or self.revenue_code or self.place_of_service or self.default_setting
        )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.lists_encounters and not (self.has_setting or self.amount):
            raise ValueError("an events table needs `code`, `flags` or `values`, or else a `setting` or an `amount`")
        if not self.date and (self.lists_encounters or not self.visit):
            raise ValueError("an events table needs `date`, or a `visit` to take it from")
        if len(listed(self.system_column)) not in (0, 1, len(self.code_columns)):
            raise ValueError("`system_column` needs one column, or one for each column of `code`")
        return self


class Source(Section):
    format: Format
    path: str | None = None
    # A database of the Spark catalog whose tables stand in for the format's files.
    catalog: str | None = None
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
        if any(entry.visit for entry in self.events) and not any(
            entry.visit and entry.lists_encounters for entry in self.events
        ):
            raise ValueError("`visit` needs an entry without codes that lists the visits")
        if not (self.path or self.catalog or (self.entries and all(entry.table for entry in self.entries))):
            raise ValueError("a source needs a `path` or a `catalog`")
        return self

    @property
    def entries(self) -> tuple[TableFile, ...]:
        """The column maps of a `table` source."""
        return tuple(entry for entry in (self.subjects, self.follow_up, *self.events) if entry)

    @property
    def joined_gap_days(self) -> int:
        """The longest break in enrolment that still counts as continuous."""
        return 32 if self.format == "marketscan" else 0
