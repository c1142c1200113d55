"""Shift as the weighting methods measure it: each row's counts of every feature, over a fixed look-back window."""

from copy import copy
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.histories import Histories, Rows, sum_visits
from stablerisk.ray_training.data.recoding import recode
from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.codes.features import names_of
from stablerisk.shared.study.settings import Features


def distribution(counts: sparse.csr_array, group: Group, weights: np.ndarray | None = None) -> np.ndarray:
    totals = group.sum(counts.sum(axis=0, dtype=float) if weights is None else weights @ counts)
    return np.asarray(totals / max(totals.sum(), 1e-300))


def gap(first: np.ndarray, second: np.ndarray) -> float:
    """The mean squared error between two code distributions (Lee, Yin and Zhang 2023)."""
    return float(((first - second) ** 2).sum() / max(len(first) - 1, 1))


def effective_share(weights: np.ndarray, group: Group) -> float:
    """Kish's effective sample size, as a share of the rows."""
    count, total, squares = group.sum([len(weights), weights.sum(), (weights**2).sum()])
    return float(total**2 / squares / count)


def normalised(log_weights: np.ndarray, group: Group) -> np.ndarray:
    """Non-negative weights that sum to the number of rows, by construction."""
    weights = np.exp(log_weights - max(group.gather(log_weights.max(initial=-np.inf))))
    count, total = group.sum([len(weights), weights.sum()])
    return np.asarray(weights * count / total)


class ShiftView:
    """Its features are those in the windows of the rows given, so that no later or test event shapes them."""

    def __init__(
        self,
        train: Rows,
        valid: Rows,
        adapt: Rows,
        held_out: Rows,
        features: Features,
        lookback: int | None,
        group: Group,
    ) -> None:
        self.lookback = lookback
        self.group = group
        self.histories = train.histories
        # Rows whose horizon had not ended never enter the loss, so weights on them would be wasted.
        self.train, self.valid = (rows.where(rows.table.fit_weight.notna()) for rows in (train, valid))
        self.adapt = adapt
        self.held_out = held_out
        self.code_names = names_of(self.histories.codes, features.code_length)
        used = (self.train + adapt + held_out).times_used(lookback_days=lookback) @ self.histories.visits
        seen = np.flatnonzero(group.sum(used))
        self.names = ["(other)", *sorted({name for code in seen for name in self.code_names[code]})]
        self.crosswalk: Crosswalk | None = None
        self._visits = WeakKeyDictionary[Histories, sparse.csr_array]()

    def through(self, crosswalk: Crosswalk | None) -> "ShiftView":
        """The shift that is left once moved codes are read as their predecessors."""
        other = copy(self)
        other.crosswalk = crosswalk
        other._visits = WeakKeyDictionary()
        return other

    def visits_of(self, rows: Rows) -> sparse.csr_array:
        """Visits x `names`. The rows may be of another cohort of the same source."""
        if rows.histories not in self._visits:
            self._visits[rows.histories] = recode(rows.histories, self.code_names, self.names, self.crosswalk)
        return self._visits[rows.histories]

    @property
    def visits(self) -> sparse.csr_array:
        return self.visits_of(self.train)

    def counts(self, rows: Rows) -> sparse.csr_array:
        return sum_visits(self.visits_of(rows), *rows.window(lookback_days=self.lookback))
