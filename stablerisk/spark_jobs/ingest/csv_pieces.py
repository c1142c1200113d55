"""The rows of a block of a CSV file."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import csv
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.opening import codec_name, open_bytes
from stablerisk.spark_jobs.ingest import blocks
from stablerisk.spark_jobs.ingest.csv_lines import Lines
from stablerisk.spark_jobs.ingest.pieces import Piece

_REPEATED_TEXT = pa.dictionary(pa.int32(), pa.string())


def _chunks(file: IO[bytes], block: blocks.Block, lines: Lines) -> Iterator[bytes]:
    if not block.start and block.end is None:
        yield from iter(lambda: file.read(blocks.BLOCK_BYTES), b"")
        return
    start = lines.row_start(file, block.start) if block.start else 0
    end = file.seek(0, 2) if block.end is None else lines.row_start(file, block.end)
    # A block is usually a little longer than planned, and should still be one chunk.
    most = blocks.BLOCK_BYTES * 9 // 8
    file.seek(start)
    for offset in range(start, end, most):
        yield file.read(min(most, end - offset))


def _parse(text: bytes, block: blocks.Block, quoting: bool) -> tuple[pa.Table, list[int]]:
    """The rows that have the header's number of fields, and the numbers of the others."""
    malformed = []

    def note(row: csv.InvalidRow) -> str:
        malformed.append(row.number - 1)
        return "skip"

    header = block.header
    wanted = {name: repeats for name, repeats in block.columns.items() if name in header.columns}
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=header.columns),
        csv.ParseOptions(
            delimiter=header.separator,
            quote_char='"' if quoting else False,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types={name: _REPEATED_TEXT if repeats else pa.string() for name, repeats in wanted.items()},
            include_columns=list(wanted),
        ),
    )
    return table, malformed


def _piece(text: bytes, block: blocks.Block, lines: Lines, quoting: bool) -> Piece:
    ends = line_ends = lines.line_ends(text)
    try:
        table, malformed = _parse(text, block, quoting and b'"' in text)
    except pa.ArrowInvalid:
        lines.row_ends(text, line_ends)
        raise
    rows = table.num_rows + len(malformed)
    if rows != len(line_ends) or lines.ends_in_a_quote(text):
        ends = lines.row_ends(text, line_ends)
    if rows != len(ends):
        raise InputError(f"{block.file.name} has {len(ends) - rows:,} lines that cannot be accounted for.")

    def texts(numbers: list[int]) -> list[str]:
        return [text[ends[number - 1] + 1 if number else 0 : ends[number]].decode() for number in numbers]

    def parsed_texts(numbers: np.ndarray) -> list[str]:
        return texts(np.delete(np.arange(rows), malformed)[numbers].tolist())

    return Piece(table, parsed_texts, texts(malformed))


def csv_pieces(block: blocks.Block, encoding: str) -> Iterator[Piece]:
    header = block.header
    quoting = header.is_quoted or not (block.layout.unquoted_with_tabs and header.separator == "\t")
    lines = Lines(header, block.file.name, quoting)
    above = 0 if block.start else header.top_lines
    with open_bytes(UPath(block.file.path)) as file:
        for text in lines.texts(_chunks(file, block, lines), codec_name(encoding)):
            first = 0
            while above and first < len(text):
                first = text.find(b"\n", first) + 1 or len(text)
                above -= 1
            if first < len(text):
                yield _piece(lines.ended(text[first:]), block, lines, quoting)
