"""Rows in a model's own terms, and the batches cut from them. Nothing here is ever dense in the codes."""

from collections.abc import Iterator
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
# Rows of like length are batched together within pools of this many batches.
_POOL_BATCHES = 50


@dataclass(frozen=True)
class Shape:
    """`groups` gives each token's feature, which the bins of one lab share.

    The `statics` are the demographics, and then so many `numbers`. `recency` adds each token's to the design matrix.
    """

    groups: tuple[int, ...]
    statics: int
    time: bool
    numbers: int = 0
    recency: bool = False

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


@dataclass(frozen=True)
class Batch:
    """B patients by T visit slots, oldest visit first and padding last. A patient with no visit has one empty one."""

    tokens: torch.Tensor  # [K]
    shares: torch.Tensor  # [K]: 1, or less where a crosswalk splits a code
    slots: torch.Tensor  # [K]: patient * T + visit
    offsets: torch.Tensor  # [B * T]: where each slot's tokens begin
    lengths: torch.Tensor  # [B]
    mask: torch.Tensor  # [B, T]
    days_ago: torch.Tensor  # [B, T]
    gaps: torch.Tensor  # [B, T]: days since the visit before
    row: dict[str, torch.Tensor]  # static, weight, event, time and domain
    most_distinct: int


def plan_batches(examples: Examples, steps: int, rng: np.random.Generator | None) -> list[np.ndarray]:
    """Exactly `steps` batches, some empty if the rows are few, so that uneven shards stay in step."""
    lengths = examples.end - examples.start
    if rng is None:
        return np.array_split(np.argsort(lengths, kind="stable"), steps)
    pools = np.array_split(rng.permutation(len(examples)), -(-steps // _POOL_BATCHES))
    sizes = [len(part) for part in np.array_split(np.arange(steps), len(pools))]
    in_order = [pool[np.argsort(lengths[pool], kind="stable")] for pool in pools]
    batches = [batch for pool, size in zip(in_order, sizes, strict=True) for batch in np.array_split(pool, size)]
    return [batches[place] for place in rng.permutation(steps)]


class Batcher:
    """Cuts batches on the device. Every size comes from the host's own copy, so the host never waits for the device."""

    def __init__(self, examples: Examples, device: torch.device, count_distinct: bool = False) -> None:
        self.device = device
        self.visits = examples.visits.on(device)
        self.columns = {
            name: torch.from_numpy(np.array(column)).to(device) for name, column in examples.per_row().items()
        }
        offsets = examples.visits.tokens.indptr
        self.lengths = examples.end - examples.start
        self.sizes = offsets[examples.end] - offsets[examples.start]
        self.distinct = np.diff(examples.counts.indptr) if count_distinct else np.zeros(len(examples), int)

    def batches(self, plan: list[np.ndarray]) -> Iterator[Batch | None]:
        order = torch.from_numpy(np.concatenate(plan))
        order = order.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else order
        for rows, on_device in zip(plan, order.split([len(rows) for rows in plan]), strict=True):
            yield self._cut(rows, on_device) if len(rows) else None

    def _cut(self, rows: np.ndarray, on_device: torch.Tensor) -> Batch:
        starts, tokens, shares, days = self.visits
        row = {name: column[on_device] for name, column in self.columns.items()}
        width = max(int(self.lengths[rows].max()), 1)
        size = int(self.sizes[rows].sum())
        position = torch.arange(width, device=self.device)
        lengths = row["end"] - row["start"]
        real = position < lengths[:, None]
        visit = torch.where(real, row["start"][:, None] + position, len(days) - 1)
        first = starts[visit].flatten()
        counts = (starts[visit + 1].flatten() - first).long()
        offsets = counts.cumsum(0) - counts
        slots = torch.repeat_interleave(counts, output_size=size)
        entries = (first - offsets)[slots] + torch.arange(size, device=self.device)
        days_ago = ((row["day"][:, None] - days[visit]) * real).float()
        gaps = -days_ago.diff(dim=1, prepend=days_ago[:, :1]) * real
        lengths = lengths.clamp(min=1)
        mask = position < lengths[:, None]
        most = int(self.distinct[rows].max())
        return Batch(tokens[entries].long(), shares[entries], slots, offsets, lengths, mask, days_ago, gaps, row, most)
