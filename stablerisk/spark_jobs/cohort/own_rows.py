"""Reading the user's own cohort rows: a CSV or Parquet file, or a folder of them, such as MEDS labels."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.sources.cells import Cells, Conventions
from stablerisk.shared.sources.headers import read_header
from stablerisk.shared.sources.layouts import Layout
from stablerisk.shared.sources.opening import faults_named, open_bytes
from stablerisk.shared.sources.source_files import is_readable, list_files
from stablerisk.shared.study.cohort import Table
from stablerisk.spark_jobs.cluster import Parcel, split_by, unpacked

_DATE = ("prediction_date", "prediction_time")
_LABEL = ("label", "boolean_value")
_LABELS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(("0", "false", "f", "no", "n"), False)
_ROWS = pl.Schema({"subject_id": pl.String, "day": pl.Int32, "inputs_until": pl.Int32, "label": pl.Boolean})
_WITHIN_THE_DAY = r"[ T](?:0?[1-9]|1\d|2[0-2]):\d\d|[ T]00?:(?:0[1-9]|[1-5]\d)|[ T]23:(?:[0-4]\d|5[0-8])"


def files_of(design: Table) -> list[tuple[str, UPath]]:
    files = [(name, path) for name, path in list_files(UPath(design.file)).items() if is_readable(path)]
    if not files:
        raise InputError(f"cohort.design.file {design.file} is no CSV or Parquet file, and holds none.")
    return files


def _cells(name: str, path: UPath, has_labels: bool) -> Cells:
    columns = ("subject_id", "|".join(_DATE), *(["|".join(_LABEL)] if has_labels else []))
    header = read_header(path, name, Layout("rows", "", columns), "utf-8")
    if header.storage not in ("csv", "parquet"):
        raise InputError(f"Save {name} as CSV or Parquet.")
    with faults_named(name), open_bytes(path) as file:
        table = pq.read_table(file) if header.storage == "parquet" else None
        text = file.read().decode("utf-8-sig") if table is None else ""
    if table is None:
        lines = text.splitlines()[header.top_lines :]
        filled = "\n".join(line for line in lines if line.strip(f'{header.separator}" \t'))
        as_text = {f"column{place}": pl.String for place in range(len(header.columns))}
        try:
            table = pl.read_csv(
                filled.encode(), has_header=False, separator=header.separator, schema=as_text
            ).to_arrow()
        except pl.exceptions.PolarsError:
            raise InputError(f"{name} has no rows, or one without the header's number of fields.") from None
    return Cells(table.rename_columns(header.columns), header.columns, name, Conventions())


def _has_times(cells: Cells, column: str) -> bool:
    stored = cells._stored(column, repeats=True)
    if not pa.types.is_timestamp(stored.type):
        return not pa.types.is_date(stored.type) and cells.raw_text(column).str.contains(_WITHIN_THE_DAY).any()
    return pl.Series(stored).dt.to_string(" %H:%M").str.contains(_WITHIN_THE_DAY).any()


def read_rows(name: str, path: UPath, has_labels: bool) -> pl.DataFrame:
    """A row that cannot be read stops the run, since the rows are the user's own choice."""
    cells = _cells(name, path, has_labels)
    cells.identify("subject_id")
    day = cells.required_date(*_DATE).to_physical()
    words = cells.lower(cells.first_of(*_LABEL))
    if not has_labels and cells.first_of(*_LABEL):
        raise InputError(f"{name} has labels, and the study has an outcome. Leave out one of the two.")
    cells.reject(words.where(lambda word: word and word not in _LABELS), "LABEL is neither yes nor no")
    if faults := +Counter({reason: int(failed.sum()) for failed, reason in cells.rejections}):
        reasons = "; ".join(f"{reason} ({count:,})" for reason, count in faults.most_common(3))
        raise InputError(f"Some rows of {name} cannot be read: {reasons}. Write dates as 2015-10-01.")
    if cells.date_orders["either"] and not cells.date_orders["month_first"]:
        raise InputError(f"The dates in {name} could have the month or the day first. Write them as 2015-10-01.")
    # Events have days and no times, so those of the row's own day might have come after its moment.
    inputs_until = day - _has_times(cells, cells.first_of(*_DATE) or "")
    label = words.map(lambda word: _LABELS.get(word or "")).series(pl.Boolean)
    return pl.DataFrame(dict(zip(_ROWS, (cells.subject, day, inputs_until, label), strict=True))).cast(_ROWS)


def send_to_buckets(buckets: int, has_labels: bool, file: tuple[str, UPath]) -> Iterator[Parcel]:
    rows = read_rows(*file, has_labels)
    return split_by(rows, pl.Series(bucket_of(rows["subject_id"], buckets)))


def received(parcels: list[bytes]) -> pl.DataFrame:
    return unpacked(parcels) if parcels else pl.DataFrame(schema=_ROWS)
