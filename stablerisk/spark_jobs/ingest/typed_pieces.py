"""The rows of a block of a Parquet file, a Delta table or a SAS file."""

import re
from collections.abc import Iterator
from datetime import date

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import clean_names
from stablerisk.shared.sources.opening import open_bytes, open_sas
from stablerisk.shared.sources.typed_cells import as_text
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.ingest.blocks import Block
from stablerisk.spark_jobs.ingest.pieces import Piece

PIECE_CELLS = 6_000_000
_SAS_SECONDS = re.compile(r"DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|[EB]8601(D[NTXZ]|LX)|NLDATM.*|IS8601D[NTZ]")
_SAS_DAYS = re.compile(r"DATE|(DDMMYY|MMDDYY|YYMMDD)[A-Z]?|([EB]|IS)8601DA|WORDDAT[EX]|WEEKDAT[EX]|NLDATE.*|MONYY")
_SAS_DAY_ZERO = (date(1960, 1, 1) - date(1970, 1, 1)).days


def _piece(table: pa.Table, block: Block) -> Piece:
    table = table.rename_columns(list(clean_names(table.column_names)))

    def texts(numbers: np.ndarray) -> list[str]:
        columns = (column.combine_chunks() for column in table.take(pl.Series(numbers).to_arrow()).columns)
        cells = [as_text(column, "latin-1", block.file.name).fill_null("") for column in columns]
        return pl.select(pl.concat_str(cells, separator=",")).to_series().to_list()

    return Piece(table, texts)


def _asked_for(names: list[str], block: Block) -> list[str]:
    return [name for name, clean in zip(names, clean_names(names), strict=True) if clean in block.columns]


def _parquet(block: Block, path: UPath) -> Iterator[pa.Table]:
    with open_bytes(path) as file:
        metadata = pq.read_metadata(file)
        schema = metadata.schema.to_arrow_schema()
        names = _asked_for(schema.names, block)
        texts = [name for name in names if schema.field(name).type in (pa.string(), pa.large_string())]
        repeated = [name for name in texts if block.columns[name.strip().lower()]]
        # Nanoseconds cannot hold the year 9999, which Spark's old timestamps may.
        reader = pq.ParquetFile(file, metadata=metadata, read_dictionary=repeated, coerce_int96_timestamp_unit="us")
        groups = list(range(metadata.num_row_groups))[block.start : block.end]
        for batch in reader.iter_batches(PIECE_CELLS // len(block.columns), groups, names, use_threads=False):
            yield pa.Table.from_batches([batch])


def _delta(block: Block, path: UPath) -> Iterator[pa.Table]:
    from deltalake import QueryBuilder

    from stablerisk.shared.sources.delta_tables import open_delta

    with open_delta(path, block.file.name) as table:
        names = _asked_for([field.name for field in table.schema().fields], block)
        quoted = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
        held: list[pa.RecordBatch] = []
        for batch in QueryBuilder().register("source", table).execute(f"SELECT {quoted} FROM source"):
            held.append(pa.record_batch(batch))
            if sum(map(len, held)) * len(names) >= PIECE_CELLS:
                yield pa.Table.from_batches(held)
                held = []
        if held:
            yield pa.Table.from_batches(held)


def _sas_column(cells: pa.Array, sas_format: str, encoding: str, name: str) -> pa.Array:
    family = sas_format.upper().rstrip("0123456789.")
    if pa.types.is_binary(cells.type):
        return as_text(cells, encoding, name).to_arrow()
    if pa.types.is_floating(cells.type) and (_SAS_SECONDS.fullmatch(family) or _SAS_DAYS.fullmatch(family)):
        days = pl.Series(cells) // (86_400 if _SAS_SECONDS.fullmatch(family) else 1) + _SAS_DAY_ZERO
        return days.clip(-(10**7), 10**7).cast(pl.Int32).cast(pl.Date).to_arrow()
    return cells


def _sas(block: Block, path: UPath, source: Source) -> Iterator[pa.Table]:
    with open_sas(path, block.file.name) as reader:
        formats = {str(column.name): str(column.format) for column in reader.columns}
        # The file names its own encoding, which the study's overrules.
        is_named = source.encoding == "utf-8" and not reader.inferred_encoding.startswith("unknown")
        encoding = reader.inferred_encoding if is_named else source.encoding
        rows = 0
        while len(chunk := reader.read(PIECE_CELLS // len(formats))):
            rows += len(chunk)
            yield pa.table(
                {
                    name: _sas_column(pa.array(chunk[name]), formats[name], encoding, block.file.name)
                    for name in _asked_for(list(formats), block)
                }
            )
        if rows != reader.row_count:
            raise InputError(f"{block.file.name} is truncated: it has fewer rows than its header says.")


def typed_pieces(block: Block, source: Source) -> Iterator[Piece]:
    path = UPath(block.file.path)
    if block.header.storage == "sas":
        tables = _sas(block, path, source)
    elif block.header.storage == "delta" and not block.delta_file:
        tables = _delta(block, path)
    else:
        tables = _parquet(block, path / block.delta_file if block.delta_file else path)
    return (_piece(table, block) for table in tables)
