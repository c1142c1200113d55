"""Batches of histories, cut on the device. Every size comes from the host's own copy, so the host never waits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stablerisk.ray_training.data.examples import Examples
from stablerisk.shared.ragged import ranges

# Histories of like length are batched together within pools of this many batches.
_POOL_BATCHES = 50


@dataclass(frozen=True)
class Batch:
    """B histories by T visit slots, oldest visit first and padding last. A history with no visit has one empty one.

    The R rows are predicted from them. Each row has a history of its own, unless the encoder `is_causal`.
    """

    tokens: Tensor  # [K]
    shares: Tensor  # [K]: 1, or less where a crosswalk splits a code
    slots: Tensor  # [K]: history * T + visit
    offsets: Tensor  # [B * T]: where each slot's tokens begin
    lengths: Tensor  # [B]
    mask: Tensor  # [B, T]
    days_ago: Tensor  # [B, T]: before the date of the history's last row
    gaps: Tensor  # [B, T]: days since the visit before
    row: dict[str, Tensor]  # [R]: static, weight, event, time and domain
    history: Tensor  # [R]: the one that the row reads
    last: Tensor  # [R]: the row's last visit in it
    days_since_last: Tensor  # [R]
    most_distinct: int


@dataclass(frozen=True)
class Passes:
    """Groups of rows that one pass over a history serves. Pass i has `rows[offsets[i] : offsets[i + 1]]`.

    Rows share a pass if they begin at the same visit, so that each reads exactly what it would read alone. A row that
    `max_visits` has cut short, or that must not see a late claim, begins at another.
    """

    rows: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, examples: Examples, most_rows: int) -> "Passes":
        rows = np.lexsort((examples.day, examples.end, examples.start))
        start = examples.start[rows]
        # A row without visits begins where the next subject's do.
        is_empty = examples.end[rows] == start
        place = np.arange(len(rows))
        opens = np.ones(len(rows), bool)
        opens[1:] = (start[1:] != start[:-1]) | is_empty[:-1]
        within = place - np.maximum.accumulate(place * opens)
        return cls(rows, np.append(np.flatnonzero(within % most_rows == 0), len(rows)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def longest_rows(self) -> np.ndarray:
        return np.asarray(self.rows[self.offsets[1:] - 1])

    def rows_of(self, passes: np.ndarray) -> np.ndarray:
        return np.asarray(self.rows[ranges(self.offsets[passes], self.offsets[passes + 1])[0]])


def training_plan(lengths: np.ndarray, steps: int, seed: list[int], rank: int) -> list[np.ndarray]:
    """Exactly `steps` batches, some empty if the histories are few, so that uneven shards stay in step.

    All workers take their short and long batches in one order, or each step would last as long as its longest.
    """
    shuffled = np.random.default_rng([*seed, rank + 1]).permutation(len(lengths))
    sizes = [len(part) for part in np.array_split(np.arange(steps), -(-steps // _POOL_BATCHES))]
    pools = np.split(shuffled, np.cumsum(sizes)[:-1] * len(lengths) // steps)
    in_order = [pool[np.argsort(lengths[pool], kind="stable")] for pool in pools]
    batches = [batch for pool, size in zip(in_order, sizes, strict=True) for batch in np.array_split(pool, size)]
    return [batches[place] for place in np.random.default_rng(seed).permutation(steps)]


def scoring_plan(lengths: np.ndarray, most_slots: int) -> list[np.ndarray]:
    """From the longest histories down, as many in each batch as fit in `most_slots` with their padding.

    >>> [batch.tolist() for batch in scoring_plan(np.array([2, 9, 3, 4, 0]), 8)]
    [[1], [3, 2], [0, 4]]
    """
    left = np.argsort(-lengths, kind="stable")
    plan = []
    while len(left):
        size = max(most_slots // max(int(lengths[left[0]]), 1), 1)
        plan.append(left[:size])
        left = left[size:]
    return plan


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work before it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Batcher:
    def __init__(
        self, examples: Examples, device: torch.device, count_distinct: bool = False, most_rows: int = 1
    ) -> None:
        """`most_rows` may share a history."""
        self.device = device
        self.passes = Passes.of(examples, most_rows)
        self.visits = examples.visits.on(device)
        self.columns = {
            name: torch.from_numpy(np.array(column)).to(device) for name, column in examples.per_row().items()
        }
        self.longest = self.passes.longest_rows
        start = examples.start[self.longest]
        end = examples.end[self.longest]
        offsets = examples.visits.tokens.indptr
        self.lengths = end - start
        self.sizes = offsets[end] - offsets[start]
        self.distinct = np.diff(examples.counts.indptr)[self.longest] if count_distinct else np.zeros(len(end), int)
        # What a history is padded by, and so is batched by.
        self.extents = self.lengths + self.distinct

    def batches(self, plan: list[np.ndarray]) -> Iterator[Batch | None]:
        """A batch for each list of passes. Its rows are `passes.rows_of` those."""
        if not plan:
            return
        passes = np.concatenate(plan)
        row_counts = np.diff(self.passes.offsets)
        by_row = [int(row_counts[some].sum()) for some in plan]
        places = np.concatenate([np.arange(len(some)) for some in plan])
        longest = sent(self.longest[passes], self.device).split([len(some) for some in plan])
        rows = sent(self.passes.rows_of(passes), self.device).split(by_row)
        histories = sent(np.repeat(places, row_counts[passes]), self.device).split(by_row)
        for some, *on_device in zip(plan, longest, rows, histories, strict=True):
            yield self._cut(some, *on_device) if len(some) else None

    def _cut(self, passes: np.ndarray, longest: Tensor, rows: Tensor, history: Tensor) -> Batch:
        starts, tokens, shares, days = self.visits
        start, end, day = (self.columns[name].index_select(0, longest)[:, None] for name in ("start", "end", "day"))
        size = int(self.sizes[passes].sum())
        position = torch.arange(max(int(self.lengths[passes].max()), 1), device=self.device)
        real = position < end - start
        visit = torch.where(real, start + position, len(days) - 1)
        first = starts.take(visit).flatten()
        counts = (starts.take(visit + 1).flatten() - first).long()
        offsets = counts.cumsum(0) - counts
        slots = torch.repeat_interleave(counts, output_size=size)
        entries = (first - offsets).take(slots) + torch.arange(size, device=self.device)
        days_ago = ((day - days.take(visit)) * real).float()
        lengths = (end - start).clamp(min=1)
        row = {name: column.index_select(0, rows) for name, column in self.columns.items()}
        read = row["end"] - row["start"]
        return Batch(
            tokens=tokens.take(entries).long(),
            shares=shares.take(entries),
            slots=slots,
            offsets=offsets,
            lengths=lengths.flatten(),
            mask=position < lengths,
            days_ago=days_ago,
            gaps=-days_ago.diff(dim=1, prepend=days_ago[:, :1]) * real,
            row=row,
            history=history,
            last=(read - 1).clamp(min=0),
            days_since_last=((row["day"] - days.take(row["end"] - 1)) * (read > 0)).float(),
            most_distinct=int(self.distinct[passes].max()),
        )
