"""Reading a user's own table beside the source, such as cohort rows or scores: CSV or Parquet, or a folder of them."""

from collections import Counter

import polars as pl
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.cells import Cells, Conventions
from stablerisk.shared.sources.headers import read_header
from stablerisk.shared.sources.layouts import Layout
from stablerisk.shared.sources.opening import faults_named, open_bytes
from stablerisk.shared.sources.source_files import is_readable, list_files


def files_at(key: str, place: str) -> list[tuple[str, UPath]]:
    """Each with its name. `key` is the study's key that names the place."""
    files = [(name, path) for name, path in list_files(UPath(place)).items() if is_readable(path)]
    if not files:
        raise InputError(f"{key} {place} is no CSV or Parquet file, and holds none.")
    return files


def read_cells(name: str, path: UPath, columns: tuple[str, ...]) -> Cells:
    """Each of `columns` is a pattern that one of the header's names, in lower case, must match."""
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
    conventions = Conventions(decimal_mark="," if header.separator == ";" else ".")
    return Cells(table.rename_columns(header.columns), header.columns, name, conventions)


def require_all_read(cells: Cells) -> None:
    """A row that cannot be read stops the run, since such a table has no rejects."""
    if faults := +Counter({reason: int(failed.sum()) for failed, reason in cells.rejections}):
        reasons = "; ".join(f"{reason} ({count:,})" for reason, count in faults.most_common(3))
        hint = " Write dates as 2015-10-01." if "date" in reasons else ""
        raise InputError(f"{cells.name} has rows that cannot be read: {reasons}.{hint}")
    if cells.date_orders["either"] and not cells.date_orders["month_first"]:
        raise InputError(
            f"{cells.name} has dates that could have the month or the day first. Write them as 2015-10-01."
        )
