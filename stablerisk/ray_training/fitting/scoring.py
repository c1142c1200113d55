"""A network's batches for scoring: every row once, in as few passes as its encoder allows."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from stablerisk.ray_training.data.batches import Batch, Batcher, scoring_plan
from stablerisk.ray_training.data.examples import Examples
from stablerisk.ray_training.models.backbones.layers import Encoder
from stablerisk.ray_training.models.network import Network

# The visits of a batch, with its padding. On a CPU, more would no longer fit in the cache.
MOST_SLOTS = {"cpu": 8192, "cuda": 2**19}
# Rows that share a pass each take memory too.
MOST_ROWS_A_PASS = 64


def rows_a_pass(encoder: Encoder) -> int:
    return MOST_ROWS_A_PASS if encoder.is_causal else 1


def batcher_for(encoder: Encoder, examples: Examples, device: torch.device, batch_size: int | None = None) -> Batcher:
    most_rows = min(rows_a_pass(encoder), batch_size or MOST_ROWS_A_PASS)
    return Batcher(examples, device, encoder.needs_distinct_count, most_rows)


class ScoringBatches:
    def __init__(self, encoder: Encoder, examples: Examples, device: torch.device) -> None:
        self.batcher = batcher_for(encoder, examples, device)
        sizes = np.maximum(self.batcher.extents, np.diff(self.batcher.passes.offsets))
        self.plan = scoring_plan(sizes, MOST_SLOTS[device.type] // (2 if encoder.needs_distinct_count else 1))

    @property
    def order(self) -> np.ndarray:
        """Of the rows, as the batches hold them."""
        return self.batcher.passes.rows_of(np.concatenate([np.empty(0, int), *self.plan]))

    def __iter__(self) -> Iterator[Batch]:
        return (batch for batch in self.batcher.batches(self.plan) if batch is not None)


@torch.no_grad()
def outputs(
    network: Network, examples: Examples, device: torch.device, finish: Callable[[Tensor], Tensor], width: int
) -> np.ndarray:
    """[rows, width]: `finish` of the head's logits. All is done on the device, and read from it once."""
    batches = ScoringBatches(network.eval().encoder, examples, device)
    parts = [finish(network(batch)) for batch in batches]
    found = np.empty((len(examples), width))
    found[batches.order] = torch.cat(parts).cpu().numpy() if parts else 0
    return found
