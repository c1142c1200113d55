"""Which column names the subject, which table describes subjects, and which says how long each was followed."""

from dataclasses import dataclass

from stablerisk.starter.draft import Entry, entry
from stablerisk.starter.guessing import values
from stablerisk.starter.samples import SAMPLE_ROWS, Table

_SUBJECT = (
    r"(subject|patient|person|member|pat|pt|mbr|bene|beneficiary|enrol|enrollee)[_ ]?(id|key|no|nbr|num|number)?|mrn"
)
_SEX = r"(.*_)?(sex|gender)(_cd|_code)?|male"
_BIRTH_DATE = r"(.*_)?(birth[_ ]?(date|dt)|date[_ ]of[_ ]birth|dob)"
_BIRTH_YEAR = r"(.*_)?(birth_?(year|yr)|year_of_birth|yob|dobyr)"
_DEATH = r"(.*_)?(death([_ ]?(date|dt))?|date[_ ]of[_ ]death|dod)"
_COVERAGE = "(enrol+(ment)?|elig(ibility)?|coverage|cov|observation|follow_?up|member(ship)?)"
_START = rf"({_COVERAGE}_?)?(start|begin|from|effective|eff)(_?(date|dt))?"
_END = rf"({_COVERAGE}_?)?(end|stop|to|thru|term|termination)(_?(date|dt))?|futime|follow_?up(_?(days|time))?"


@dataclass(frozen=True)
class People:
    table: Table
    column: str

    def share_known(self, table: Table, column: str) -> float:
        ids = table.cells(column).drop_duplicates()
        return float(ids.isin(self.table.cells(self.column)).mean()) if len(ids) else 0.0

    def joins(self, table: Table, column: str) -> bool:
        # Where only some of the people were read, most ids cannot be found.
        saw_all = len(self.table.cells(self.column)) < SAMPLE_ROWS / 10
        return self.share_known(table, column) > (0.5 if saw_all else 0)


def _id_columns(table: Table) -> list[str]:
    """A plain `id` is the subject's only if no other column is, and is not just a row number."""
    if named := table.all(_SUBJECT):
        return named
    return [column for column in table.all("id") if not values.are_row_numbers(table.cells(column))]


def find_people(tables: list[Table], event_tables: list[Table]) -> People | None:
    """Of the tables with a sex or a birth, the one whose ids the events use."""
    described = [table for table in tables if table.first(_SEX, _BIRTH_DATE, _BIRTH_YEAR)]
    staff = [table for table in described if table.is_named("(provider|doctor|physician|practitioner|staff)s?")]
    options = [
        People(table, column) for table in described if table not in staff for column in table.each(_SUBJECT, "id")
    ]

    def fit(people: People) -> tuple[bool, bool, float]:
        shares = [people.share_known(table, column) for table in event_tables for column in _id_columns(table)]
        is_own_table = people.table not in event_tables
        return is_own_table and any(shares), people.column != "id", sum(shares)

    joined = [people for people in options if people.column != "id" or fit(people)[2]]
    return max(joined, key=fit, default=None)


def subject_column(table: Table, people: People | None) -> str | None:
    named = _id_columns(table)
    if people is None:
        is_plain = len(named) == 1 and (named != ["id"] or table.cells("id").duplicated().any())
        return named[0] if is_plain else None
    if people.column in named and people.joins(table, people.column):
        return people.column
    joining = [column for column in named if people.joins(table, column)]
    return max(joining, key=lambda column: people.share_known(table, column), default=None)


def may_have_subjects(table: Table) -> bool:
    """Lists of codes and other look-up tables have none."""
    return table.has(rf"{_SUBJECT}|.*(id|key|no|nbr|num|number)")


def _date_column(table: Table, pattern: str) -> str:
    filled = ((column, table.cells(column)) for column in table.all(pattern))
    return next((column for column, cells in filled if cells.empty or values.are_dates(cells)), "")


def _sex(table: Table) -> Entry:
    column = table.first(_SEX)
    if not column:
        return {}
    if values.mostly(table.cells(column), "m|f|male|female|u|unknown|other"):
        return {"sex": column}
    if column == "male" and values.mostly(table.cells(column), "0|1"):
        return {"sex": column, "male": ["1"], "female": ["0"]}
    return {"sex": column, "male": None, "female": None}


def subjects_entry(people: People, counts_days: bool) -> Entry:
    table = people.table
    years = [column for column in table.all(_BIRTH_YEAR) if values.mostly(table.cells(column), r"[12]\d{3}(\.0)?")]
    columns = entry(
        table,
        people.column,
        birth_date=_date_column(table, _BIRTH_DATE),
        birth_year=years[:1],
        # Without a day 0, nothing says when the age was taken.
        age=table.first("age") if counts_days else "",
        death=_date_column(table, _DEATH),
        race=table.first("race"),
        marital_status=table.first("marital(_status)?"),
    )
    return columns | _sex(table)


def follow_up_entry(table: Table, people: People | None, counts_days: bool) -> Entry | None:
    """Other tables have a start and an end too, such as a care plan's."""
    is_people = people is not None and table is people.table
    if not (is_people or table.is_named(rf"{_COVERAGE}s?") or table.has(rf"{_COVERAGE}_?(start|begin).*")):
        return None
    if counts_days:
        start = table.first(_START)
        end = next((column for column in table.all(_END) if values.are_day_counts(table.cells(column))), "")
    else:
        start = _date_column(table, _START)
        end = _date_column(table, _END)
    subject = people.column if people and is_people else subject_column(table, people)
    return entry(table, subject, start=start, end=end) if end else None
