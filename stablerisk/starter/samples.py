"""The tables of a folder, each with its header and its first rows."""

import glob
import re
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
import pyarrow as pa
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import Header, candidates
from stablerisk.shared.sources.layouts import Layout
from stablerisk.shared.sources.opening import faults_named, storage_of
from stablerisk.shared.sources.source_files import SourceFile, list_files
from stablerisk.shared.sources.spellings import tidy, word
from stablerisk.shared.sources.typed_cells import as_text
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.ingest.blocks import Block
from stablerisk.spark_jobs.ingest.csv_pieces import csv_pieces
from stablerisk.spark_jobs.ingest.typed_pieces import typed_pieces

SAMPLE_ROWS = 200_000
# Any bytes are text in it, and what is looked for is ASCII.
_ANY_ENCODING = "latin-1"
_HEADERS_OF_A_SERIES = 20


@dataclass(eq=False)
class Table:
    """One file, or a numbered series of files with the same columns."""

    # As `file` in a study.
    pattern: str
    first_file: str
    path: UPath
    header: Header
    _cells: dict[str, pd.Series] = field(default_factory=dict)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, self.header.columns))

    def has(self, *patterns: str) -> bool:
        return all(self.all(pattern) for pattern in patterns)

    def all(self, pattern: str) -> list[str]:
        return [column for column in self.columns if re.fullmatch(pattern, column)]

    def each(self, *patterns: str) -> list[str]:
        """The columns that match, in the order of the patterns."""
        return list(dict.fromkeys(column for pattern in patterns for column in self.all(pattern)))

    def first(self, *patterns: str) -> str:
        return next(iter(self.each(*patterns)), "")

    def is_named(self, pattern: str) -> bool:
        """Whether the file or one of its folders has the word in its name."""
        return bool(re.search(rf"(?<![a-z])({pattern})(?![a-z])", self.first_file.lower()))

    def cells(self, column: str) -> pd.Series:
        """The filled cells among the first rows, as text, by row number."""
        if column not in self._cells:
            self._cells[column] = _filled(self._rows[column], self.first_file) if self._rows else pd.Series(dtype=str)
        return self._cells[column]

    @cached_property
    def _rows(self) -> pa.Table | None:
        """Read as `ingest` reads them."""
        file = SourceFile(self.first_file, str(self.path), layout="", id="", digest="")
        block = Block(file, Layout("", "", ()), self.header, dict.fromkeys(self.columns, False), size=0)
        with faults_named(self.first_file):
            if self.header.storage == "csv":
                pieces = csv_pieces(block, _ANY_ENCODING)
            else:
                # Of a source, only the encoding matters here.
                pieces = typed_pieces(block, Source.model_construct(format="table", encoding=_ANY_ENCODING))
            first = next(pieces, None)
        return first.table.slice(0, SAMPLE_ROWS) if first else None


def _filled(column: pa.ChunkedArray, file: str) -> pd.Series:
    if pa.types.is_nested(column.type):
        return pd.Series(dtype=str)
    cells = as_text(column.combine_chunks(), _ANY_ENCODING, file).to_pandas().dropna()
    return cells.map({cell: word(tidy(cell)) for cell in cells.unique()}).dropna().astype(str)


def series_pattern(name: str) -> str:
    """A pattern for the file and its like from other years or parts.

    >>> series_pattern("2015/claims_01_of_12.csv.gz")
    '*/claims_*.csv.gz'
    """
    *folders, file = map(glob.escape, name.split("/"))
    file = re.sub(r"\d[^.]*", "*", file, count=1) if re.match(r"[^.]*\d", file) else file
    return "/".join([*(re.sub(r"\d+", "*", folder) for folder in folders), file])


def _header(path: UPath, name: str) -> Header:
    """The first of the widest rows of names."""
    try:
        found = candidates(path, name, "utf-8")
    except InputError:
        # Such a file is listed as not read. If the source needs it, `ingest` says what is wrong with it.
        return Header("csv", ())
    return max(found, key=lambda header: sum(bool(re.match(r"[a-z_]", column)) for column in header.columns))


def _series(pattern: str, files: dict[str, UPath]) -> list[Table]:
    names = list(files)
    headers = [_header(files[name], name) for name in names[:: len(names) // _HEADERS_OF_A_SERIES + 1]]
    if len(names) > 1 and len({header.columns for header in headers}) == 1:
        return [Table(pattern, names[0], files[names[0]], headers[0])]
    return [Table(glob.escape(name), name, path, _header(path, name)) for name, path in files.items()]


def tables_in(root: UPath) -> list[Table]:
    series: dict[str, dict[str, UPath]] = {}
    for name, path in list_files(root).items():
        if storage_of(path):
            series.setdefault(series_pattern(name), {})[name] = path
    if not series:
        raise InputError(f"{root} holds no CSV, Parquet, SAS or Delta files.")
    return [table for pattern, files in series.items() for table in _series(pattern, files)]
