"""What a check finds, and how it is measured."""

from contextlib import contextmanager
from typing import NamedTuple

import torch

CPU = torch.device("cpu")


class Finding(NamedTuple):
    name: str
    error: float
    limit: float

    @property
    def passed(self):
        return bool(self.error <= self.limit)

    def __str__(self):
        return f"{self.name} {self.error:.2g}" + ("" if self.passed else f" (LIMIT {self.limit})")


def relative_error(found, expected):
    return float((found.detach().cpu() - expected.detach()).norm() / expected.detach().norm())


@contextmanager
def never_waiting(device):
    if device.type != "cuda":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
