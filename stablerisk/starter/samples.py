"""The tables of a folder, each with its header and its first rows."""

import glob
import io
import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import Header, candidates
from stablerisk.shared.sources.source_files import is_readable, list_files
from stablerisk.shared.storage import tables

SAMPLE_ROWS = 200_000
_SAMPLE_CHARACTERS = 16_000_000
_HEADERS_OF_A_SERIES = 20


@dataclass(eq=False)
class Table:
    """One file, or a numbered series of files with the same columns."""

    # As `file` in a study.
    pattern: str
    first_file: str
    path: UPath
    header: Header

    @property
    def columns(self) -> tuple[str, ...]:
        return self.header.columns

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
        """The filled cells among the first rows, as text."""
        cells = self.rows[column].dropna().str.strip()
        return cells[cells != ""]

    @cached_property
    def rows(self) -> pd.DataFrame:
        rows = _first_rows(self.path, self.header).set_axis(self.columns, axis=1)
        return rows.loc[:, ~rows.columns.duplicated()].astype("string")


def _first_rows(path: UPath, header: Header) -> pd.DataFrame:
    if header.storage == "csv":
        with path.fs.open(path.path, "rt", compression="infer", errors="replace") as file:
            top = io.StringIO(file.read(_SAMPLE_CHARACTERS))
        rows = pd.read_csv(top, sep=header.separator, names=range(len(header.columns)), dtype=str, on_bad_lines="skip")
        return rows.dropna(how="all").iloc[len(header.top_rows) : SAMPLE_ROWS]
    with (tables.data_files(path)[0] if header.storage == "delta" else path).open("rb") as file:
        batch = next(pq.ParquetFile(file).iter_batches(SAMPLE_ROWS), None)
        return batch.to_pandas() if batch else pd.DataFrame(columns=header.columns)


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
    found = candidates(path, name, "utf-8")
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
        if is_readable(path) and (path.is_dir() or path.stat().st_size):
            series.setdefault(series_pattern(name), {})[name] = path
    if not series:
        raise InputError(f"{root} holds no CSV, Parquet, SAS or Delta files.")
    return [table for pattern, files in series.items() for table in _series(pattern, files)]
