"""The cutoffs of one model's risk at which a page gives counts. Two of them give the people between by subtraction."""

import numpy as np
import pandas as pd

from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small


class Cutoffs:
    """Each is given as the rows that it flags. The first to be admitted has the first claim to be shown.

    >>> cutoffs = Cutoffs(pd.DataFrame({"subject_hash": range(50), "label": 1}), Group())
    >>> [cutoffs.admit(np.arange(50) < flagged) for flagged in (20, 30, 20, 31)]
    [True, False, True, True]
    """

    def __init__(self, table: pd.DataFrame, group: Group) -> None:
        self._group = group
        self._person = pd.factorize(table.subject_hash)[0]
        self._is_case = table.label.to_numpy() == 1
        # So many rows are of enough people, whoever they are.
        self._enough_rows = FEWEST_PEOPLE * np.bincount(self._person).max(initial=0)
        self._shown: list[np.ndarray] = []

    def _people(self, selection: np.ndarray) -> int:
        """Exact only where they are few."""
        return len(np.unique(self._person[np.flatnonzero(selection)[: self._enough_rows]]))

    def admit(self, flags: np.ndarray) -> bool:
        """Whether figures may be shown at this cutoff too. If so, later cutoffs must keep their distance from it."""
        between = (flags != other for other in self._shown)
        people = [self._people(rows & each) for rows in between for each in (self._is_case, ~self._is_case)]
        if people and is_small(*self._group.sum(people)):
            return False
        self._shown.append(flags)
        return True
