"""The user's own numbers, from the cells of a file of `features.tables` or of a frame given to `predict`."""

from collections.abc import Iterable

import polars as pl

from stablerisk.shared.codes.number_names import table_series
from stablerisk.shared.sources.cells import Cells

# Days count from 1970.
OWN_NUMBERS = pl.Schema(
    {"subject_id": pl.String, "series": pl.String, "day": pl.Int32, "known": pl.Int32, "value": pl.Float64}
)


def read_numbers(cells: Cells, date: str, known_on: str | None, values: Iterable[str]) -> pl.DataFrame:
    """A line for each filled cell of the `values` columns. None is known before its date."""
    dated = pl.DataFrame(
        {"subject_id": cells.subject, "day": cells.required_date(date), "known": cells.date(known_on)}
    ).with_columns(known=pl.max_horizontal("day", "known"))
    columns = (
        dated.with_columns(series=pl.lit(table_series(name)), value=cells.number(name, strict=True)) for name in values
    )
    return pl.concat(columns).drop_nulls("value").select(*OWN_NUMBERS).cast(OWN_NUMBERS)
