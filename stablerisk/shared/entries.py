"""What models read and drift counts: each of a subject's codes, once for each day on which it was written."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stablerisk.shared.ragged import day_keys, days_of, owners_of, starts_of_runs

# A claim that took longer than this to be paid counts as paid then.
_DELAY_BITS = 15
_CODE_BITS = 22


@dataclass(frozen=True)
class Entries:
    """Sorted by subject, day and code. `known` is the first day on which a claim had shown the entry."""

    keys: np.ndarray
    code: np.ndarray
    known: np.ndarray

    @property
    def subject(self) -> np.ndarray:
        return owners_of(self.keys)

    @property
    def day(self) -> np.ndarray:
        return days_of(self.keys)

    @classmethod
    def of(cls, events: pl.DataFrame) -> "Entries":
        """From events sorted by subject and day.

        >>> events = pl.DataFrame({"subject": 0, "day": [5, 5, 5], "code_id": [7, 3, 7], "known": [9, 5, 6]})
        >>> Entries.of(events).code.tolist(), Entries.of(events).known.tolist()
        ([3, 7], [5, 6])
        """
        days = events["day"].to_numpy()
        keys = day_keys(events["subject"].to_numpy(), days)
        # One whole number sorts far faster than three columns. Sorting moves no event out of its visit.
        packed = np.cumsum(starts_of_runs(keys))
        packed <<= _CODE_BITS
        packed += events["code_id"].to_numpy()
        packed <<= _DELAY_BITS
        packed += np.minimum(events["known"].to_numpy() - days, 2**_DELAY_BITS - 1)
        packed.sort()
        is_first = starts_of_runs(packed >> _DELAY_BITS)
        packed = packed[is_first]
        codes = (packed >> _DELAY_BITS).astype(np.int32) & (2**_CODE_BITS - 1)
        return cls(keys[is_first], codes, days[is_first] + (packed.astype(np.int32) & (2**_DELAY_BITS - 1)))
