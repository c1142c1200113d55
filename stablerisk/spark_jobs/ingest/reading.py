"""Reading one block: each of its lines becomes records or a reject, or is a header or empty, or stops the run."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.assembly import assemble
from stablerisk.shared.sources.cells import Cells
from stablerisk.shared.sources.headers import clean_names, split_lines
from stablerisk.shared.sources.opening import faults_named
from stablerisk.shared.sources.records import REJECTS, Records
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.ingest.audit import Tally
from stablerisk.spark_jobs.ingest.blocks import Block, conventions
from stablerisk.spark_jobs.ingest.csv_pieces import csv_pieces
from stablerisk.spark_jobs.ingest.pieces import Piece, by_subject
from stablerisk.spark_jobs.ingest.readers import READERS
from stablerisk.spark_jobs.ingest.readers.base import Origin

WRONG_WIDTH = "the row does not have the header's number of fields"
# The last look-up table that this process read, by the ids of its files.
_look_ups: dict[tuple[str, ...], pl.DataFrame] = {}


def _pieces(source: Source, block: Block) -> Iterator[Piece]:
    with faults_named(block.file.name, source.encoding):
        if block.header.storage == "csv":
            pieces = csv_pieces(block, source.encoding)
        else:
            from stablerisk.spark_jobs.ingest.typed_pieces import typed_pieces

            pieces = typed_pieces(block, source)
        yield from by_subject(pieces, block.layout.columns[0]) if block.layout.by_subject else pieces


def _cells(source: Source, block: Block, table: pa.Table) -> Cells:
    """Folders give some columns, and a Delta table's older files may lack others."""
    partition = dict(block.header.partition)
    for name in block.columns.keys() - set(table.column_names):
        constant = pl.Series([partition.get(name)], dtype=pl.String).new_from_index(0, table.num_rows)
        table = table.append_column(name, constant.to_arrow())
    return Cells(table, block.header.all_columns, block.file.name, conventions(source, block.header))


def _is_row(text: str, block: Block) -> bool:
    """False for an empty line, and for a repeat of the lines at the top of the file."""
    header = block.header
    if header.storage != "csv":
        return True
    line = text.replace("\0", "").removeprefix("\ufeff")
    if not line.strip(f'{header.separator}" \t\xa0\x1a'):
        return False
    cells = clean_names(next(split_lines([line.replace("\n", " ")], header.separator)))
    if any(cells == clean_names(list(row)) for row in header.top_rows):
        return False
    if len(block.layout.missing(list(cells))) < len(block.layout.columns) - 1:
        raise InputError(f"{block.file.name} has a second header with other columns. Save each part as its own file.")
    return True


def _judge(cells: Cells, piece: Piece, block: Block) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Which rows are accepted, and each reject's reason and text. A row's first fault is its reason."""
    accepted = np.ones(cells.rows, bool)
    found = [(WRONG_WIDTH, text) for text in piece.malformed]
    for failed, reason in cells.rejections:
        numbers = np.flatnonzero(failed & accepted)
        accepted[numbers] = False
        found += [(reason, text) for text in piece.texts(numbers)] if len(numbers) else []
    return accepted, [(reason, text) for reason, text in found if _is_row(text, block)]


def _look_up(source: Source, blocks: tuple[Block, ...]) -> pl.DataFrame | None:
    """A row that is lost here would change the meaning of others, so none may be rejected."""
    key = tuple(block.file.id for block in blocks)
    if blocks and key not in _look_ups:
        frames = []
        for block in blocks:
            for piece in _pieces(source, block):
                cells = _cells(source, block, piece.table)
                table = READERS[source.format](cells, Origin(source, block.file)).look_up
                accepted, rejects = _judge(cells, piece, block)
                if rejects:
                    raise InputError(f"{block.file.name} has a row that cannot be read: {rejects[0][0]}.")
                frames += [] if table is None else [table.filter(accepted)]
        _look_ups.clear()
        _look_ups[key] = pl.concat(frames) if frames else pl.DataFrame()
    return _look_ups.get(key)


def read_block(source: Source, block: Block) -> Iterator[tuple[Records, Tally]]:
    """At least one item, so that a file without rows has a tally too."""
    file = block.file
    origin = Origin(source, file, _look_up(source, block.look_ups))
    is_empty = True
    for piece in _pieces(source, block):
        is_empty = False
        yield _read_piece(origin, block, piece)
    if is_empty:
        no_rows = pl.DataFrame(schema=dict.fromkeys(block.columns, pl.String)).to_arrow()
        yield _read_piece(origin, block, Piece(no_rows, lambda _: []))


def _read_piece(origin: Origin, block: Block, piece: Piece) -> tuple[Records, Tally]:
    file = block.file
    cells = _cells(origin.source, block, piece.table)
    parsed = READERS[origin.source.format](cells, origin)
    accepted, rejects = _judge(cells, piece, block)
    rejected = pl.DataFrame([(file.name, *reject) for reject in rejects], REJECTS, orient="row")
    tally = Tally(
        name=file.name,
        table=file.layout,
        rows=int(accepted.sum()) + len(rejects),
        rejected=Counter(reason for reason, _ in rejects),
        date_orders=cells.date_orders,
        stamp=block.stamp,
    )
    return assemble(parsed, cells.subject, accepted, rejected), tally
