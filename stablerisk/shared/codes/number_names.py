"""The names of the inputs that are numbers, such as `care:stays:365d` and `latest:table:frailty`."""

from typing import Literal, get_args

from stablerisk.shared.codes.wording import code_in_words

CARE = "care"
TABLE = "table"
# What is said of a series of results: a lab's, or a column's of the user's own table.
Statistic = Literal["latest", "trend", "recency"]
# The days up to the prediction date over which care is added up. None is all of history.
WINDOWS = (30, 90, 365, None)
_MEASURES = {
    "outpatient": "Days with outpatient care",
    "emergency": "Days with emergency care",
    "stays": "Hospital stays",
    "hospital_days": "Days in hospital",
    "paid": "Amount paid",
}
_OF_CARE = {"ever": "in the whole record", "last": "in the latest stay"}
_RECENT_CARE = {"outpatient": "outpatient care", "emergency": "emergency care", "stays": "a hospital stay"}
_OF_SERIES = {
    "latest": "latest value",
    "trend": "latest value less the mean of earlier ones",
    "recency": "measured recently",
}


def care_name(measure: str, span: int | str | None) -> str:
    """
    >>> care_name("stays", 365), care_name("stays", None), care_name("stays", "recency")
    ('care:stays:365d', 'care:stays:ever', 'care:stays:recency')
    """
    return f"{CARE}:{measure}:{f'{span}d' if isinstance(span, int) else span or 'ever'}"


def series_name(statistic: Statistic, series: str) -> str:
    return f"{statistic}:{series}"


def table_series(column: str) -> str:
    return f"{TABLE}:{column.strip().lower()}"


def is_number(name: str) -> bool:
    return name.partition(":")[0] in (CARE, *get_args(Statistic))


def is_total_ever(name: str) -> bool:
    return name.startswith(f"{CARE}:") and name.endswith(":ever")


def origin(name: str) -> str:
    """
    >>> origin("care:paid:30d"), origin("trend:lab:loinc:1742-6 [U/L]"), origin("latest:table:frailty")
    ('care', 'lab', 'table')
    """
    first, second, _ = name.split(":", 2)
    return first if first == CARE else second


def subject_of(name: str) -> str:
    """What is measured.

    >>> subject_of("care:paid:30d"), subject_of("latest:table:frailty")
    ('paid', 'table:frailty')
    """
    return name.split(":")[1] if origin(name) == CARE else name.partition(":")[2]


def is_result(name: str) -> bool:
    """Whether someone who lacks the number has an unknown one. A count that someone lacks is 0."""
    return name.startswith(("latest:", "trend:"))


def needs_time(name: str) -> bool:
    """Whether it rests on the days between an event and the prediction date."""
    return not name.endswith((":ever", ":last")) if origin(name) == CARE else not name.startswith("latest:")


def describe_number(name: str) -> str:
    """
    >>> describe_number("care:stays:365d"), describe_number("latest:table:frailty")
    ('Hospital stays, in the last 365 days', 'frailty, latest value')
    """
    first, second, rest = name.split(":", 2)
    if first == CARE and rest == "recency":
        return f"Having had {_RECENT_CARE[second]} recently"
    if first == CARE:
        return f"{_MEASURES[second]}, {_OF_CARE.get(rest, f'in the last {rest[:-1]} days')}"
    measured = rest if second == TABLE else code_in_words(second, *rest.split(":", 1))
    return f"{measured}, {_OF_SERIES[first]}"
