"""Opening a user's Delta table."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.tables import storage_options


@contextmanager
def open_delta(path: UPath, name: str, version: int | None = None) -> Iterator[DeltaTable]:
    try:
        yield DeltaTable(str(path), version, storage_options(path))
    except DeltaError as error:
        raise InputError(f"{name} cannot be read as a Delta table ({type(error).__name__}).") from None


class DataFile(NamedTuple):
    path: str
    partition: tuple[tuple[str, str], ...]


def plain_files(table: DeltaTable) -> list[DataFile] | None:
    """The table's data files, or None if it needs a reader that knows deletion vectors, column mapping or the like."""
    if table.protocol().min_reader_version > 1:
        return None
    columns = table.metadata().partition_columns
    actions = pl.DataFrame(table.get_add_actions(flatten=True)).sort("path")
    values = [pl.col(f"partition.{column}").cast(pl.String).fill_null("") for column in columns]
    names = [column.strip().lower() for column in columns]
    return [
        DataFile(unquote(path), tuple(zip(names, partition, strict=True)))
        for path, *partition in actions.select("path", *values).rows()
    ]
