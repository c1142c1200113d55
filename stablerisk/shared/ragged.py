"""Many subjects' sorted days in one array, and the slices of it that belong to each."""

from typing import Any

import numpy as np

# A key packs an owner (a subject, or a cohort row) with a day from 1970, so that one search serves all owners.
_DAY_BITS = 23
LAST_DAY = 2 ** (_DAY_BITS - 1) - 1
FIRST_DAY = -LAST_DAY - 1


def day_keys(owners: np.ndarray, days: Any) -> np.ndarray:
    """Whole numbers that sort by owner and then by day.

    >>> keys = day_keys(np.array([0, 1]), np.array([20_000, -5]))
    >>> owners_of(keys).tolist(), days_of(keys).tolist()
    ([0, 1], [20000, -5])
    """
    keys = owners.astype(np.int64)
    keys <<= _DAY_BITS
    keys += days
    keys -= FIRST_DAY
    return keys


def owners_of(keys: np.ndarray) -> np.ndarray:
    return keys >> _DAY_BITS


def days_of(keys: np.ndarray) -> np.ndarray:
    return (keys & (2**_DAY_BITS - 1)) + FIRST_DAY


def starts_of_runs(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges one after another, and the offset at which each begins.

    >>> [each.tolist() for each in ranges(np.array([5, 1]), np.array([7, 4]))]
    [[5, 6, 1, 2, 3], [0, 2, 5]]
    """
    offsets = np.concatenate([[0], np.cumsum(ends - starts)]).astype(np.int64)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts), offsets


def between(keys: np.ndarray, owners: np.ndarray, after: Any, until: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each of `owners`, its keys with a day in (after, until]: which of `owners` asked, and the key's place.

    >>> keys = day_keys(np.array([0, 0, 0, 1]), np.array([10, 20, 30, 20]))
    >>> [each.tolist() for each in between(keys, np.array([1, 0]), 10, 30)]
    [[0, 1, 1], [3, 1, 2]]
    """
    starts = np.searchsorted(keys, day_keys(owners, after), side="right")
    ends = np.maximum(np.searchsorted(keys, day_keys(owners, until), side="right"), starts)
    return np.repeat(np.arange(len(owners)), ends - starts), ranges(starts, ends)[0]
