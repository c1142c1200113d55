"""What a network is trained to minimise: its weighted loss, and for `dg` and `adadiag` an adversary's."""

import numpy as np
import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.fitting import losses
from stablerisk.ray_training.models.network import Network
from stablerisk.ray_training.models.precision import in_bfloat16
from stablerisk.shared.study.settings import Train


class Objective(nn.Module):
    domain_weights: Tensor
    # Whether the encoder's products run in bfloat16.
    uses_bfloat16 = False

    def __init__(
        self, network: Network, settings: Train, domain_counts: np.ndarray, deep_adversary: bool = False
    ) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        domains = len(domain_counts)
        self.adversary: nn.Module | None = None
        if domains > 1 and deep_adversary:
            hidden = settings.hidden
            self.adversary = nn.Sequential(nn.Linear(network.width, hidden), nn.ReLU(), nn.Linear(hidden, domains))
        elif domains > 1:
            self.adversary = nn.Linear(network.width, domains)
        # Balanced, or the adversary could ignore a small post-shift sample.
        balanced = domain_counts.sum() / np.count_nonzero(domain_counts) / np.maximum(domain_counts, 1)
        self.register_buffer("domain_weights", torch.tensor(balanced, dtype=torch.float32), persistent=False)

    def likelihood_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.settings.survival:
            return losses.survival_loss(logits, batch.row["event"], batch.row["time"])
        return losses.binary_loss(logits, batch.row["event"])

    def forward(self, batch: Batch) -> Tensor:
        """Summed over the batch, so that the workers' gradients add up to those of one large batch."""
        row = batch.row
        with in_bfloat16(batch.mask, self.uses_bfloat16):
            patients = self.network.represent(batch)
        patients = patients.float()
        logits = self.network.head(patients)
        loss = self.likelihood_loss(logits, batch) + self.network.encoder.pop_penalty()
        if self.settings.survival and self.settings.ranking:
            loss = loss + self.settings.ranking * losses.ranking_loss(logits, row["event"], row["time"], row["weight"])
        total = (loss * row["weight"]).sum()
        if self.adversary is None:
            return total
        guesses = self.adversary(losses.reverse_gradient(patients, self.settings.adversary))
        return total + nn.functional.cross_entropy(guesses, row["domain"], self.domain_weights, reduction="sum")
