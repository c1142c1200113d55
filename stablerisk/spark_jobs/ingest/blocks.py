"""Cutting a source's files into blocks that tasks read apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl
from upath import UPath

from stablerisk.shared.sources.cells import Cells, Conventions
from stablerisk.shared.sources.fingerprints import stamp
from stablerisk.shared.sources.headers import Header, read_header
from stablerisk.shared.sources.layouts import Layout, layouts_of
from stablerisk.shared.sources.opening import archive_of, codec_name, faults_named, is_packed, open_bytes
from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.ingest.readers import READERS
from stablerisk.spark_jobs.ingest.readers.base import Origin

BLOCK_BYTES = 32 * 2**20
# Rough ratios to plain CSV.
_PACKING = 5
_BYTES_A_CELL = 6


@dataclass(frozen=True)
class Block:
    file: SourceFile
    layout: Layout
    header: Header
    # The columns that the reader asks for, and whether each one's values are mostly repeats.
    columns: dict[str, bool]
    # About its bytes as plain CSV.
    size: int
    # Bytes of a CSV file or row groups of a Parquet file. Without an end, the block runs to the file's.
    start: int = 0
    end: int | None = None
    # The file's stamp before any of it was read.
    stamp: tuple[int, ...] = ()
    # One data file of a Delta table.
    delta_file: str | None = None
    look_ups: tuple["Block", ...] = ()


def conventions(source: Source, header: Header) -> Conventions:
    return Conventions(
        day_first=source.date_order == "day_first",
        day_zero=source.day_zero,
        icd10_from=source.icd10_from,
        decimal_mark="," if header.separator == ";" else ".",
        is_sas=header.storage == "sas",
        encoding=codec_name(source.encoding),
    )


def _columns_asked_for(source: Source, file: SourceFile, header: Header) -> dict[str, bool]:
    """Found by letting the reader read no rows, which also shows at once whether a column is missing."""
    no_rows = pl.DataFrame(schema=dict.fromkeys(filter(None, header.all_columns), pl.String)).to_arrow()
    cells = Cells(no_rows, header.all_columns, file.name, conventions(source, header))
    READERS[source.format](cells, Origin(source, file))
    return cells.asked_for


def _byte_ranges(whole: Block, path: UPath, encoding: str) -> Iterator[Block]:
    count = math.ceil(whole.size / BLOCK_BYTES)
    if is_packed(path) or "\r\n".encode(codec_name(encoding)) != b"\r\n" or whole.layout.by_subject:
        count = 1
    starts = [whole.size * number // count for number in range(count)]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        yield replace(whole, size=whole.size // count, start=start, end=end)


def _row_groups(whole: Block, path: UPath) -> Iterator[Block]:
    import pyarrow.parquet as pq

    with open_bytes(path) as file:
        metadata = pq.read_metadata(file)
    start = size = 0
    for group in range(metadata.num_row_groups):
        more = metadata.row_group(group).num_rows * len(whole.columns) * _BYTES_A_CELL
        if size and size + more > BLOCK_BYTES and not whole.layout.by_subject:
            yield replace(whole, size=size, start=start, end=group)
            start = group
            size = 0
        size += more
    yield replace(whole, size=size, start=start)


def _delta_files(whole: Block, path: UPath) -> list[Block]:
    """Data files can be read apart only if the table has no feature that changes what they hold."""
    from stablerisk.shared.sources.delta_tables import open_delta, plain_files

    with open_delta(path, whole.file.name) as table:
        files = None if whole.layout.by_subject else plain_files(table)
    if not files:
        return [replace(whole, size=BLOCK_BYTES)]
    return [
        block
        for file in files
        for block in _row_groups(
            replace(whole, header=replace(whole.header, partition=file.partition), delta_file=file.path),
            path / file.path,
        )
    ]


def _split(whole: Block, source: Source) -> list[Block]:
    path = UPath(whole.file.path)
    if whole.header.storage == "delta":
        return _delta_files(whole, path)
    if whole.header.storage == "parquet":
        return list(_row_groups(whole, path))
    whole = replace(whole, size=(archive_of(path) or path).stat().st_size * (_PACKING if is_packed(path) else 1))
    return list(_byte_ranges(whole, path, source.encoding)) if whole.header.storage == "csv" else [whole]


def plan_blocks(source: Source, files: Sequence[SourceFile], all_files: Sequence[SourceFile]) -> list[Block]:
    """Every file but a look-up table has at least one block."""
    layouts = {layout.name: layout for layout in layouts_of(source)}
    asked_for: dict[tuple[object, ...], dict[str, bool]] = {}

    def blocks_of(file: SourceFile, look_ups: tuple[Block, ...]) -> list[Block]:
        path = UPath(file.path)
        layout = layouts[file.layout]
        with faults_named(file.name):
            before = stamp(path)
            header = read_header(path, file.name, layout, source.encoding)
            alike = (file.layout, header.all_columns)
            if layout.is_look_up:
                asked_for[alike] = dict.fromkeys(layout.columns, False)
            elif alike not in asked_for:
                asked_for[alike] = _columns_asked_for(source, file, header)
            return _split(Block(file, layout, header, asked_for[alike], 0, stamp=before, look_ups=look_ups), source)

    references = [block for file in all_files if layouts[file.layout].is_look_up for block in blocks_of(file, ())]
    return [
        block
        for file in files
        if not layouts[file.layout].is_look_up
        for block in blocks_of(
            file, tuple(each for each in references if each.layout.name in layouts[file.layout].joins)
        )
    ]
