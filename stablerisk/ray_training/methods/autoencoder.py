"""Fitting the reweighting method's autoencoder, and each history's profile in its latent space."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.shift import ShiftView
from stablerisk.ray_training.fitting.store import Arrays
from stablerisk.ray_training.models.autoencoder import PLACES, Autoencoder, VisitBatch
from stablerisk.shared.ragged import ranges

MOST_VISITS = 30_000
_BATCH = 512
_MOST_EPOCHS = 30
_PLATEAU = 0.01


class _Visits(NamedTuple):
    hashes: np.ndarray
    visits: sparse.csr_array
    counts: np.ndarray

    def joined(self, other: "_Visits") -> "_Visits":
        hashes, first, owner = np.unique(np.append(self.hashes, other.hashes), return_index=True, return_inverse=True)
        visits = sparse.vstack([self.visits, other.visits], format="csr")[first[:MOST_VISITS]]
        counts = np.bincount(owner, np.append(self.counts, other.counts))
        return _Visits(hashes[:MOST_VISITS], visits, counts[:MOST_VISITS])


def distinct_visits(view: ShiftView) -> tuple[sparse.csr_array, np.ndarray]:
    """The distinct visits of pre- and post-shift rows and how often each occurs; a sample by hash if they are many."""
    used = np.flatnonzero((view.train + view.adapt).times_used(lookback_days=view.lookback))
    keys = np.random.default_rng(0).integers(2**40, size=len(view.names)).astype(float)
    hashes = ((view.visits @ keys)[used] % 2**40).astype(np.int64)
    unique, first, counts = (part[:MOST_VISITS] for part in np.unique(hashes, return_index=True, return_counts=True))
    sample = view.group.merged(_Visits(unique, view.visits[used[first]], counts), _Visits.joined)
    return sample.visits.minimum(1), sample.counts.astype(float)


def _train(visits: sparse.csr_array, counts: np.ndarray, latent: int, context: Context) -> Arrays:
    rng = np.random.default_rng(context.seed)
    parts = np.array_split(rng.permutation(len(counts)), max(len(counts) // _BATCH, min(len(counts), 20)))
    batches = [VisitBatch.of(visits[part], counts[part] / counts.sum(), context.device) for part in parts]
    network = Autoencoder(visits.shape[1], latent, context.seed, context.device)
    best = np.inf
    for _ in range(_MOST_EPOCHS):
        total = torch.stack([network.step(batches[place]) for place in rng.permutation(len(batches))]).sum().item()
        if total > best * (1 - _PLATEAU):
            break
        best = total
    return {"encoder": network.encoder.detach().cpu().numpy(), "bias": network.bias.detach().cpu().numpy()}


def fit_autoencoder(view: ShiftView, latent: int, context: Context) -> Arrays:
    """The sample is small, so the first worker fits it and gives the others its encoder."""
    visits, counts = distinct_visits(view)
    encoder: Arrays = view.group.from_first(None if view.group.rank else _train(visits, counts, latent, context))
    return encoder


def latent_profiles(view: ShiftView, rows: Rows, encoder: Arrays, chunk: int = 20_000) -> np.ndarray:
    """[rows, places * latent]: the sum of a row's visit vectors at each place. A place without visits adds nothing."""
    start, end = rows.window(lookback_days=view.lookback)
    edges = np.maximum(end[:, None] - np.array(PLACES), start[:, None])
    profiles = np.empty((len(rows), (len(PLACES) - 1) * len(encoder["bias"])), np.float32)
    for first in range(0, len(rows), chunk):
        part = edges[first : first + chunk]
        members, offsets = ranges(part[:, 1:].ravel(), part[:, :-1].ravel())
        vectors = expit(view.visits_of(rows)[members].minimum(1) @ encoder["encoder"] + encoder["bias"])
        places = sparse.csr_array(
            (np.ones(len(members), np.float32), np.arange(len(members)), offsets), (len(offsets) - 1, len(members))
        )
        profiles[first : first + chunk] = (places @ vectors).reshape(len(part), -1)
    return profiles
