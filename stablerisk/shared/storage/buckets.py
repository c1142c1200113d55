"""The ingested tables are stored by bucket: all that is known of a subject lies in the files of one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from stablerisk.shared.ragged import FIRST_DAY, LAST_DAY, day_keys
from stablerisk.shared.storage import tables


def file_prefix(bucket: int) -> str:
    return f"bucket-{bucket:05}"


def bucket_in_name(name: str) -> int:
    return int(name.split("-")[1])


@dataclass(frozen=True)
class Wanted:
    """Which events to read: by whether each code id is wanted, by day of care, and by when they were known."""

    codes: np.ndarray | None = None
    first_day: int = FIRST_DAY
    last_day: int = LAST_DAY
    known_by: int = LAST_DAY


@dataclass(frozen=True)
class Bucket:
    number: int
    # Each table's files for this bucket, by the table's name.
    files: dict[str, list[UPath]] = field(default_factory=dict)

    def read(self, table: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """For the tables that have one file in every bucket."""
        (path,) = self.files[table]
        return pl.DataFrame(tables.read_file(path, columns))

    def subject_ids(self) -> pl.Series:
        return self.read("subjects", ["subject_id"])["subject_id"]

    def events(self, subject_ids: pl.Series, columns: Sequence[str] = (), wanted: Wanted | None = None) -> pl.DataFrame:
        """The dated events of these subjects, sorted by `subject` (a place in the sorted `subject_ids`) and `day`.

        There are also `known`, `code_id` and the `columns` asked for. Dates are days from 1970.
        """
        ids = subject_ids.to_arrow().cast(pa.string())
        files = [_read_events(path, ids, columns, wanted or Wanted()) for path in self.files["events"]]
        largest, *others = sorted(files, key=len, reverse=True)
        return _merged(largest, pl.concat(others)) if sum(map(len, others)) else largest


def _keys(events: pl.DataFrame) -> np.ndarray:
    return day_keys(events["subject"].to_numpy(), events["day"].to_numpy())


def _merged(largest: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Each file is sorted already, and a stable sort merges such runs in one pass."""
    events = pl.concat([largest, others], rechunk=True)
    return events[np.argsort(_keys(events), kind="stable")]


def _read_events(path: UPath, subject_ids: pa.Array, columns: Sequence[str], wanted: Wanted) -> pl.DataFrame:
    names = ["subject_id", "date", "known_on", "code_id", *columns]
    stored = tables.read_file(path, names, as_dictionary=["subject_id", "setting", "comparator", "unit"])
    ids = stored["subject_id"].combine_chunks()
    subject = pc.index_in(ids.dictionary, subject_ids).fill_null(-1).take(ids.indices)
    events = pl.DataFrame(stored.set_column(0, "subject", subject))
    events = events.rename({"date": "day", "known_on": "known"}).with_columns(pl.col(pl.Date).to_physical())
    keep = pl.col("day").is_between(wanted.first_day, wanted.last_day) & (pl.col("known") <= wanted.known_by)
    if wanted.codes is not None:
        keep &= pl.Series(wanted.codes).gather(events["code_id"])
    kept = events.select((keep & (pl.col("subject") >= 0)).fill_null(False)).to_series()
    return events if kept.all() else events.filter(kept)


def list_buckets(count: int, stored: Iterable[UPath]) -> list[Bucket]:
    """Each bucket with its files in these tables."""
    buckets = [Bucket(number) for number in range(count)]
    for table in stored:
        for path in tables.data_files(table):
            buckets[bucket_in_name(path.name)].files.setdefault(table.name, []).append(path)
    return buckets


def read_codes(data: UPath) -> pl.DataFrame:
    """Every source code, in the order of its `id`."""
    return pl.DataFrame(tables.read_arrow(data / "codes")).sort("id")
