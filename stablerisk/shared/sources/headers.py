"""Finding a file's header: its columns, its separator and whatever stands above it."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.layouts import Layout
from stablerisk.shared.storage import tables

MAX_LINE = 1_000_000
MAX_TITLE_ROWS = 30
# Spark parses a whole file faster than a split one, so only a file that would take minutes is split.
_LARGE_BYTES = 512 * 2**20
_SEPARATORS = ",;\t|"
_COMPRESSION = {".gz": "gzip", ".bz2": "bz2"}


@dataclass(frozen=True)
class Header:
    storage: str
    columns: tuple[str, ...]
    separator: str = ","
    # The header row and the title rows above it, as cells.
    top_rows: tuple[tuple[str, ...], ...] = ()
    has_multiline_cells: bool = False
    # Spark can split a plain file among tasks only by taking every line break for the end of a row.
    is_large: bool = False
    line_end: str = "\n"
    types: str = ""
    nanosecond_columns: tuple[int, ...] = ()


def read_header(path: UPath, name: str, layout: Layout, encoding: str, quiet: bool = False) -> Header | None:
    """The header that has the layout's columns. Without one: None if `quiet`, else an error that names what lacks."""
    header = max(candidates(path, name, encoding), key=lambda found: -len(layout.missing(list(found.columns))))
    missing = layout.missing(list(header.columns))
    if missing and quiet:
        return None
    if missing:
        wanted = ", ".join(re.sub(r"\\d\+", "1", column).replace("\\", "").replace("|", " or ") for column in missing)
        hint = " No header row was found: is the file in source.encoding?" if missing == list(layout.columns) else ""
        raise InputError(f"{name} lacks the column {wanted.upper()}.{hint}")
    if repeated := {column for column in header.columns if column and header.columns.count(column) > 1}:
        raise InputError(f"{name} has the column {min(repeated).upper()} twice.")
    if header.storage == "csv" and path.suffix.lower() not in _COMPRESSION:
        _refuse_if_cut_short(path, name, header)
    return header


def candidates(path: UPath, name: str, encoding: str) -> list[Header]:
    """Every way in which the top of the file could be a header."""
    try:
        if path.is_dir():
            return [Header("delta", _clean([field.name for field in tables.open_table(path).schema().fields]))]
        if path.suffix.lower() == ".parquet":
            with path.open("rb") as file:
                schema = pq.read_schema(file)
            nanos = tuple(n for n, kind in enumerate(schema.types) if pa.types.is_timestamp(kind) and kind.unit == "ns")
            return [
                Header(
                    "parquet", _clean(schema.names), types=str((schema.names, schema.types)), nanosecond_columns=nanos
                )
            ]
        if path.suffix.lower() == ".sas7bdat":
            return [Header("sas", _sas_columns(path, name))]
        return _csv_candidates(path, name, encoding)
    except LookupError:
        raise InputError(f"source.encoding '{encoding}' is not an encoding.") from None
    except (OSError, EOFError, UnicodeError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{name} is truncated, corrupt or unreadable ({type(error).__name__}).") from None


def _clean(columns: list[str]) -> tuple[str, ...]:
    return tuple(column.strip().lower() for column in columns)


def _sas_columns(path: UPath, name: str) -> tuple[str, ...]:
    import pyreadstat

    file: Any
    try:
        with path.open("rb") as file:
            return _clean(pyreadstat.read_sas7bdat(file, metadataonly=True)[1].column_names)
    except pyreadstat.ReadstatError:
        raise InputError(f"{name} is truncated or corrupt.") from None


def _csv_candidates(path: UPath, name: str, encoding: str) -> list[Header]:
    compression = _COMPRESSION.get(path.suffix.lower())
    with path.fs.open(path.path, "rt", compression=compression, encoding=encoding, errors="replace") as file:
        top = file.read(2 * MAX_LINE).removeprefix("\ufeff").replace("\0", "\ufffd")
        line_end = "\r" if file.newlines == "\r" else "\n"
    if not top.strip():
        raise InputError(f"{name} is empty.")
    if max(map(len, top.split("\n"))) > MAX_LINE:
        raise InputError(f"{name} has a line of more than {MAX_LINE:,} characters.")
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    found, is_large = [], not compression and path.stat().st_size > _LARGE_BYTES
    for separator in _SEPARATORS:
        rows = list(islice(csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True), 1000))
        multiline = any("\n" in cell for row in rows for cell in row)
        filled = [tuple(cell.strip() for cell in row) for row in rows if "".join(row).strip()][: MAX_TITLE_ROWS + 1]
        for number, row in enumerate(filled):
            top_rows = tuple(filled[: number + 1])
            found.append(Header("csv", _clean(list(row)), separator, top_rows, multiline, is_large, line_end))
    return found


def _refuse_if_cut_short(path: UPath, name: str, header: Header) -> None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_LINE))
        last = re.split(r"[\r\n]", file.read().decode(errors="replace"))[-1].strip("\0\x1a ")
    closes_a_multiline_cell = header.has_multiline_cells and last.count('"') % 2
    if last and not closes_a_multiline_cell and last.count(header.separator) < len(header.columns) - 1:
        raise InputError(f"{name} looks truncated: its last line stops short of the last column.")
