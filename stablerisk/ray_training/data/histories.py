"""Subjects' visits as one sparse matrix, and cohort rows that point into it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.ray_training.data.numbers import Found, Numbers
from stablerisk.shared.ragged import ranges

_DAY_RANGE = 2**21


def sum_visits(
    visits: sparse.csr_array, starts: np.ndarray, ends: np.ndarray, chunk: int = 100_000
) -> sparse.csr_array:
    """Row i is the sum of the visits from `starts[i]` up to `ends[i]`."""
    parts = []
    for first in range(0, max(len(starts), 1), chunk):
        members, offsets = ranges(starts[first : first + chunk], ends[first : first + chunk])
        content = (np.ones(len(members), np.float32), members.astype(np.int32), offsets.astype(np.int32))
        parts.append(sparse.csr_array(content, shape=(len(offsets) - 1, visits.shape[0])) @ visits)
    return sparse.vstack(parts, format="csr")


@dataclass(frozen=True, eq=False)
class Histories:
    """`visits` is visits x source `codes`, in order of subject and day. Days count from 1970."""

    codes: pd.DataFrame
    visits: sparse.csr_array
    days: np.ndarray
    subjects: np.ndarray
    # A cohort row finds its own by its `numbers_row`.
    numbers: Numbers = field(default_factory=Numbers)

    @classmethod
    def from_entries(cls, codes: pd.DataFrame, subjects: np.ndarray, days: np.ndarray, ids: np.ndarray) -> "Histories":
        """From parallel arrays, a code to each entry, sorted by subject and day."""
        opens_visit = np.ones(len(days), bool)
        opens_visit[1:] = (subjects[1:] != subjects[:-1]) | (days[1:] != days[:-1])
        offsets = np.append(np.flatnonzero(opens_visit), len(days))
        content = (np.ones(len(ids), np.float32), ids.astype(np.int32, copy=False), offsets.astype(np.int32))
        visits = sparse.csr_array(content, shape=(len(offsets) - 1, len(codes)))
        return cls(codes, visits, days[opens_visit], subjects[opens_visit])

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.asarray(self.subjects.astype(np.int64) * _DAY_RANGE + self.days)

    def first_after(self, subjects: np.ndarray, days: Any) -> np.ndarray:
        """Where each subject's visits after the day begin: the end of the history on that day."""
        keys = subjects.astype(np.int64) * _DAY_RANGE + days
        # Rows come in the order of their hashes, and a search in sorted order is several times faster.
        order = np.argsort(keys)
        places = np.empty(len(keys), np.int64)
        places[order] = np.searchsorted(self._keys, keys[order], side="right")
        return places

    def first(self, subjects: np.ndarray) -> np.ndarray:
        return self.first_after(subjects, -_DAY_RANGE // 2)


@dataclass(frozen=True, eq=False)
class Rows:
    """Cohort rows. `table` has the cohort's columns, `subject` and `day` in the histories' terms, and `importance`."""

    histories: Histories
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> np.ndarray:
        return np.asarray(self.table[column].to_numpy())

    def __add__(self, other: "Rows") -> "Rows":
        parts = [rows.table for rows in (self, other) if len(rows)] or [self.table]
        return replace(self, table=pd.concat(parts, ignore_index=True))

    def where(self, keep: Any) -> "Rows":
        return replace(self, table=self.table[np.asarray(keep)].reset_index(drop=True))

    def assign(self, **columns: Any) -> "Rows":
        return replace(self, table=self.table.assign(**columns))

    def window(self, max_visits: int | None = None, lookback_days: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The first and past-the-last visit of each row's history. No visit after the prediction date is inside."""
        subjects = self["subject"]
        days = self["day"]
        end = self.histories.first_after(subjects, days)
        start = (
            self.histories.first_after(subjects, days - lookback_days)
            if lookback_days
            else self.histories.first(subjects)
        )
        return (np.maximum(start, end - max_visits) if max_visits else start), end

    def history_days(self) -> np.ndarray:
        """From each row's first visit to its date, counting both. It is 0 without a visit."""
        start, end = self.window()
        first_day = np.append(self.histories.days, 0)[start]
        return np.where(end > start, self["day"] - first_day + 1, 0).astype(np.int64)

    def numbers(self, names: Sequence[str], order: np.ndarray | slice = slice(None)) -> Iterator[Found]:
        """Those of `names` that the rows have, some rows at a time."""
        if names and self.histories.numbers.names:
            yield from self.histories.numbers.of_rows(self["numbers_row"][order], names)

    def times_used(self, max_visits: int | None = None, lookback_days: int | None = None) -> np.ndarray:
        """For each visit, the number of rows whose window holds it."""
        start, end = self.window(max_visits, lookback_days)
        size = len(self.histories.days) + 1
        return np.cumsum(np.bincount(start, minlength=size) - np.bincount(end, minlength=size))[:-1].astype(np.float32)

    def loss_weights(self, survival: bool) -> np.ndarray:
        """A survival loss learns from the censored itself; a binary one weights the others in their place."""
        censoring = self["fit_weight"].astype(float)
        return np.asarray(self["importance"] * (~np.isnan(censoring) if survival else np.nan_to_num(censoring)))
