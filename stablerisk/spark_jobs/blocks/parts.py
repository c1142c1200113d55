"""Parts: Parquet files that travel through Spark as bytes, each one row with its table and its source file."""

import uuid
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

Batches = Iterator[pa.RecordBatch]
PARTITION = "file_id"
PARTS = pa.schema({"table": pa.string(), PARTITION: pa.string(), "content": pa.binary()})
_ROWS_A_BLOCK = 2_000_000


def as_part(table: str, file_id: str | None, rows: pa.Table) -> pa.RecordBatch:
    content = pa.BufferOutputStream()
    # Without Arrow's own schema, a dictionary column is plain text to every reader.
    pq.write_table(rows, content, row_group_size=2 * _ROWS_A_BLOCK, store_schema=False, write_statistics=False)
    return pa.record_batch([[table], [file_id], [content.getvalue().to_pybytes()]], schema=PARTS)


def save(folder: str, partitioned: bool, batches: Batches) -> Batches:
    """Gives the files' names, so that those of an attempt that failed are left out."""
    for batch in batches:
        for file_id, content in zip(batch[PARTITION].to_pylist(), batch["content"], strict=True):
            place = UPath(folder) / f"{PARTITION}={file_id}" if partitioned else UPath(folder)
            name = f"{uuid.uuid4().hex}.parquet"
            place.mkdir(parents=True, exist_ok=True)
            (place / name).write_bytes(content.as_py())
            yield pa.record_batch({"name": [name]})


def unpack(batches: Batches) -> Batches:
    """The rows of the parts, each with its source file."""
    for batch in batches:
        for file_id, content in zip(batch[PARTITION], batch["content"], strict=True):
            for rows in pq.ParquetFile(content.as_buffer()).iter_batches():
                yield rows.append_column(PARTITION, pa.repeat(file_id, len(rows)))


def map_blocks(function: Callable[[pa.Table], pa.Table], columns: list[str], batches: Batches) -> Batches:
    """`function` of each block of each file. Text comes as dictionaries, so work on it is done once for each value."""
    for batch in batches:
        for content in batch["content"]:
            file = pq.ParquetFile(content.as_buffer(), read_dictionary=columns)
            for rows in file.iter_batches(_ROWS_A_BLOCK, columns=columns):
                yield from function(pa.table(rows)).to_batches()
