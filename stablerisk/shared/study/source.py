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
    """The file's name, or a pattern such as `claims_*.csv`, under `source.path`."""
    table: Annotated[str | None, PlainValidator(_name_or_frame, json_schema_input_type=str | None)] = None
    """In place of `file`, a table of the Spark catalog or, from Python, a data frame."""
    subject: str
    """The column of subject ids."""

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
    """The column of sex."""
    male: tuple[str, ...] = ("m", "male")
    """The cells of that column that mean male."""
    female: tuple[str, ...] = ("f", "female")
    """The cells of that column that mean female."""
    birth_date: str | None = None
    """The column of birth dates."""
    birth_year: str | None = None
    """The column of birth years. A year counts as its January 1st."""
    age: str | None = None
    """The column of ages on `source.day_zero`."""
    death: str | None = None
    """The column of death dates."""
    death_if: dict[str, str] = {}
    """A column and a cell. `death` counts only in the rows that have that cell."""
    race: str | None = None
    """The column of race."""
    marital_status: str | None = None
    """The column of marital status."""
    attributes: tuple[str, ...] = ()
    """Further columns, such as a region, that `evaluate.by` can report on."""


class FollowUpTable(TableFile):
    start: str | None = None
    """The column of the first day of each period of enrolment."""
    end: str | None = None
    """The column of its last day. An empty cell means that the subject is still enrolled."""
    year: str | None = None
    """In place of `start` and `end`, the column of the year that `months` belong to."""
    months: tuple[str, ...] = ()
    """Twelve columns, which are 0 or empty for a month without cover."""
    managed_care: tuple[str, ...] = ()
    """Twelve columns that mark managed care, whose claims the source lacks, by any cell but 0, 4 or empty."""

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        by_month = self.year and len(self.months) == 12 and len(self.managed_care) in (0, 12)
        if bool(self.end) == bool(by_month):
            raise ValueError("follow-up needs either `end`, or `year` and twelve `months`")
        return self


class EventsTable(TableFile):
    date: Columns = ()
    """The column of the day of care. Of several columns, the first that is filled counts."""
    kind: Kind = "diagnosis"
    """The kind of event that the codes are."""
    system: str = "local"
    """The code system: `icd9`, `icd10`, `icd` (told by code and date), `cpt`, `loinc`, `ndc`, `snomed` or your own."""
    system_column: Columns = ()
    """A column that names the system, or one for each column of `code`. If its cell is empty, `system` counts."""
    code: Columns = ()
    """The column of codes, or several with the primary code first. An entry without codes lists encounters."""
    position: str | None = None
    """A column that gives each code's position on its claim, where 1 is primary."""
    flags: tuple[str, ...] = ()
    """Columns of yes and no. Each is an event named after its column."""
    values: tuple[str, ...] = ()
    """Columns of numbers. Each is a lab result named after its column."""
    value: str | None = None
    """The column of the result of the test that `code` names."""
    unit: str | None = None
    """The column of the result's unit."""
    low: str | None = None
    """The column of the reference range's lower end."""
    high: str | None = None
    """The column of the reference range's upper end."""
    setting: str | None = None
    """A column with words such as `inpatient`, `emergency`, `outpatient` and `office`."""
    settings: dict[str, Setting] = {}
    """The setting that each other cell of that column stands for. A row with an unknown cell is rejected."""
    bill_type: str | None = None
    """The column of a US claim's type of bill, which gives the setting where `setting` does not."""
    revenue_code: str | None = None
    """The column of a US claim's revenue code, which can give the setting too."""
    place_of_service: str | None = None
    """The column of a US claim's place of service, which can give the setting too."""
    default_setting: Setting | None = None
    """The setting of the rows for which no column gives one."""
    admitted: Columns = ()
    """The column of an inpatient claim's first day. Of several columns, the first that is filled counts."""
    known_on: str | None = None
    """The column of the paid date. An event is an input only from that day."""
    amount: str | None = None
    """The column of what was paid. Name it in only one of a file's entries."""
    claim: str | None = None
    """The column of claim ids. Name it only if each of a claim's rows repeats its whole amount."""
    denied_if: dict[str, Columns] = {}
    """A column, and the cells in it that mark a denied claim. `"*"` is any cell that is filled."""
    reversal_if: dict[str, Columns] = {}
    """A column, and the cells in it that mark a reversal. By default a negative amount marks one."""
    visit: str | None = None
    """The column of visit ids. An entry without codes lists the visits. The rows of other entries take their visit's
    setting, and diagnoses and undated rows take its last day."""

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
    """The layout of the records. `table` reads any files, by the column maps below."""
    path: str | None = None
    """The folder of the files, local or `s3://`. Its subfolders are searched too."""
    catalog: str | None = None
    """A database of the Spark catalog whose tables stand in for the format's files."""
    ignore: tuple[str, ...] = ()
    """The names or patterns of files that are not to be read."""
    date_order: Literal["month_first", "day_first"] | None = None
    """How a date such as 03/04/2015 is read. It is needed for day-first dates, and where the data cannot tell."""
    encoding: str = "utf-8"
    """The encoding of text files, such as `windows-1252`."""
    max_reject_share: float = Field(0.01, ge=0, le=1)
    """The run stops if more than this share of a file's rows cannot be read."""
    icd10_from: date = date(2015, 10, 1)
    """The day from which a code that exists in both ICD versions is ICD-10, if the source does not say."""
    condition_system: str | None = None
    """The code system of an OMOP source's `condition_source_value`."""
    day_zero: date | None = None
    """The date that day 0 stands for, if a `table` source counts days in place of dates."""
    subjects: SubjectsTable | None = None
    """The column map of the file of people."""
    follow_up: FollowUpTable | None = None
    """The column map of the file of enrolment."""
    events: tuple[EventsTable, ...] = ()
    """The column maps of the files of claims, visits, drugs and results."""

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
