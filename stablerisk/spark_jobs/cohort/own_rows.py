"""Reading the user's own cohort rows: a CSV or Parquet file, or a folder of them, such as MEDS labels."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.sources import own_files
from stablerisk.shared.sources.cells import Cells
from stablerisk.shared.study.cohort import Table
from stablerisk.spark_jobs.cluster import Parcel, split_by, unpacked

_DATE = ("prediction_date", "prediction_time")
_LABEL = ("label", "boolean_value")
_LABELS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(("0", "false", "f", "no", "n"), False)
_ROWS = pl.Schema({"subject_id": pl.String, "day": pl.Int32, "inputs_until": pl.Int32, "label": pl.Boolean})
_WITHIN_THE_DAY = r"[ T](?:0?[1-9]|1\d|2[0-2]):\d\d|[ T]00?:(?:0[1-9]|[1-5]\d)|[ T]23:(?:[0-4]\d|5[0-8])"


def files_of(design: Table) -> list[tuple[str, UPath]]:
    return own_files.files_at("cohort.design.file", design.file)


def _has_times(cells: Cells, column: str) -> bool:
    stored = cells._stored(column, repeats=True)
    if not pa.types.is_timestamp(stored.type):
        return not pa.types.is_date(stored.type) and cells.raw_text(column).str.contains(_WITHIN_THE_DAY).any()
    return pl.Series(stored).dt.to_string(" %H:%M").str.contains(_WITHIN_THE_DAY).any()


def read_rows(name: str, path: UPath, has_labels: bool) -> pl.DataFrame:
    columns = ("subject_id", "|".join(_DATE), *(["|".join(_LABEL)] if has_labels else []))
    cells = own_files.read_cells(name, path, columns)
    cells.identify("subject_id")
    day = cells.required_date(*_DATE).to_physical()
    words = cells.lower(cells.first_of(*_LABEL))
    if not has_labels and cells.first_of(*_LABEL):
        raise InputError(f"{name} has labels, and the study has an outcome. Leave out one of the two.")
    cells.reject(words.where(lambda word: word and word not in _LABELS), "LABEL is neither yes nor no")
    own_files.require_all_read(cells)
    # Events have days and no times, so those of the row's own day might have come after its moment.
    inputs_until = day - _has_times(cells, cells.first_of(*_DATE) or "")
    label = words.map(lambda word: _LABELS.get(word or "")).series(pl.Boolean)
    return pl.DataFrame(dict(zip(_ROWS, (cells.subject, day, inputs_until, label), strict=True))).cast(_ROWS)


def send_to_buckets(buckets: int, has_labels: bool, file: tuple[str, UPath]) -> Iterator[Parcel]:
    rows = read_rows(*file, has_labels)
    return split_by(rows, pl.Series(bucket_of(rows["subject_id"], buckets)))


def received(parcels: list[bytes]) -> pl.DataFrame:
    return unpacked(parcels) if parcels else pl.DataFrame(schema=_ROWS)
