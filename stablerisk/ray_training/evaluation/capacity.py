"""Whom a team that can act on only a share of its patients would reach."""

import numpy as np
import pandas as pd

from stablerisk.shared.privacy import is_small
from stablerisk.shared.ragged import starts_of_runs


class TopShare:
    """The riskiest share of each date's weight. Rows that tie at the cutoff are each flagged in part, as by lot.

    >>> TopShare(np.array([3, 1, 1, 0]), 0.5).flags(np.ones(4)).tolist()
    [1.0, 0.5, 0.5, 0.0]
    """

    def __init__(self, score: np.ndarray, share: float, date: np.ndarray | None = None) -> None:
        date = np.zeros(len(score)) if date is None else date
        order = np.lexsort((-score, date))
        new_date = starts_of_runs(date[order])
        new_tie = new_date | starts_of_runs(score[order])
        self.share = share
        self.tie = np.empty(len(score), np.int64)
        self.tie[order] = np.cumsum(new_tie) - 1
        self.date_of_tie = np.cumsum(new_date[new_tie]) - 1

    @classmethod
    def of(cls, table: pd.DataFrame, column: str, share: float, within_dates: bool) -> "TopShare":
        return cls(table[column].to_numpy(float), share, table.day.to_numpy() if within_dates else None)

    def flags(self, weight: np.ndarray) -> np.ndarray:
        tied = np.bincount(self.tie, weight)
        by_date = np.bincount(self.date_of_tie, tied)
        above = tied.cumsum() - tied - (by_date.cumsum() - by_date)[self.date_of_tie]
        room = self.share * by_date[self.date_of_tie] - above
        return np.asarray(np.clip(room / np.maximum(tied, 1e-9), 0, 1).round(9)[self.tie])

    def figures(self, label: np.ndarray, weight: np.ndarray) -> dict[str, float]:
        found = (weight * label) @ self.flags(weight)
        with np.errstate(invalid="ignore", divide="ignore"):
            return {"ppv": found / (self.share * weight.sum()), "sensitivity": found / (weight @ label)}


def is_few(table: pd.DataFrame, *selections: np.ndarray) -> bool:
    """Whether any of these selections of rows is of 1 to 10 people."""
    return is_small(*(table.subject_hash[each].nunique() for each in selections))


def outcomes_of(table: pd.DataFrame, flags: np.ndarray) -> tuple[np.ndarray, ...]:
    """The cases found, those missed, and the false alarms: what PPV and sensitivity give away."""
    is_case = table.label.to_numpy() == 1
    return is_case & (flags > 0), is_case & (flags < 1), ~is_case & (flags > 0)
