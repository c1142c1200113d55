"""Delta tables. Tasks write Parquet files, and one atomic commit makes them the table's content."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import credentials
from stablerisk.shared.storage.files import is_local

# Spark's tasks import this module for its Parquet files, and would wait for these two to load.
if TYPE_CHECKING:
    import pandas as pd
    from deltalake import DeltaTable

# A table's files by their path inside it, each with its size in bytes.
FileSizes = dict[str, int]


def storage_options(table: UPath) -> dict[str, str] | None:
    """On AWS, deltalake finds and renews credentials itself. At another endpoint it reads no profile or token file."""
    found = {} if is_local(table) else credentials.resolved()
    if "AWS_ENDPOINT_URL" not in found:
        return None
    return found | {"allow_http": str(found["AWS_ENDPOINT_URL"].startswith("http://")).lower()}


def exists(table: UPath) -> bool:
    table.fs.invalidate_cache()
    return bool(list((table / "_delta_log").glob("*.json")))


def open_table(table: UPath) -> "DeltaTable":
    from deltalake import DeltaTable

    return DeltaTable(str(table), storage_options=storage_options(table))


def committed_files(table: UPath) -> FileSizes:
    actions = pa.table(open_table(table).get_add_actions())
    return dict(sorted(zip(map(unquote, actions["path"].to_pylist()), actions["size_bytes"].to_pylist(), strict=True)))


def files_present(table: UPath) -> FileSizes:
    """The Parquet files in the table's folder, committed or not."""
    table.fs.invalidate_cache()
    found = {path[len(table.path) + 1 :]: info["size"] for path, info in table.fs.find(table.path, detail=True).items()}
    return {name: size for name, size in found.items() if name.endswith(".parquet") and "_delta_log" not in name}


def is_whole(table: UPath) -> bool:
    """Whether the log opens, and every file that it names is there at its full size."""
    from deltalake.exceptions import DeltaError

    try:
        return exists(table) and committed_files(table).items() <= files_present(table).items()
    except DeltaError:
        return False


def data_files(table: UPath) -> list[UPath]:
    return [table / name for name in committed_files(table)]


def read_file(path: UPath, columns: Sequence[str] | None = None, as_dictionary: Sequence[str] = ()) -> pa.Table:
    with pa.OSFile(str(path)) if is_local(path) else path.open("rb") as file:
        try:
            parquet = pq.ParquetFile(file, read_dictionary=as_dictionary, page_checksum_verification=True)
            return parquet.read(columns, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            # A system's own errors, such as a lost connection, have a number and say nothing about the file.
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{path} is damaged. Delete it, and the next command rebuilds its table.") from None


def write_file(folder: UPath, prefix: str, rows: pa.Table) -> FileSizes:
    """Under a new name, so that a task that is tried twice overwrites nothing."""
    content = pa.BufferOutputStream()
    pq.write_table(
        rows,
        content,
        row_group_size=2**26,
        dictionary_pagesize_limit=2**28,
        write_batch_size=16_384,
        write_statistics=False,
        write_page_checksum=True,
        # Without Arrow's own schema, a dictionary column is plain text to every reader.
        store_schema=False,
    )
    name = f"{prefix}-{uuid.uuid4().hex[:12]}.parquet"
    folder.mkdir(parents=True, exist_ok=True)
    written = content.getvalue()
    with (folder / name).open("wb") as file:
        file.write(memoryview(written))
    return {name: written.size}


def read_batches(table: UPath, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    for path in data_files(table):
        yield from read_file(path, columns).to_batches()


def read_arrow(table: UPath, columns: Sequence[str] | None = None) -> pa.Table:
    if batches := list(read_batches(table, columns)):
        return pa.Table.from_batches(batches)
    schema = pa.schema(open_table(table).schema().to_arrow())
    return schema.empty_table().select(columns or schema.names)


def read_frame(table: UPath, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    return read_arrow(table, columns).to_pandas()


def commit_files(table: UPath, schema: pa.Schema, files: Mapping[str, int]) -> None:
    """Make these files the table's content. Files that are in it already stay as they are."""
    from deltalake import Schema
    from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

    now = int(time.time() * 1000)
    is_new = not exists(table)
    before = {} if is_new else committed_files(table)
    added = [AddAction(name, size, {}, now, True, "{}") for name, size in files.items() if name not in before]
    removed = [RemoveAction(name, True, now) for name in before if name not in files]
    if is_new:
        table.mkdir(parents=True, exist_ok=True)
        options = storage_options(table)
        create_table_with_add_actions(str(table), Schema.from_arrow(schema), added, "error", storage_options=options)
    elif added or removed:
        open_table(table).create_write_transaction([*added, *removed], "append", Schema.from_arrow(schema))


def write_table(table: UPath, rows: pa.Table) -> None:
    """For a table that is small enough to be one file."""
    commit_files(table, rows.schema, write_file(table, "part", rows))
