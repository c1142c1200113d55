"""The workers that share one fit. Each holds a shard of the subjects; they exchange only sums and small objects."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist


class Group:
    """A lone worker."""

    rank = 0
    size = 1

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replace the tensor with its sum over the workers."""

    def gather(self, item: Any) -> list[Any]:
        return [item]

    def gather_on_first(self, item: Any) -> list[Any]:
        """For what grows with the rows. The other workers get an empty list."""
        items = self.gather(item)
        return [] if self.rank else items

    def distinct(self, values: np.ndarray) -> np.ndarray:
        """Over all workers, sorted."""
        return np.unique(np.concatenate(self.gather(np.unique(values))))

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
