"""The entries for one table of events: its dates, its settings and its amounts."""

import re

from stablerisk.shared.sources.care_settings import SETTING_WORDS
from stablerisk.starter.draft import Entry, entry
from stablerisk.starter.guessing import codes, values
from stablerisk.starter.samples import Table

_DATE_NAME = r".*(date|time|_dt|_on|_at)(_.*)?|(dt|dos|day|days|when|start|begin)(_.*)?"
_DAY_COUNT = r"days?|time|.*offset.*|days_(from|since).*"
_PAID = r".*(paid|payment|processed|adjudicat|pddate).*"
_ADMITTED = r"(.*_)?adm.*"
_ENDED = r".*(disch|dschrg|disdate|thru|through).*|.*(claim|clm|service|svc|dos).*(end|_to).*"
_NOT_OF_CARE = (
    r".*(birth|dob|death|dod|creat|updat|modif|load|extract|receiv|enrol|elig|stop|resol|abate|(?<![a-z])end).*"
)
_SETTING = r".*setting|(encounter|visit|patient|care)_?(class|type)"
_MOST_SETTINGS = 12


def _date_columns(table: Table) -> list[str]:
    """Eight digits may be an id, so they count as a date only under a date's name."""
    dated = [column for column in table.columns if values.are_dates(table.cells(column))]
    return [
        column for column in dated if re.fullmatch(_DATE_NAME, column) or not values.are_numbers(table.cells(column))
    ]


def day_count_column(table: Table) -> str:
    """A column of days from each subject's own day 0, in a table with no dates."""
    counts = [column for column in table.all(_DAY_COUNT) if values.are_day_counts(table.cells(column))]
    return counts[0] if counts and not _date_columns(table) else ""


def _dates(table: Table) -> Entry:
    if column := day_count_column(table):
        return {"date": column}
    dated = _date_columns(table)
    paid = [column for column in dated if re.fullmatch(_PAID, column)]
    admitted = [column for column in dated if re.fullmatch(_ADMITTED, column)]
    ended = [column for column in dated if re.fullmatch(_ENDED, column) and column not in paid]
    others = [each for each in dated if each not in paid + admitted + ended and not re.fullmatch(_NOT_OF_CARE, each)]
    # A stay's codes are known only when it ends, so a table with admission dates alone cannot be dated.
    ended.sort(key=lambda column: not re.search("dis|dschrg", column))
    date = ended + (others if len(others) == 1 else [])
    return {"date": date or None, "admitted": admitted[:1], "known_on": paid[:1]}


def _shaped(table: Table, name: str, shape: str) -> str:
    return next((column for column in table.all(name) if values.mostly(table.cells(column), shape)), "")


def _setting(table: Table) -> Entry:
    billed: Entry = {
        "bill_type": _shaped(table, r"(bill_?type|type_of_bill|tob)(_cd|_code)?", r"0?\d\d\w"),
        "revenue_code": _shaped(table, r"rev(enue)?(_center|_cntr)?_?(cd|code)?", r"\d{3,4}"),
        "place_of_service": _shaped(table, r"(place_?of_?service|pos)(_cd|_code)?", r"\d\d?"),
    }
    for column in table.all(_SETTING):
        unknown = sorted(cell for cell in table.cells(column).unique() if cell.lower() not in SETTING_WORDS)
        if len(table.cells(column)) and len(unknown) <= _MOST_SETTINGS:
            return {"setting": column, "settings": dict.fromkeys(unknown), **billed}
    if table.has(_ADMITTED, ".*(disch|dschrg|disdate).*") and table.is_named("admissions?|inpatients?|stays?"):
        return {"default_setting": "inpatient"}
    return billed


def _amount(table: Table) -> str:
    named = table.each(
        r"(plan_|total_|net_)?paid(_?(amount|amt))?|(amount|amt)_?paid|net_?pay|payment(_amount)?", "amount"
    )
    return next((column for column in named if values.are_numbers(table.cells(column))), "")


def holds_events(table: Table) -> bool:
    return bool(codes.code_columns(table) or (any(_setting(table).values()) and _date_columns(table)))


def event_entries(table: Table, subject: str | None) -> list[Entry]:
    care = _dates(table) | _setting(table)
    coded = codes.code_columns(table)
    entries = []
    for coding, columns in coded.items():
        system_column = codes.system_column(table, coding, len(coded))
        result = {"value": codes.value_column(table), "unit": table.first(r"(.*_)?(units?|uom)")}
        entries.append(
            entry(
                table,
                subject,
                kind=coding.kind,
                system=coding.system or ("local" if system_column else None),
                system_column=system_column,
                code=columns if len(columns) > 1 or re.match(codes.PRIMARY, columns[0]) else columns[0],
                **(result if coding.kind == "lab" else {}),
                **care,
            )
        )
    first, *others = entries or [entry(table, subject, **care)]
    is_dose = first.get("kind") in ("drug", "lab") and _amount(table) == "amount"
    return [first if is_dose else entry(table, subject, amount=_amount(table)) | first, *others]
