"""The workers that share one fit. Each holds a shard of the subjects; they exchange only sums and small objects."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

Item = TypeVar("Item")


class Group:
    """A lone worker. A subclass needs only `add_up` and `gather`."""

    rank = 0
    size = 1

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replace the tensor with its sum over the workers."""

    def gather(self, item: Any) -> list[Any]:
        """For what is tiny, since every worker gets every other's."""
        return [item]

    def gather_on_first(self, item: Any) -> list[Any]:
        """For parts of a whole that is bounded. The other workers get an empty list."""
        items = self.gather(item)
        return [] if self.rank else items

    def from_first(self, item: Any) -> Any:
        return self.gather(item)[0]

    def hand_over(self, item: Any, pairs: dict[int, int]) -> Any:
        """`pairs` has each receiver's sender. A receiver gets its sender's item, and any other worker None."""
        items = self.gather(item)
        return items[pairs[self.rank]] if self.rank in pairs else None

    def merged(self, item: Item, merge: Callable[[Item, Item], Item]) -> Item:
        """All workers' items as one, merged in pairs so that none holds more than two."""
        step = 1
        while step < self.size:
            pairs = {rank: rank + step for rank in range(0, self.size - step, 2 * step)}
            other = self.hand_over(item, pairs)
            item = merge(item, other) if self.rank in pairs else item
            step *= 2
        return self.from_first(item)  # type: ignore[no-any-return]

    def distinct(self, values: np.ndarray) -> np.ndarray:
        """Over all workers, sorted."""
        return self.merged(np.unique(values), np.union1d)

    def sum(self, values: Any) -> Any:
        tensor = torch.from_numpy(np.array(values, dtype=np.float64))
        self.add_up(tensor)
        return tensor.numpy()[()]


ALONE = Group()


class TorchGroup(Group):
    def __init__(self, device: torch.device) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self.device = device

    def add_up(self, tensor: torch.Tensor) -> None:
        # NCCL reduces only what is on the GPU.
        on_device = tensor.to(self.device)
        dist.all_reduce(on_device)
        tensor.copy_(on_device)

    def gather(self, item: Any) -> list[Any]:
        items = [None] * self.size
        dist.all_gather_object(items, item)
        return items

    def gather_on_first(self, item: Any) -> list[Any]:
        items = [None] * (0 if self.rank else self.size)
        dist.gather_object(item, items or None)
        return items

    def from_first(self, item: Any) -> Any:
        items = [item]
        dist.broadcast_object_list(items, src=0)
        return items[0]

    def hand_over(self, item: Any, pairs: dict[int, int]) -> Any:
        items = [None]
        for receiver, sender in pairs.items():
            if self.rank == sender:
                dist.send_object_list([item], receiver)
            elif self.rank == receiver:
                dist.recv_object_list(items, sender)
        return items[0]
