"""Some rows of a file, few enough to hold in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

Texts = Callable[[np.ndarray], list[str]]


@dataclass(frozen=True)
class Piece:
    # The columns that the reader asks for, by their lower-case names.
    table: pa.Table
    # The rows with these numbers, as text for `rejects`.
    texts: Texts
    # Lines without the header's number of fields, which are not in `table`.
    malformed: list[str] = field(default_factory=list)


def _joined(first: Piece, second: Piece) -> Piece:
    rows = first.table.num_rows
    return Piece(
        pa.concat_tables([first.table, second.table], promote_options="permissive"),
        lambda numbers: first.texts(numbers[numbers < rows]) + second.texts(numbers[numbers >= rows] - rows),
        second.malformed,
    )


def _from_row(piece: Piece, first: int) -> Piece:
    texts = piece.texts(np.arange(first, piece.table.num_rows))
    return Piece(piece.table.slice(first), lambda numbers: [texts[number] for number in numbers])


def by_subject(pieces: Iterator[Piece], column: str) -> Iterator[Piece]:
    """The same rows, cut only where the subject changes."""
    held = next(pieces, None)
    if held is None:
        return
    for piece in pieces:
        runs = pl.Series(held.table[column]).rle()
        first = held.table.num_rows - (runs[-1]["len"] if len(runs) else 0)
        yield Piece(held.table.slice(0, first), held.texts, held.malformed)
        held = _joined(_from_row(held, first), piece)
    yield held
