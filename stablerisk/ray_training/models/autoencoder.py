"""The visit autoencoder of the reweighting method."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

# Visits are grouped by place, counted back from the last: the 1st, 2nd, 3rd and 4th, 5th to 8th, and all earlier ones.
PLACES = (0, 1, 2, 4, 8, 2**30)


@dataclass(frozen=True)
class VisitBatch:
    """Some 0/1 visits on a device, and the share of all visits that each stands for."""

    codes: torch.Tensor
    offsets: torch.Tensor
    sizes: torch.Tensor
    shares: torch.Tensor

    @classmethod
    def of(cls, visits: sparse.csr_array, shares: np.ndarray, device: torch.device) -> "VisitBatch":
        places = (part.astype(np.int64) for part in (visits.indices, visits.indptr[:-1]))
        numbers = (part.astype(np.float32) for part in (np.diff(visits.indptr), shares))
        return cls(*(torch.from_numpy(part).to(device) for part in (*places, *numbers)))


class Autoencoder:
    def __init__(self, codes: int, latent: int, seed: int, device: torch.device) -> None:
        rng = np.random.default_rng(seed)
        starts = (rng.uniform(-0.1, 0.1, (codes, latent)), rng.uniform(-0.01, 0.01, (codes, latent + 1)), [-2] * latent)
        self.encoder, self.decoder, self.bias = (
            torch.from_numpy(np.array(start, np.float32)).to(device).requires_grad_() for start in starts
        )
        self.optimiser = torch.optim.Adam([self.encoder, self.decoder, self.bias], lr=0.02, fused=True)

    def errors(self, batch: VisitBatch) -> torch.Tensor:
        """|x - P(Q(x))|^2 for each visit x, expanded so that no visit is ever made dense."""
        encoded, matched = (
            torch.nn.functional.embedding_bag(batch.codes, table, batch.offsets, mode="sum")
            for table in (self.encoder, self.decoder)
        )
        latent = torch.nn.functional.pad(torch.sigmoid(encoded + self.bias), (0, 1), value=1.0)
        gram = self.decoder.T @ self.decoder
        return batch.sizes + ((latent @ gram - 2 * matched) * latent).sum(dim=1)

    def step(self, batch: VisitBatch) -> torch.Tensor:
        """Returns the loss, which stays on the device."""
        self.optimiser.zero_grad()
        loss = self.errors(batch) @ batch.shares
        loss.backward()
        self.optimiser.step()
        return loss.detach()
