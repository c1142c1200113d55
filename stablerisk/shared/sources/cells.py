"""The cells of some rows, read as ids, dates, numbers and words, with a note of why a row must be rejected."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from stablerisk.shared.days import FIRST_YEAR, LAST_YEAR
from stablerisk.shared.errors import InputError
from stablerisk.shared.sources import spellings
from stablerisk.shared.sources.distinct import Distinct
from stablerisk.shared.sources.records import COMPARATOR
from stablerisk.shared.sources.spellings import MISSING, Day, Number
from stablerisk.shared.sources.typed_cells import as_series, as_text

_SAS_EPOCH = date(1960, 1, 1)
_SAS_MOST_DAYS = (date.max - _SAS_EPOCH).days
_MANY_DATES = 20_000
_TIME_OF_DAY = r"^(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4})[ T]\d\d?:.*"

Condition = np.ndarray | pl.Series | pl.Expr


@dataclass(frozen=True)
class Conventions:
    """How a file writes its cells."""

    day_first: bool = False
    day_zero: date | None = None
    icd10_from: date = date(2015, 10, 1)
    # What the separator suggests: files with semicolons come from places with decimal commas.
    decimal_mark: str = "."
    is_sas: bool = False
    encoding: str = "utf-8"


def evaluate(expression: pl.Expr | pl.Series) -> pl.Series:
    return expression if isinstance(expression, pl.Series) else pl.select(expression).to_series()


def _sas_day(text: str | None) -> Day:
    """A date without a format is a count of days, or of seconds if it is too large for that."""
    written = spellings.read_day(text)
    number = spellings.read_number(text).value
    if written.date or number is None:
        return written
    days = number if abs(number) <= _SAS_MOST_DAYS else number / 86_400
    return Day(_SAS_EPOCH + timedelta(days // 1) if -100_000 < days <= _SAS_MOST_DAYS else None)


class Cells:
    """A column that the file lacks, or that is named None, reads as empty."""

    def __init__(self, table: pa.Table, columns: tuple[str, ...], name: str, conventions: Conventions) -> None:
        self.columns = columns
        self.name = name
        self.conventions = conventions
        self.rows: int = table.num_rows
        self.subject = self.nulls(pl.String)
        self.rejections: list[tuple[np.ndarray, str]] = []
        self.date_orders: Counter[str] = Counter()
        # Each column that was asked for, and whether its values are mostly repeats.
        self.asked_for: dict[str, bool] = {}
        self._table = table
        self._texts: dict[str, Distinct[str | None]] = {}

    def has(self, column: str | None) -> bool:
        return column is not None and column.strip().lower() in self.columns

    def require(self, column: str) -> None:
        if not self.has(column):
            raise InputError(f"{self.name} lacks the column {column.upper()}.")

    def matching(self, pattern: str) -> list[str]:
        return [column for column in self.columns if re.fullmatch(pattern, column)]

    def first_of(self, *columns: str) -> str | None:
        return next((column for column in columns if self.has(column)), None)

    def nulls(self, dtype: Any) -> pl.Series:
        return pl.Series([None], dtype=dtype).new_from_index(0, self.rows)

    def reject(self, condition: Condition, reason: str) -> None:
        if not isinstance(condition, np.ndarray):
            flags = evaluate(condition)
            condition = flags.fill_null(False).to_numpy() if flags.any() else np.zeros(0, bool)
        if condition.any():
            self.rejections.append((np.broadcast_to(condition, self.rows), reason))

    def _stored(self, column: str, repeats: bool) -> pa.Array:
        name = column.strip().lower()
        self.asked_for[name] = repeats or self.asked_for.get(name, False)
        chunks = self._table[name]
        return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()

    def _as_text(self, stored: pa.Array, column: str) -> pl.Series:
        return as_text(stored, self.conventions.encoding, f"Column {column.upper()} of {self.name}")

    def raw_text(self, column: str) -> pl.Series:
        return self._as_text(self._stored(column, repeats=False), column)

    def holds_numbers(self, column: str) -> bool:
        """Whether the file stores the column as numbers. pandas does so with a column that has no text at all."""
        stored = self._stored(column, repeats=True)
        kind = getattr(stored.type, "value_type", stored.type)
        numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        return numeric and any(self.text(column).values)

    def text(self, column: str | None) -> Distinct[str | None]:
        if column is None or not self.has(column):
            return Distinct.constant(None, self.rows)
        if column not in self._texts:
            stored = self._stored(column, repeats=True)
            if pa.types.is_dictionary(stored.type) and pa.types.is_string(stored.type.value_type):
                cells = Distinct.of_dictionary(stored)
            else:
                cells = Distinct.of(self._as_text(stored, column))
            self._texts[column] = cells.map(spellings.tidy)
        return self._texts[column]

    def word(self, column: str | None) -> Distinct[str | None]:
        return self.text(column).map(spellings.word)

    def lower(self, column: str | None) -> Distinct[str | None]:
        return self.word(column).map(lambda text: text and text.lower())

    def id(self, column: str | None) -> pl.Series:
        """Text as it is, less its padding and the `.0` of an id that was once a float."""
        if column is None or not self.has(column):
            return self.nulls(pl.String)
        ids = self.raw_text(column)
        if ids.cast(pl.Int64, strict=False).null_count() == ids.null_count():
            return ids
        # The line may be a second header.
        names = [name for name in self.columns if len(name) > 1]
        self.reject(ids.str.to_lowercase().is_in(names), f"{column.upper()} holds a column's name")
        if ids.str.contains(r"^[0-9A-Za-z_-]{5,}$").all():
            return ids
        cleaned = Distinct.of(ids).map(spellings.tidy)
        points = "+" if self.conventions.decimal_mark == "," else "{2,}"
        for pattern, fault in (
            (r"-?\d([.,]\d+[eE]\+?|[eE]\+)\d+", "was rounded to scientific notation"),
            (r"\d{1,3}([,\s'’]\d{3})+(\.0+)?|\d{1,3}(\.\d{3})" + points, "has thousands separators"),
        ):
            matches = re.compile(pattern).fullmatch
            self.reject(cleaned.map(lambda text: text or "").where(matches), f"{column.upper()} {fault}")
        return cleaned.map(spellings.word).series(pl.String)

    def identify(self, column: str) -> None:
        self.subject = self.id(column)
        self.reject(self.subject.is_null(), f"{column.upper()} is empty")

    def date(self, *columns: str | None, open_ended: bool = False) -> pl.Series:
        """The first of these columns that is filled. A cell that is not a date rejects its row."""
        days = [self._date(column, open_ended) for column in columns if column and self.has(column)]
        return evaluate(pl.coalesce(days)) if days else self.nulls(pl.Date)

    def required_date(self, *columns: str, open_ended: bool = False) -> pl.Series:
        day = self.date(*columns, open_ended=open_ended)
        self.reject(day.is_null(), f"{(self.first_of(*columns) or columns[0]).upper()} is empty")
        return day

    def _date(self, column: str, open_ended: bool) -> pl.Series:
        stored = self._stored(column, repeats=True)
        if pa.types.is_date(stored.type) or pa.types.is_timestamp(stored.type):
            day = as_series(stored).dt.date()
        else:
            day = self._spelled_date(column)
        last = date.max if open_ended else date(LAST_YEAR, 12, 31)
        self.reject(~day.is_between(date(FIRST_YEAR, 1, 1), last), f"{column.upper()} is not a likely date")
        return day

    def _spelled_date(self, column: str) -> pl.Series:
        texts = self.text(column)
        if len(texts.values) > _MANY_DATES:
            texts = Distinct(pl.Series(texts.values).str.replace(_TIME_OF_DAY, "$1").to_list(), texts.index).merged()
        rules = self.conventions
        if rules.is_sas and not rules.day_zero and self.holds_numbers(column):
            days = texts.map(_sas_day)
        else:
            days = texts.map(lambda text: spellings.read_day(text, rules.day_first, rules.day_zero))
        unread = {text for text, day in zip(texts.values, days.values, strict=True) if text and not day.date} - MISSING
        if unread:
            self.reject(texts.where(unread.__contains__), f"{column.upper()} is not a date")
        if any(day.order for day in days.values):
            for day, count in zip(days.values, days.counts().tolist(), strict=True):
                if day.order:
                    self.date_orders[day.order] += count
        return days.map(lambda day: day.date).series(pl.Date)

    def result(self, column: str | None, strict: bool = False) -> tuple[pl.Series, pl.Series]:
        """Numbers and their comparators. A cell that is no number is null, or if `strict` rejects its row."""
        if column is None or not self.has(column):
            return self.nulls(pl.Float64), self.nulls(COMPARATOR)
        stored = self._stored(column, repeats=False)
        if pa.types.is_floating(stored.type) or pa.types.is_integer(stored.type):
            values = pl.Series(stored).cast(pl.Float64)
            return evaluate(pl.when(values.is_finite()).then(values)), self.nulls(COMPARATOR)
        texts = self._as_text(stored, column)
        values = texts.cast(pl.Float64, strict=False)
        is_plain = values.is_finite().fill_null(False)
        if self.conventions.decimal_mark == "." and texts.filter(~is_plain).is_in(MISSING).all():
            return values.fill_nan(None), self.nulls(COMPARATOR)
        numbers = self._spelled_numbers(texts, column, strict)
        values = numbers.map(lambda number: number.value).series(pl.Float64)
        return values, numbers.map(lambda number: number.comparator).series(COMPARATOR)

    def _spelled_numbers(self, cells: pl.Series, column: str, strict: bool) -> Distinct[Number]:
        texts = Distinct.of(cells).map(spellings.tidy).map(lambda text: None if text in MISSING else text)
        mark = spellings.decimal_mark(texts.values)
        numbers = texts.map(lambda text: spellings.read_number(text, mark, self.conventions.decimal_mark))
        unclear = numbers.where(lambda number: number.is_unclear)
        self.reject(unclear, f"{column.upper()} has a comma or a point that may mark decimals or thousands")
        if strict:
            unread = texts.where(bool) & numbers.where(lambda number: number.value is None)
            self.reject(unread, f"{column.upper()} is not a number")
        return numbers

    def number(self, column: str | None, strict: bool = False) -> pl.Series:
        return self.result(column, strict)[0]

    def whole_number(self, column: str | None) -> pl.Series:
        return self.number(column, strict=True).clip(-(10**6), 10**6).cast(pl.Int32)

    def year(self, column: str | None) -> pl.Series:
        """January 1st of that year, so that an age is the difference of two years."""
        years = Distinct.of(self.whole_number(column))
        days = years.map(lambda year: date(year, 1, 1) if year and FIRST_YEAR <= year <= LAST_YEAR else None)
        unlikely = years.where(lambda year: year is not None) & days.where(lambda day: day is None)
        self.reject(unlikely, f"{(column or '').upper()} is not a year")
        return days.series(pl.Date)

    def sex(self, column: str | None, male: tuple[str, ...] = ("1",), female: tuple[str, ...] = ("2",)) -> pl.Series:
        sexes: dict[str | None, str] = {each.lower(): "F" for each in ("f", "female", *female)}
        sexes |= {each.lower(): "M" for each in ("m", "male", *male)}
        return self.lower(column).map(sexes.get).series(pl.String)

    def period(self, start: pl.Series, end: pl.Series) -> tuple[pl.Series, pl.Series]:
        self.reject(end < start, "the period ends before it starts")
        return start, end
