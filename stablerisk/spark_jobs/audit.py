"""Counting every row of the new files, and stopping on a bad file before any table changes."""

from collections import Counter
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import MAX_LINE
from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.blocks.parts import PARTITION
from stablerisk.spark_jobs.blocks.records import TALLY
from stablerisk.spark_jobs.sheet import DAY_FIRST, EITHER_ORDER, LINE_TOO_LONG, MONTH_FIRST, ORDERS, UNCLOSED_QUOTE

Tally = dict[str, Any]
# Fewer dates than this may all fall on the first twelve days of a month by chance.
_FEW_DATES = 20
_FEW_ROWS = 10
_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"


def _counts(parts: DataFrame, files: list[SourceFile]) -> list[tuple[str, bytes]]:
    """This is the first use of the parts, so here the files are read."""
    context, conf = parts.sparkSession.sparkContext, parts.sparkSession.conf
    # Spark would weigh its batch after every row, which takes a seventh of the pass. A count of rows bounds it instead.
    conf.set(_BATCH_BYTES, str(2**31 - 1))
    # Spark would log the text of a line that it cannot parse.
    context.setLogLevel("OFF")
    try:
        return [(row[0], row[1]) for row in parts.where(F.col("table") == TALLY).select(PARTITION, "content").collect()]
    except Exception as error:
        message = unquote(str(error))
        broken = next((file for file in files if file.path.rpartition("://")[2] in message), None)
        if broken is None or "FAILED_READ_FILE" not in message:
            raise
        cause = f"has a cell of more than {MAX_LINE:,} characters or an unclosed quote"
        raise InputError(
            f"{broken.name} {cause if 'exceeds the max' in message else 'is truncated or corrupt'}."
        ) from None
    finally:
        context.setLogLevel("WARN")
        conf.unset(_BATCH_BYTES)


def tally(parts: DataFrame, files: list[SourceFile]) -> dict[str, Tally]:
    """For each file: its rows, and their counts by reason for rejection, by month and by what their dates show."""
    tallies: dict[str, Tally] = {
        file.id: {"name": file.name, "table": file.layout, "rows": 0}
        | {"rejected": Counter(), "months": Counter(), "orders": Counter()}
        for file in files
    }
    for file_id, content in _counts(parts, files):
        found = tallies[file_id]
        for group in pq.ParquetFile(pa.py_buffer(content)).read().to_pylist():
            count = group["count_all"]
            found["rows"] += count
            if group["order"] is not None:
                found["orders"][ORDERS[group["order"]]] += count
            if group["reason"]:
                found["rejected"][group["reason"]] += count
            elif group["month"]:
                found["months"][f"{group['month']:%Y-%m}"] += count
    return tallies


def check_date_order(tallies: dict[str, Tally], source: Source) -> None:
    if source.date_order:
        return
    source_is_month_first = any(found["orders"].get(MONTH_FIRST) for found in tallies.values())
    for found in tallies.values():
        orders: Counter[str] = Counter(found["orders"])
        # One stray 13/01 among a million good dates is a typing error, and only that row is rejected.
        if orders[DAY_FIRST] * 100 > orders[MONTH_FIRST]:
            raise InputError(f"{found['name']} has dates with the day first. Set source.date_order: day_first.")
        settled = orders[MONTH_FIRST] or (source_is_month_first and orders[EITHER_ORDER] < _FEW_DATES)
        if orders[EITHER_ORDER] and not settled:
            raise InputError(
                f"The dates in {found['name']} could have the month or the day first. "
                "Set source.date_order to month_first or day_first."
            )


def _allowed(file_rows: int, all_rows: int, share: float) -> float:
    """A small file may have a few bad rows, if they are a small share of the whole source and not most of the file."""
    return max(share * file_rows, min(share * all_rows, file_rows / 2, _FEW_ROWS))


def too_many_rejects(tallies: dict[str, Tally], source: Source) -> str | None:
    """Judged file by file, so that one bad file does not hide among many good ones."""
    all_rows = sum(found["rows"] for found in tallies.values())
    for found in tallies.values():
        rejected: Counter[str] = Counter(found["rejected"])
        for fault in (LINE_TOO_LONG, UNCLOSED_QUOTE):
            if rejected[fault]:
                raise InputError(f"{found['name']} has {fault}.")
        if rejected.total() > _allowed(found["rows"], all_rows, source.max_reject_share):
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in rejected.most_common(3))
            return (
                f"{rejected.total():,} of the {found['rows']:,} rows of {found['name']} cannot be read, more than "
                f"source.max_reject_share ({source.max_reject_share:g}) allows: {reasons}."
            )
    return None
