"""Scores as levels that all workers agree on, so that a ranking metric is a function of sums, and no row travels."""

from collections.abc import Sequence

import numpy as np

from stablerisk.ray_training.fitting.group import Group

# Up to this many marked rows, each has a level of its own. Past it, evenly spaced ones do.
MOST_MARKS = 16_384


def totals(cell: np.ndarray, count: int, weight: np.ndarray, group: Group) -> np.ndarray:
    """The weight in each of `count` cells, over all workers. The last axis of `weight` is this worker's rows."""
    sums = [np.bincount(cell, each, count) for each in np.atleast_2d(weight)]
    return np.asarray(group.sum(sums)).reshape(*weight.shape[:-1], count)


def _keys(date: np.ndarray | float, score: np.ndarray) -> np.ndarray:
    """Complex numbers sort by their real part first: here by date, and then from the highest score down."""
    keys = np.empty(len(score), complex)
    keys.real = date
    keys.imag = -score
    return keys


def _spaced(keys: np.ndarray, group: Group) -> np.ndarray:
    step = max(-(-int(group.sum(len(keys))) // MOST_MARKS), 1)
    # Workers start at different places, or all would offer the same quantiles.
    return group.distinct(np.sort(keys)[step * group.rank // group.size :: step])


class Levels:
    """By date, from the highest score down: a level for each marked row's score, and one for the rows before the next.

    >>> Levels(np.array([9.0, 7, 7, 5, 4, 1]), [np.array([0, 1, 0, 0, 0, 1], bool)], Group()).of_rows.tolist()
    [1, 2, 2, 3, 3, 4]
    """

    def __init__(
        self, score: np.ndarray, marks: Sequence[np.ndarray | slice], group: Group, date: np.ndarray | None = None
    ) -> None:
        keys = _keys(0 if date is None else date, score.astype(float))
        dates = np.zeros(1) if date is None else group.distinct(keys.real)
        tops = _keys(dates, np.full(len(dates), np.inf))
        edges = np.unique(np.concatenate([tops, *(_spaced(keys[marked], group) for marked in marks)]))
        edge = np.searchsorted(edges, keys, side="right") - 1
        self.group = group
        self.of_rows = 2 * edge + (keys != edges[edge])
        # The score of each even level. The odd level after it lies below that.
        self.scores = np.repeat(-edges.imag, 2)
        self.date_starts = 2 * np.searchsorted(edges, tops)
        self.date = np.repeat(np.searchsorted(dates, edges.real), 2)

    def __len__(self) -> int:
        return len(self.scores)

    def totals(self, weight: np.ndarray) -> np.ndarray:
        return totals(self.of_rows, len(self), weight, self.group)

    def by_class(self, is_case: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of the cases, and of the others, at each level."""
        both = totals(self.of_rows + len(self) * is_case, 2 * len(self), weight, self.group)
        return both[..., len(self) :], both[..., : len(self)]

    def by_date(self, amounts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(amounts, self.date_starts, axis=-1)

    def above(self, amounts: np.ndarray) -> np.ndarray:
        """For each level, the sum of the amounts at the higher levels of its date."""
        before = amounts.cumsum(axis=-1) - amounts
        return np.asarray(before - before[..., self.date_starts[self.date]])
