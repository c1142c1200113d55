"""A column as its distinct values, so that plain Python can read each of them once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

T = TypeVar("T", covariant=True)
R = TypeVar("R")
# Up to this many possible pairs, marking those that occur is cheaper than sorting the rows.
_FEW_PAIRS = 2**22


@dataclass(frozen=True)
class Distinct(Generic[T]):
    """Row `n` holds `values[index[n]]`.

    >>> Distinct.of(pl.Series(["a", "b", "a"])).map(str.upper).series(pl.String).to_list()
    ['A', 'B', 'A']
    """

    values: Sequence[T]
    index: np.ndarray

    @staticmethod
    def constant(value: R, rows: int) -> "Distinct[R]":
        return Distinct([value], np.broadcast_to(np.intp(0), rows))

    @staticmethod
    def of(column: pl.Series) -> "Distinct[Any]":
        if column.null_count() == len(column):
            return Distinct.constant(None, len(column))
        return Distinct.of_dictionary(column.to_arrow().dictionary_encode())

    @staticmethod
    def of_dictionary(column: pa.DictionaryArray) -> "Distinct[Any]":
        values = pl.Series(column.dictionary).to_list()
        index = pl.Series(column.indices)
        if index.has_nulls():
            index = index.cast(pl.Int64).fill_null(len(values))
            values.append(None)
        return Distinct(values, index.to_numpy().astype(np.intp))

    @property
    def is_constant(self) -> bool:
        return len(self.values) == 1

    def map(self, function: Callable[[T], R]) -> "Distinct[R]":
        return Distinct([function(value) for value in self.values], self.index)

    def merged(self) -> "Distinct[T]":
        """The same column, with equal values listed once."""
        places = {value: place for place, value in enumerate(dict.fromkeys(self.values))}
        if len(places) == 1:
            return Distinct.constant(self.values[0], len(self.index))
        if len(places) == len(self.values):
            return self
        return Distinct(list(places), self.map(places.__getitem__).array(np.intp))

    def array(self, dtype: Any) -> np.ndarray:
        values = np.array(self.values, dtype)
        return np.broadcast_to(values, len(self.index)) if self.is_constant else values.take(self.index)

    def series(self, dtype: Any) -> pl.Series:
        values = pl.Series(self.values, dtype=dtype)
        if self.is_constant or (self.values and values.null_count() == len(values)):
            return values.new_from_index(0, len(self.index))
        return values.gather(self.index)

    def where(self, test: Callable[[T], object]) -> np.ndarray:
        passes = [bool(test(value)) for value in self.values]
        if any(passes) and not all(passes):
            return np.array(passes).take(self.index)
        return np.broadcast_to(any(passes), len(self.index))

    def counts(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.values))


def _paired(left: Distinct[tuple[Any, ...]], right: Distinct[Any]) -> Distinct[tuple[Any, ...]]:
    if right.is_constant:
        return left.map(lambda values: (*values, right.values[0]))
    if left.is_constant:
        return right.map(lambda value: (*left.values[0], value))
    width = len(right.values)
    pairs = left.index * width + right.index
    if len(left.values) * width <= _FEW_PAIRS:
        occurs = np.zeros(len(left.values) * width, bool)
        occurs[pairs] = True
        found = np.flatnonzero(occurs)
        index = (np.cumsum(occurs) - 1).take(pairs)
    else:
        found, index = np.unique(pairs, return_inverse=True)
    return Distinct([(*left.values[pair // width], right.values[pair % width]) for pair in found.tolist()], index)


def combine(function: Callable[..., R], first: Distinct[Any], *others: Distinct[Any]) -> Distinct[R]:
    """Call `function` once for each combination of values that some row has.

    >>> sides = Distinct.of(pl.Series(["left", "right", "left"]))
    >>> combine("{} {}".format, sides, Distinct.of(pl.Series(["arm", "arm", "leg"]))).series(pl.String).to_list()
    ['left arm', 'right arm', 'left leg']
    """
    if all(other.is_constant for other in others):
        constants = [other.values[0] for other in others]
        return Distinct([function(value, *constants) for value in first.values], first.index)
    rows: Distinct[tuple[Any, ...]] = first.map(lambda value: (value,))
    for other in others:
        rows = _paired(rows, other)
    return Distinct([function(*values) for values in rows.values], rows.index)


def first_filled(first: Distinct[R | None], *others: Distinct[R | None]) -> Distinct[R | None]:
    for other in others:
        first = combine(lambda one, another: another if one is None else one, first.merged(), other.merged())
    return first.merged()
