"""Finding a file's header: its columns, its separator and whatever stands above it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING
from urllib.parse import unquote

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.layouts import Layout
from stablerisk.shared.sources.opening import Storage, codec_name, faults_named, open_bytes, open_sas, storage_of

if TYPE_CHECKING:
    from _csv import Reader

MAX_LINE = 1_000_000
MAX_TITLE_ROWS = 30
_TOP_LINES = 200
_SEPARATORS = ",;\t|"
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Header:
    storage: Storage
    # The columns that the file itself stores, in order.
    columns: tuple[str, ...]
    separator: str = ","
    # The header row and the title rows above it, as cells.
    top_rows: tuple[tuple[str, ...], ...] = ()
    # The lines that they take, with any empty ones.
    top_lines: int = 0
    is_quoted: bool = False
    # Columns that folders such as YEAR=2015 give.
    partition: tuple[tuple[str, str], ...] = ()

    @property
    def all_columns(self) -> tuple[str, ...]:
        return (*self.columns, *(column for column, _ in self.partition))


def partition_of(name: str) -> dict[str, str]:
    """
    >>> partition_of("annual/YEAR=2015/part-0.parquet")
    {'year': '2015'}
    """
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {key.lower(): unquote(value).replace(_NO_PARTITION_VALUE, "") for key, value in pairs}


def find_header(path: UPath, name: str, layout: Layout, encoding: str) -> Header:
    """The first header that has the layout's columns, or else the one that lacks fewest."""
    tried = []
    for header in _headers(path, name, encoding):
        if not layout.missing(list(header.all_columns)):
            return header
        tried.append(header)
    return min(tried, key=lambda header: len(layout.missing(list(header.all_columns))))


def read_header(path: UPath, name: str, layout: Layout, encoding: str) -> Header:
    header = find_header(path, name, layout, encoding)
    if missing := layout.missing(list(header.all_columns)):
        wanted = ", ".join(re.sub(r"\\d\+", "1", column).replace("\\", "").replace("|", " or ") for column in missing)
        hint = " No header row was found: is the file in source.encoding?" if missing == list(layout.columns) else ""
        raise InputError(f"{name} lacks the column {wanted.upper()}.{hint}")
    if repeated := {column for column in header.columns if column and header.columns.count(column) > 1}:
        raise InputError(f"{name} has the column {min(repeated).upper()} twice.")
    return header


def candidates(path: UPath, name: str, encoding: str) -> list[Header]:
    """Every way in which the top of the file could be a header."""
    return list(_headers(path, name, encoding))


def clean_names(columns: list[str]) -> tuple[str, ...]:
    return tuple(column.strip().lower() for column in columns)


def split_lines(lines: list[str], separator: str) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _headers(path: UPath, name: str, encoding: str) -> Iterator[Header]:
    storage = storage_of(path) or "csv"
    with faults_named(name, encoding):
        if storage == "csv":
            found = _csv_headers(_top_lines(path, name, encoding))
        else:
            found = iter([Header(storage, clean_names(_stored_columns(path, name, storage)))])
        for header in found:
            partition = tuple(pair for pair in partition_of(name).items() if pair[0] not in header.columns)
            yield replace(header, partition=partition)


def _stored_columns(path: UPath, name: str, storage: Storage) -> list[str]:
    if storage == "delta":
        from stablerisk.shared.sources.delta_tables import open_delta

        with open_delta(path, name) as table:
            return [field.name for field in table.schema().fields]
    if storage == "sas":
        with open_sas(path, name) as reader:
            return [str(column) for column in reader.column_names]
    import pyarrow.parquet as pq

    with open_bytes(path) as file:
        return list(pq.read_schema(file).names)


def _top_lines(path: UPath, name: str, encoding: str) -> list[str]:
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, codec_name(encoding), errors="replace")
        read = islice(iter(lambda: text.readline(MAX_LINE + 1), ""), _TOP_LINES)
        lines = [line.removeprefix("\ufeff").replace("\0", "\ufffd") for line in read]
    if not any(line.strip(f'{_SEPARATORS} \n"') for line in lines):
        raise InputError(f"{name} is empty.")
    if max(map(len, lines)) > MAX_LINE:
        raise InputError(f"{name} has a line of more than {MAX_LINE:,} characters.")
    return lines


def _csv_headers(lines: list[str]) -> Iterator[Header]:
    for separator in _SEPARATORS:
        rows = split_lines(lines, separator)
        top_rows: list[tuple[str, ...]] = []
        for row in islice((row for row in rows if "".join(row).strip()), MAX_TITLE_ROWS + 1):
            top_rows.append(tuple(cell.strip() for cell in row))
            is_quoted = '"' in lines[rows.line_num - 1]
            yield Header("csv", clean_names(row), separator, tuple(top_rows), rows.line_num, is_quoted)
