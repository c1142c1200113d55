"""A source's catalog tables and data frames become Parquet files in the workspace, and are then read as files are."""

import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.ingest import SnapshotRequest, Snapshots
from stablerisk.shared.storage.files import write_bytes
from stablerisk.shared.study.source import GivenFrame, Source, TableFile


def with_named_frames(source: Source) -> tuple[Source, dict[str, Any]]:
    """The source with a name in place of each data frame, and the frames by those names."""
    frames: dict[str, Any] = {}

    def named(entry: TableFile | None) -> TableFile | None:
        if entry is None or not isinstance(entry.table, GivenFrame):
            return entry
        frame = entry.table.frame
        name = next((name for name, other in frames.items() if other is frame), f"frame{len(frames) + 1}")
        frames[name] = frame
        return entry.model_copy(update={"table": name})

    entries = {"subjects": named(source.subjects), "follow_up": named(source.follow_up)}
    return source.model_copy(update=entries | {"events": tuple(map(named, source.events))}), frames


def _save(name: str, frame: Any, folder: UPath) -> UPath:
    content = pa.BufferOutputStream()
    try:
        pq.write_table(pa.table(frame), content)
    except (pa.ArrowException, ValueError):
        raise InputError(f"The source's {name} has a column of mixed types, or two of one name.") from None
    write_bytes(folder / name / "rows.parquet", content.getvalue().to_pybytes())
    return folder / name


def take_snapshots(
    source: Source, frames: dict[str, Any], folder: UPath, run_job: Callable[[SnapshotRequest, UPath], Snapshots]
) -> dict[str, UPath]:
    """Each table's folder, by its name in the source."""
    in_spark = {name: frame for name, frame in frames.items() if hasattr(frame, "sparkSession")}
    found = {name: _save(name, frame, folder) for name, frame in frames.items() if name not in in_spark}
    prefix = f"{source.catalog}." if source.catalog else ""
    tables = {entry.table: prefix + entry.table for entry in source.entries if entry.table and entry.table not in found}
    if not tables and (source.format == "table" or not source.catalog):
        return found
    try:
        for name, frame in in_spark.items():
            tables[name] = f"stablerisk_{uuid.uuid4().hex}"
            frame.createTempView(tables[name])
        copied = run_job(SnapshotRequest(tables=tables, database=source.catalog, format=source.format), folder)
    finally:
        for name, frame in in_spark.items():
            frame.sparkSession.catalog.dropTempView(tables[name])
    return found | {name: UPath(path) for name, path in copied.folders.items()}
