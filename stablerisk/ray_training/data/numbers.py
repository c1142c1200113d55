"""Each cohort row's numbers, by name, as they were known on its date. A row holds only those that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stablerisk.shared.ragged import ranges

# Something that happened so many days ago has half the recency of something that happened on the day.
_HALF_RECENCY_DAYS = 180
_PAIRS_AT_ONCE = 2_000_000


def recency(days_ago: np.ndarray) -> np.ndarray:
    """It falls from 1 towards 0, which stands for never.

    >>> recency(np.array([0, 180, 540])).tolist()
    [1.0, 0.5, 0.25]
    """
    return np.asarray(1 / (1 + days_ago / _HALF_RECENCY_DAYS))


def in_chunks(sizes: np.ndarray) -> Iterator[slice]:
    """Runs of rows whose sizes add up to a bounded number. There is always one."""
    totals = np.cumsum(sizes)
    cuts = np.searchsorted(totals, np.arange(_PAIRS_AT_ONCE, sizes.sum(), _PAIRS_AT_ONCE)).tolist()
    return map(slice, [0, *cuts], [*cuts, len(sizes)])


@dataclass(frozen=True)
class Askers:
    """Rows, each of which sees its subject's events that are dated by `day` and were known by `known_by`."""

    subject: np.ndarray
    day: np.ndarray
    known_by: np.ndarray

    def __len__(self) -> int:
        return len(self.subject)

    def in_view(
        self, subject: np.ndarray, day: np.ndarray, known: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of a row and the place of an event that it sees, in order. The events are sorted by subject."""
        starts = np.searchsorted(subject, self.subject)
        ends = np.searchsorted(subject, self.subject, side="right")
        for some in in_chunks(ends - starts):
            rows = np.repeat(np.arange(some.start, some.stop), ends[some] - starts[some])
            places = ranges(starts[some], ends[some])[0]
            is_seen = (day[places] <= self.day[rows]) & (known[places] <= self.known_by[rows])
            if is_seen.any():
                yield rows[is_seen], places[is_seen]


@dataclass(frozen=True)
class Found:
    """Some numbers of some rows. `column` holds places in `names`."""

    names: Sequence[str]
    row: np.ndarray
    column: np.ndarray
    value: np.ndarray


@dataclass(frozen=True, eq=False)
class Numbers:
    """Rows x `names`, laid out as a sparse matrix is. A 0 that is held differs from a number that is absent."""

    names: Sequence[str] = ()
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    columns: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    values: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    @classmethod
    def of(cls, rows: int, pieces: Sequence[Found]) -> "Numbers":
        names = sorted({name for piece in pieces for name in piece.names})
        row = np.concatenate([np.empty(0, np.int64), *(piece.row for piece in pieces)])
        order = np.argsort(row, kind="stable")
        columns = [_places(piece.names, names)[piece.column] for piece in pieces]
        return cls(
            names,
            np.append(0, np.cumsum(np.bincount(row, minlength=rows))),
            np.concatenate([np.empty(0, np.int32), *columns])[order],
            np.concatenate([np.empty(0), *(piece.value for piece in pieces)], dtype=np.float32)[order],
        )

    @classmethod
    def stacked(cls, blocks: Sequence["Numbers"]) -> "Numbers":
        names = sorted({name for block in blocks for name in block.names})
        sizes = np.concatenate([[0], *(np.diff(block.offsets) for block in blocks)])
        columns = [_places(block.names, names)[block.columns] for block in blocks]
        return cls(
            names,
            np.cumsum(sizes),
            np.concatenate([np.empty(0, np.int32), *columns]),
            np.concatenate([np.empty(0, np.float32), *(block.values for block in blocks)]),
        )

    def of_rows(self, rows: np.ndarray, names: Sequence[str]) -> Iterator[Found]:
        """Those of `names` that these rows have. A `row` of the answer is a place in `rows`."""
        wanted = _places(self.names, names)
        starts = self.offsets[rows]
        ends = self.offsets[rows + 1]
        for some in in_chunks(ends - starts):
            places = ranges(starts[some], ends[some])[0]
            row = np.repeat(np.arange(some.start, some.stop), ends[some] - starts[some])
            column = wanted[self.columns[places]]
            yield Found(names, row[column >= 0], column[column >= 0], self.values[places[column >= 0]])


def _places(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place = {name: number for number, name in enumerate(among)}
    return np.array([place.get(name, -1) for name in names], np.int32)
