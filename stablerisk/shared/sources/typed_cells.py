"""Columns of any stored type as text."""

import polars as pl
import pyarrow as pa

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.distinct import Distinct

# Stands between the items of a cell that is a list.
LIST_MARK = "\x1f"


def _float_as_text(numbers: pl.Series) -> pl.Series:
    """Past a certain size a float has lost digits. It is written as an exponent, and so is rejected as an id."""
    number = pl.first()
    is_exact = number.abs() < (2**53 if numbers.dtype == pl.Float64 else 2**24)
    text = (
        pl.when(is_exact & (number == number.floor()))
        .then(number.cast(pl.Int64, strict=False).cast(pl.String))
        .when(is_exact)
        .then(number.cast(pl.String))
        .when(number.is_finite())
        .then(pl.lit("1e+99"))
    )
    return numbers.to_frame().select(text).to_series()


def as_series(stored: pa.Array) -> pl.Series:
    """Times are as the clock showed them, in the zone that the file names."""
    if pa.types.is_timestamp(stored.type) and stored.type.tz:
        import pyarrow.compute as pc

        stored = pc.local_timestamp(stored)
    return pl.Series(stored)


def as_text(stored: pa.Array, encoding: str, subject: str) -> pl.Series:
    """`subject` names the column in a message."""
    cells = as_series(stored)
    if cells.dtype.is_float():
        return _float_as_text(cells)
    if cells.dtype == pl.Binary:
        try:
            return (
                Distinct.of(cells).map(lambda cell: None if cell is None else cell.decode(encoding)).series(pl.String)
            )
        except UnicodeError:
            raise InputError(f"{subject} is not {encoding} text. Set source.encoding.") from None
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    try:
        if isinstance(cells.dtype, pl.List):
            return cells.cast(pl.List(pl.String)).list.join(LIST_MARK)
        return cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{subject} holds values of type {cells.dtype.base_type()}, which are not text.") from None
