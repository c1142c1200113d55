"""Dates and numbers as people write them. What cannot be read is None."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

MISSING = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "None", ".", "\\N"))
# What a date shows about the order of day and month in its file.
Order = Literal["either", "month_first", "day_first"]

_TIME = r"(?:[ T:,].*)?"
_YEAR_LAST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4})" + _TIME)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T+Z-].*)?|(\d{4})(\d\d)(\d\d)(?:\.0+|[ T].*)?")
_MONTH = "([A-Za-z]{3})[A-Za-z]*"
_MONTH_NAMED = re.compile(rf"(?:(\d\d?)[ /-]?{_MONTH}|{_MONTH}\.? (\d\d?))\.?,?[ /-]?(\d{{4}}){_TIME}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_OFFSET = re.compile(r"-?\d{1,5}(\.\d*)?")

_WIDE_DIGITS = str.maketrans("０１２３４５６７８９．", "0123456789.")
_TO_ASCII = _WIDE_DIGITS | str.maketrans("−＜＞", "-<>")
_COMPARATORS = {"<": "<", ">": ">", "<=": "<=", ">=": ">=", "=<": "<=", "=>": ">=", "≤": "<=", "≥": ">="}
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_SURELY_DECIMAL = re.compile(r"\d([.,])(?:\d\d?|\d{4,})$|^-?0([.,])\d+$|\d{4}([.,])\d+$")
_DECIMAL_COMMA = re.compile(r"[-+]?((\d+|\d{1,3}(\.\d{3})+),\d+|\d{1,3}(\.\d{3}){2,})")
_GROUPED = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_FLOAT_ZERO = re.compile(r"(-?\d+)\.0+")


class Day(NamedTuple):
    date: date | None
    order: Order | None = None


class Number(NamedTuple):
    value: float | None
    comparator: str | None = None
    # 1,234 or 1.234, where nothing shows whether the mark is for decimals or thousands.
    is_unclear: bool = False


def tidy(cell: str | None) -> str | None:
    """A cell less its padding, and the quotes that padding hid from the parser."""
    if cell is None or (cell.isalnum() and cell.isascii()):
        return cell
    text = cell.replace("\0", "").translate(_WIDE_DIGITS).strip().strip("\ufeff\u200b")
    if text.endswith('"') and text.startswith(('"', '="')) and len(text) > 1:
        text = text.removeprefix("=")[1:-1].strip()
    return text or None


def word(text: str | None) -> str | None:
    """A category: None however a missing value is spelled, and `1.0` is `1`."""
    if text is None or text in MISSING:
        return None
    whole = _FLOAT_ZERO.fullmatch(text) if "." in text else None
    return whole[1] if whole else text


def _date(year: int | str, month: int | str, day: int | str) -> date | None:
    try:
        return date(int(year), int(month), int(day))
    except ValueError:
        return None


def _year_last(first: int, second: int, year: int, day_first: bool) -> Day:
    order: Order | None = None
    if first != second and (_date(year, first, second) or _date(year, second, first)):
        order = "day_first" if first > 12 else "month_first" if second > 12 else "either"
    return Day(_date(year, second, first) if day_first else _date(year, first, second), order)


@lru_cache(maxsize=2**17)
def read_day(text: str | None, day_first: bool = False, day_zero: date | None = None) -> Day:
    """The day as written, whatever the time and offset.

    >>> str(read_day("2015-10-01T23:30:00-08:00").date), str(read_day("01OCT2015").date), read_day("10/01/2015").order
    ('2015-10-01', '2015-10-01', 'either')
    """
    if text is None:
        return Day(None)
    if day_zero and _OFFSET.fullmatch(text):
        return Day(day_zero + timedelta(float(text) // 1))
    if found := _YEAR_LAST.fullmatch(text):
        return _year_last(int(found[1]), int(found[2]), int(found[3]), day_first)
    if found := _YEAR_FIRST.fullmatch(text):
        return Day(_date(*(part for part in found.groups() if part)))
    if (found := _MONTH_NAMED.fullmatch(text)) and (month := (found[2] or found[3]).lower()) in _MONTHS:
        return Day(_date(found[5], _MONTHS.index(month) + 1, found[1] or found[4]))
    return Day(None)


def decimal_mark(texts: Iterable[str | None]) -> str | None:
    """The mark that a column's numbers show to be the decimal one, if they agree.

    >>> decimal_mark(["1.250", "7,5"]), decimal_mark(["1.250", "75"])
    (',', None)
    """
    marks = {found[1] or found[2] or found[3] for text in texts if text and (found := _SURELY_DECIMAL.search(text))}
    return marks.pop() if len(marks) == 1 else None


def read_number(text: str | None, mark: str | None = None, usual_mark: str = ".") -> Number:
    """A number, with the comparator of a result that is a bound. `mark` is its column's decimal mark, if known.

    >>> read_number("<15")[:2], read_number("1.250,75").value, read_number("($1,250.75)").value
    ((15.0, '<'), 1250.75, -1250.75)
    """
    written = (text or "").translate(_TO_ASCII).replace("$", "").strip()
    bare = written.lstrip("<>=≤≥ ")
    comparator = _COMPARATORS.get(written.removesuffix(bare).replace(" ", ""))
    if bare.startswith("(") and bare.endswith(")"):
        bare = f"-{bare[1:-1]}"
    if bare.endswith("-"):
        bare = f"-{bare[:-1]}"
    bare = _SPACE_IN_NUMBER.sub("", bare)
    if unclear := _ONE_GROUP.fullmatch(bare):
        mark = "." if "$" in (text or "") else mark
        if mark is None and unclear[1] != usual_mark:
            return Number(None, is_unclear=True)
        bare = bare.replace(unclear[1], "." if unclear[1] == (mark or usual_mark) else "")
    elif _DECIMAL_COMMA.fullmatch(bare):
        bare = bare.replace(".", "").replace(",", ".")
    elif _GROUPED.fullmatch(bare):
        bare = bare.replace(",", "")
    return Number(float(bare), comparator) if _PLAIN.fullmatch(bare) else Number(None)
