"""Delta tables without Spark: reading them, and committing Parquet files that an engine wrote."""

import os
import time
import uuid
from collections.abc import Container, Iterator, Sequence
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema
from deltalake.transaction import AddAction, create_table_with_add_actions
from upath import UPath

from stablerisk.shared.storage.files import is_local

PARTITION = "file_id"


def storage_options(table: UPath) -> dict[str, str] | None:
    """Credentials come from the environment; an endpoint that the user wrote as http is allowed to be http."""
    plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    return {"allow_http": "true"} if plain_http and not is_local(table) else None


def exists(table: UPath) -> bool:
    table.fs.invalidate_cache()
    return bool(list((table / "_delta_log").glob("*.json")))


def open_table(table: UPath) -> DeltaTable:
    return DeltaTable(str(table), storage_options=storage_options(table))


def data_files(table: UPath) -> list[UPath]:
    paths = pa.table(open_table(table).get_add_actions()).column("path").to_pylist()
    return [table / unquote(path) for path in sorted(paths)]


def read_batches(table: UPath, columns: Sequence[str] | None = None, rows: int = 16_384) -> Iterator[pa.RecordBatch]:
    for path in data_files(table):
        with path.open("rb") as file:
            yield from pq.ParquetFile(file).iter_batches(rows, columns=columns)


def read_frame(table: UPath, columns: Sequence[str] | None = None) -> pd.DataFrame:
    batches = list(read_batches(table, columns))
    if not batches:
        return pd.DataFrame(columns=columns or [field.name for field in open_table(table).schema().fields])
    return pa.Table.from_batches(batches).to_pandas()


def new_part_folder(table: UPath) -> UPath:
    return table / f"part-{uuid.uuid4().hex[:12]}"


def write_part(folder: UPath, name: str, part: pa.Table) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.parquet").open("wb") as file:
        pq.write_table(part, file)


def commit(
    table: UPath, folder: UPath, schema: Schema, keep: Sequence[str] | None = None, names: Container[str] | None = None
) -> None:
    """Make the Parquet files under `folder`, or those of them in `names`, the table's content, in one commit.

    With `keep`, the table is partitioned by source file, and the rows of those files stay.
    """
    folder.fs.invalidate_cache()
    actions = []
    for path, info in folder.fs.find(folder.path, detail=True).items():
        if path.endswith(".parquet") and (names is None or path.rpartition("/")[2] in names):
            relative = path[len(table.path) + 1 :]
            partitions = dict(step.split("=") for step in relative.split("/") if "=" in step)
            actions.append(AddAction(relative, info["size"], partitions, int(time.time() * 1000), True, "{}"))
    partition_by = [] if keep is None else [PARTITION]
    if not exists(table):
        options = storage_options(table)
        create_table_with_add_actions(str(table), schema, actions, "error", partition_by, storage_options=options)
    elif keep:
        target = open_table(table)
        # deltalake would accept an append of another shape.
        if [field.name for field in target.schema().fields] != [field.name for field in schema.fields]:
            raise RuntimeError(f"The new rows do not have the columns of {table.name}.")
        target.delete(other_files(keep))
        target.create_write_transaction(list(actions), "append", schema, partition_by)
    else:
        open_table(table).create_write_transaction(list(actions), "overwrite", schema, partition_by)


def other_files(keep: Sequence[str]) -> str:
    """A predicate for the rows of every source file but those kept. File ids are hexadecimal, so safe to quote."""
    return f"{PARTITION} NOT IN ({', '.join(repr(file_id) for file_id in [*keep, ''])})"
