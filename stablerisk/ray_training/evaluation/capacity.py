"""Whom a team that can act on only a share of its patients would reach."""

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation.levels import Levels
from stablerisk.ray_training.fitting.group import ALONE, Group
from stablerisk.shared.privacy import is_small


class TopShare:
    """The riskiest share of each date's weight. Rows that tie at the cutoff are each flagged in part, as by lot.

    >>> TopShare(np.array([3, 1, 1, 0]), np.zeros(4), 0.5).flags(np.ones(4)).tolist()
    [1.0, 0.5, 0.5, 0.0]
    """

    def __init__(
        self, score: np.ndarray, label: np.ndarray, share: float, date: np.ndarray | None = None, group: Group = ALONE
    ) -> None:
        self.share = share
        self.is_case = label > 0
        self.levels = Levels(score, [slice(None), self.is_case], group, date)

    @classmethod
    def of(cls, table: pd.DataFrame, column: str, share: float, within_dates: bool, group: Group) -> "TopShare":
        date = table.day.to_numpy() if within_dates else None
        return cls(table[column].to_numpy(float), table.label.to_numpy(float), share, date, group)

    def _flagged(self, at_level: np.ndarray) -> np.ndarray:
        """The share of each level's weight."""
        levels = self.levels
        room = self.share * levels.by_date(at_level)[..., levels.date] - levels.above(at_level)
        return np.asarray(np.clip(room / np.maximum(at_level, 1e-9), 0, 1).round(9))

    def flags(self, weight: np.ndarray) -> np.ndarray:
        return self._flagged(self.levels.totals(weight))[..., self.levels.of_rows]

    def figures(self, weight: np.ndarray) -> dict[str, np.ndarray]:
        cases, others = self.levels.by_class(self.is_case, weight)
        at_level = cases + others
        found = np.vecdot(cases, self._flagged(at_level))
        with np.errstate(invalid="ignore", divide="ignore"):
            return {"ppv": found / (self.share * at_level.sum(axis=-1)), "sensitivity": found / cases.sum(axis=-1)}


def people_in(table: pd.DataFrame, group: Group, *selections: np.ndarray | pd.Series) -> np.ndarray:
    """How many people each of these selections of rows has. A person's rows are all on one worker."""
    return np.asarray(group.sum([table.subject_hash[each].nunique() for each in selections]))


def is_few(table: pd.DataFrame, group: Group, *selections: np.ndarray) -> bool:
    """Whether any of these selections of rows is of 1 to 10 people."""
    return is_small(*people_in(table, group, *selections))


def outcomes_of(table: pd.DataFrame, flags: np.ndarray) -> tuple[np.ndarray, ...]:
    """The cases found, those missed, and the false alarms: what PPV and sensitivity give away."""
    is_case = table.label.to_numpy() == 1
    return is_case & (flags > 0), is_case & (flags < 1), ~is_case & (flags > 0)
