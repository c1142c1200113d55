"""The loss of Lee, Yin and Zhang (2023) on sample weights, and its descent by exponentiated gradient.

That keeps the weights positive and their sum at N with no penalty, and keeps each log weight a linear function of the
row, the `tilt`. A step works on the device alone: the host never waits for it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.models.autoencoder import PLACES

_TINY = 1e-30
# Past this a weight's square would overflow.
_LARGEST_LOG_WEIGHT = 30.0


class SparseMatrix:
    """One that multiplies vectors on a device."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        parts = (matrix.indices.astype(np.int64), matrix.indptr[:-1].astype(np.int64), matrix.data.astype(np.float32))
        self.columns, self.offsets, self.values = (torch.from_numpy(part).to(device) for part in parts)

    def __matmul__(self, vector: torch.Tensor) -> torch.Tensor:
        summed = torch.nn.functional.embedding_bag(
            self.columns, vector.unsqueeze(1), self.offsets, mode="sum", per_sample_weights=self.values
        )
        return summed.squeeze(1)


class Sample:
    """One worker's rows: their counts of each code, and their latent profiles."""

    def __init__(self, counts: sparse.csr_array, profiles: np.ndarray, device: torch.device) -> None:
        self.rows, self.codes = counts.shape
        self.by_row = SparseMatrix(counts, device)
        self.by_code = SparseMatrix(counts.T.tocsr(), device)
        self.profiles = torch.from_numpy(profiles).to(device)

    def totals(self, weights: torch.Tensor, group: Group) -> torch.Tensor:
        """Weighted code counts, then latent sums. These few thousand numbers are most of what workers exchange."""
        totals = torch.cat([self.by_code @ weights, weights @ self.profiles]).double()
        group.add_up(totals)
        return totals

    def log_weights(self, tilt: torch.Tensor) -> torch.Tensor:
        on_codes, on_latent = tilt.float().split([self.codes, self.profiles.shape[1]])
        return self.by_row @ on_codes + self.profiles @ on_latent


@dataclass(frozen=True)
class Distributions:
    """Of codes, and for each place of the latent dimensions. The sizes are the totals that they were divided by."""

    codes: torch.Tensor
    latent: torch.Tensor
    codes_size: torch.Tensor
    latent_sizes: torch.Tensor

    @classmethod
    def of(cls, totals: torch.Tensor, codes: int) -> "Distributions":
        of_codes, of_latent = totals.split([codes, len(totals) - codes])
        of_latent = of_latent.reshape(len(PLACES) - 1, -1) + 1e-9
        codes_size = of_codes.sum().clamp(min=_TINY)
        latent_sizes = of_latent.sum(dim=1, keepdim=True)
        return cls(of_codes / codes_size, of_latent / latent_sizes, codes_size, latent_sizes)

    @property
    def place_shares(self) -> torch.Tensor:
        return self.latent_sizes / self.latent_sizes.sum()


def losses(pre: Distributions, post: Distributions) -> torch.Tensor:
    """The code MSE, and the latent KL(post || pre) of the places, averaged by their visits."""
    squared_error = (pre.codes - post.codes).square().sum() / max(len(pre.codes) - 1, 1)
    divergence = (post.place_shares * post.latent * (post.latent / pre.latent).log()).sum()
    return torch.stack([squared_error, divergence])


def gradient(pre: Distributions, post: Distributions, scales: torch.Tensor) -> torch.Tensor:
    """Of `scales @ losses`, in the pre-shift totals."""
    on_codes, on_latent = scales.unbind()
    pull = 2 * (pre.codes - post.codes) / max(len(pre.codes) - 1, 1)
    of_codes = (pull - pull @ pre.codes) / pre.codes_size
    of_latent = post.place_shares * (1 - post.latent / pre.latent) / pre.latent_sizes
    return torch.cat([on_codes * of_codes, on_latent * of_latent.flatten()])


def mean_one(log_weights: torch.Tensor, group: Group) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights, scaled to a mean of 1 over all workers, and Kish's effective sample size as a share of the rows."""
    weights = log_weights.clamp(max=_LARGEST_LOG_WEIGHT).exp()
    sums = torch.stack([torch.ones_like(weights), weights, weights.square()]).sum(dim=1, dtype=torch.float64)
    group.add_up(sums)
    count, total, squares = sums.unbind()
    return weights * (count / total).float(), total.square() / squares / count


class Descent:
    def __init__(
        self, pre: Sample, post: Distributions, scales: torch.Tensor, learning_rate: float, group: Group
    ) -> None:
        self.pre = pre
        self.post = post
        self.scales = scales
        self.learning_rate = learning_rate
        self.group = group
        self.tilt = scales.new_zeros(pre.codes + pre.profiles.shape[1])
        self.log_weights = pre.profiles.new_zeros(pre.rows)

    def step(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the tilt and its loss before the step, which moves the log weights by the learning rate."""
        tilt = self.tilt
        weights = mean_one(self.log_weights, self.group)[0]
        reached = Distributions.of(self.pre.totals(weights, self.group), self.pre.codes)
        direction = -gradient(reached, self.post, self.scales)
        direction = direction / direction.abs().max().clamp(min=_TINY)
        move = self.pre.log_weights(direction)
        sums = torch.stack([torch.ones_like(move), move.square()]).sum(dim=1, dtype=torch.float64)
        self.group.add_up(sums)
        count, squares = sums.unbind()
        size = self.learning_rate * (count / squares.clamp(min=_TINY)).sqrt()
        self.log_weights = self.log_weights + size.float() * move
        self.tilt = tilt + size * direction
        return tilt, self.scales @ losses(reached, self.post)
