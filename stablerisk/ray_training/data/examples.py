"""Rows in a model's own terms. Nothing here is ever dense in the codes."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse

from stablerisk.ray_training.data.histories import sum_visits

CENSORED = 0
OUTCOME = 1
DEATH = 2


@dataclass(frozen=True)
class Shape:
    """`groups` gives each token's feature, which the bins of one lab share.

    The `statics` are the demographics, and then so many `numbers`. `recency` adds each token's to the design matrix.
    With `one_pass`, an encoder that can be causal takes no input at a visit that depends on the prediction date.
    """

    groups: tuple[int, ...]
    statics: int
    time: bool
    numbers: int = 0
    recency: bool = False
    one_pass: bool = False
    # Whether logistic regression reads its summaries, for which it finds age and sex by name.
    summaries: bool = False
    demographic_names: tuple[str, ...] = ()

    @property
    def demographics(self) -> int:
        return self.statics - self.numbers

    @property
    def tokens(self) -> int:
        return len(self.groups)


class Visits:
    """Visits x tokens, with each visit's day."""

    def __init__(self, tokens: sparse.csr_array, days: np.ndarray) -> None:
        self.tokens = tokens
        self.days = days
        self._resident: dict[torch.device, list[torch.Tensor]] = {}

    @cached_property
    def next_visits(self) -> np.ndarray:
        """For each stored token, the next visit that has it, whoever's that is. Past the last visit if none does."""
        tokens = self.tokens
        by_token = sparse.csr_array((np.arange(tokens.nnz), tokens.indices, tokens.indptr), tokens.shape).tocsc()
        following = np.append(by_token.indices[1:], 0)[: tokens.nnz]
        following[by_token.indptr[1:][np.diff(by_token.indptr) > 0] - 1] = tokens.shape[0]
        found = np.empty(tokens.nnz, np.int32)
        found[by_token.data] = following
        return found

    def on(self, device: torch.device) -> list[torch.Tensor]:
        """Offsets, tokens, shares and days, copied to the device once. Visit -1 is an empty one for padding."""
        if device not in self._resident:
            offsets = np.append(self.tokens.indptr, self.tokens.indptr[-1])
            arrays = (offsets, self.tokens.indices, self.tokens.data, np.append(self.days, np.int32(0)))
            self._resident[device] = [torch.from_numpy(array).to(device) for array in arrays]
        return self._resident[device]


@dataclass(frozen=True, eq=False)
class Examples:
    visits: Visits
    start: np.ndarray
    end: np.ndarray
    day: np.ndarray
    static: np.ndarray
    weight: np.ndarray
    event: np.ndarray
    # The share of the horizon that had passed at the event.
    time: np.ndarray
    domain: np.ndarray
    # A number that one person's rows share.
    person: np.ndarray

    @classmethod
    def of_inputs(
        cls, visits: Visits, start: np.ndarray, end: np.ndarray, day: np.ndarray, static: np.ndarray
    ) -> "Examples":
        """Rows of equal weight, each a person of its own, followed to the horizon without an event."""
        ones = np.ones(len(start), np.float32)
        zeros = np.zeros(len(start), np.int64)
        person = np.arange(len(start))
        return cls(visits, start, end, day, static, weight=ones, event=zeros, time=ones, domain=zeros, person=person)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def label(self) -> np.ndarray:
        return np.asarray(self.event == OUTCOME)

    def per_row(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "visits"}

    def take(self, rows: Any) -> "Examples":
        return replace(self, **{name: column[rows] for name, column in self.per_row().items()})  # type: ignore[arg-type]

    @cached_property
    def counts(self) -> sparse.csr_array:
        return sum_visits(self.visits.tokens, self.start, self.end)
