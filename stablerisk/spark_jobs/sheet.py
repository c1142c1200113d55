"""What a reader works with: a sheet of cells that keeps note of why a row must be rejected."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, DoubleType, FloatType, NumericType, TimestampNTZType, TimestampType

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import MAX_LINE, Header
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs import cells
from stablerisk.spark_jobs.raw_files import MALFORMED, cell_names

LINE_TOO_LONG = f"a line of more than {MAX_LINE:,} characters"
UNCLOSED_QUOTE = "a quote that is not closed"
# Of a row's dates, the one that comes last in this list speaks for all.
ORDERS = EITHER_ORDER, MONTH_FIRST, DAY_FIRST = "either", "month_first", "day_first"


@dataclass(frozen=True)
class Code:
    kind: Column | str
    system: Column | str | None
    text: Column
    value: Column | None = None


@dataclass(frozen=True)
class Parsed:
    """What each row of a sheet says. A dated row without any code is kept as an `encounter`."""

    date: Column | None = None
    codes: list[Code] = field(default_factory=list)
    # Any of unit, low and high.
    lab: dict[str, Column] = field(default_factory=dict)
    # Any of sex, birth_date, death_date, race, marital_status, attributes: known from the row's date, if it has one.
    person: dict[str, Column] = field(default_factory=dict)
    # Start and end of enrolment. A row may give one alone, to be paired with the subject's next.
    periods: list[tuple[Column, Column]] = field(default_factory=list)


class Sheet:
    def __init__(
        self,
        frame: DataFrame,
        header: Header,
        layout: str,
        name: str,
        source: Source,
        other: Callable[[str], list["Sheet"]],
    ) -> None:
        self.frame, self.header, self.layout, self.name, self.source = frame, header, layout, name, source
        self.other = other
        self._cells = dict(zip(header.columns, cell_names(header), strict=True))
        self._types = {column.name: column.dataType for column in frame.schema}
        self._checks: list[tuple[Column, str]] = []
        self._date_orders: list[Column] = []
        self._derived = 0
        self.subject = F.lit(None).cast("string")
        self.reject(F.length(MALFORMED) > MAX_LINE, LINE_TOO_LONG)
        if header.storage == "csv":
            # An unclosed quote draws the rows after it into one cell.
            last = F.col(cell_names(header)[-1])
            holds_a_row = last.contains("\n") & (
                F.regexp_count(last, F.lit(f"[{header.separator}]")) >= len(header.columns) - 1
            )
            self.reject(F.rtrim(MALFORMED, F.lit("\r\n")).contains("\n") | holds_a_row, UNCLOSED_QUOTE)
        self.reject(F.col(MALFORMED).isNotNull(), "the row does not have the header's number of fields")

    def has(self, column: str | None) -> bool:
        return column is not None and column.strip().lower() in self._cells

    def require(self, column: str) -> None:
        if not self.has(column):
            raise InputError(f"{self.name} lacks the column {column.upper()}.")

    def matching(self, pattern: str) -> list[str]:
        return [column for column in self._cells if re.fullmatch(pattern, column)]

    def reject(self, condition: Column, reason: str) -> None:
        self._checks.append((condition, reason))

    def derive(self, expression: Column) -> Column:
        """Name an expression, so that it is computed once however often it is used."""
        self._derived += 1
        self.frame = self.frame.withColumn(f"_d{self._derived}", expression)
        return F.col(f"_d{self._derived}")

    def text(self, column: str | None) -> Column:
        if column is None or not self.has(column):
            return F.lit(None).cast("string")
        name = self._cells[column.strip().lower()]
        if self.header.storage == "csv":
            return F.col(name)
        cell = F.col(name)
        if isinstance(self._types[name], DoubleType | FloatType):
            # Past this size a float has lost digits; it stays in scientific notation and is rejected as an id.
            exact = 2**53 if isinstance(self._types[name], DoubleType) else 2**24
            whole = (cell == F.floor(cell)) & (F.abs(cell) < exact)
            return F.when(whole, cell.cast("long").cast("string")).when(~F.isnan(cell), cell.cast("string"))
        return F.nullif(F.trim(F.make_valid_utf8(cell.cast("string"))), F.lit(""))

    def word(self, column: str | None) -> Column:
        """An id or a category: blank however missing values are spelled, and `1.0` is `1`."""
        return cells.subject_id(cells.present(F.trim(self.text(column))))

    def code(self, column: str) -> Column:
        numeric = self._typed(column, NumericType) is not None
        # pandas saves a column with no codes at all as floats.
        if numeric and self.frame.where(self.text(column).isNotNull()).take(1):
            raise InputError(
                f"{self.name} holds the codes of column {column.upper()} as numbers, which lose their leading "
                "zeros. Save that column as text."
            )
        return self.text(column)

    def diagnosis(self, column: str, system: Column | str) -> Code:
        text = self.code(column)
        once_a_float = text.contains(".") & text.rlike(r"^\d{4,}\.")
        self.reject(once_a_float, f"{column.upper()} holds a number, not an ICD code")
        return Code("diagnosis", system, text)

    def identify(self, column: str) -> None:
        self.subject = self.derive(self.word(column))
        self.reject(self.subject.isNull(), f"{column.upper()} is empty")
        self.reject(cells.lost_digits(self.subject), f"{column.upper()} was rounded to scientific notation")
        self.reject(cells.is_grouped(self.subject), f"{column.upper()} has thousands separators")

    def date(self, column: str | None, open_ended: bool = False) -> Column:
        """Null where the column is absent or empty. A cell that is not a date rejects its row."""
        if column is None or not self.has(column):
            return F.lit(None).cast("date")
        typed = self._typed(column, DateType | TimestampType | TimestampNTZType)
        day = self._spelled_date(column) if typed is None else typed.cast("date")
        self.reject(~F.year(day).between(1800, 9999 if open_ended else 2299), f"{column.upper()} is not a likely date")
        return day

    def _typed(self, column: str, types: Any) -> Column | None:
        """The cells as they are stored, if the file gives them one of these types."""
        name = self._cells.get(column.strip().lower())
        return F.col(name) if name and isinstance(self._types[name], types) else None

    def _spelled_date(self, column: str) -> Column:
        text = self.derive(F.trim(self.text(column)))
        numeric = self.derive(cells.numeric_date(text, self.source.date_order == DAY_FIRST))
        day = F.coalesce(numeric, cells.unambiguous_date(text))
        if self.source.day_zero:
            offset = F.date_add(F.lit(self.source.day_zero), F.floor(text.cast("double")).cast("int"))
            day = F.when(text.rlike(r"^-?\d{1,5}(\.\d*)?$"), offset).otherwise(day)
        day = self.derive(day)
        self.reject(day.isNull() & cells.present(text).isNotNull(), f"{column.upper()} is not a date")
        self._date_orders.append(
            F.when(F.day(numeric) > 12, ORDERS.index(MONTH_FIRST))
            .when(F.day(numeric) != F.month(numeric), ORDERS.index(EITHER_ORDER))
            .when(day.isNull() & cells.only_day_first(text), ORDERS.index(DAY_FIRST))
        )
        return day

    def required_date(self, *columns: str, open_ended: bool = False) -> Column:
        """The first of these columns that is filled."""
        held = [column for column in columns if self.has(column)]
        day = self.derive(F.coalesce(*(self.date(column, open_ended) for column in held)))
        self.reject(day.isNull(), f"{held[0].upper()} is empty")
        return day

    def number(self, column: str | None, strict: bool = False) -> Column:
        """Null where the cell is no number, which a lab result need not be. If `strict`, such a row is rejected."""
        if column is None or not self.has(column):
            return F.lit(None).cast("double")
        if (typed := self._typed(column, NumericType)) is not None:
            return F.when(F.abs(typed.cast("double")) < float("inf"), typed.cast("double"))
        text, comma_is_decimal = self.text(column), self.header.separator == ";"
        value = self.derive(cells.number(text, comma_is_decimal))
        if not comma_is_decimal:
            self.reject(cells.unclear_comma(text), f"{column.upper()} has a comma that may mark decimals or thousands")
        if strict:
            self.reject(value.isNull() & cells.present(text).isNotNull(), f"{column.upper()} is not a number")
        return value

    def birth_year(self, column: str | None) -> Column:
        """January 1st of that year, so that age is the difference of the years."""
        year = self.number(column, strict=True)
        self.reject(~year.between(1800, 2299), f"{(column or '').upper()} is not a year")
        return F.make_date(year.cast("int"), F.lit(1), F.lit(1))

    def sex(self, column: str | None, male: tuple[str, ...] = ("1",), female: tuple[str, ...] = ("2",)) -> Column:
        word = F.lower(self.word(column))
        is_male = word.isin("m", "male", *(each.lower() for each in male))
        return F.when(is_male, "M").when(word.isin("f", "female", *(each.lower() for each in female)), "F")

    def period(self, start: Column, end: Column) -> tuple[Column, Column]:
        self.reject(end < start, "the period ends before it starts")
        return start, end

    def look_up(self, layout: str, key: Column, pick: Callable[["Sheet"], tuple[Column, Column]]) -> Column | None:
        """The value that another table of the source holds for `key`; None if the source has no such table."""
        self._derived += 1
        key_name, value_name = f"_k{self._derived}", f"_v{self._derived}"
        found = None
        for sheet in self.other(layout):
            their_key, value = pick(sheet)
            pairs = sheet.frame.select(their_key.alias(key_name), value.alias(value_name))
            found = pairs if found is None else found.union(pairs)
        if found is None:
            return None
        unique = found.groupBy(key_name).agg(F.max(value_name).alias(value_name))
        self.frame = self.frame.join(unique, key == F.col(key_name), "left")
        return F.col(value_name)

    def reason(self) -> Column:
        """Why each row is rejected, or null."""
        (condition, reason), *rest = self._checks
        chain = F.when(condition, reason)
        for condition, reason in rest:
            chain = chain.when(condition, reason)
        return chain

    def date_order(self) -> Column:
        """What each row's dates show about the order of day and month, as a place in `ORDERS`."""
        return F.greatest(*self._date_orders, *[F.lit(None).cast("int")] * 2)

    def as_text(self) -> Column:
        cells_as_text = [F.coalesce(F.col(name).cast("string"), F.lit("")) for name in cell_names(self.header)]
        return F.coalesce(F.col(MALFORMED), F.concat_ws(self.header.separator, *cells_as_text))
