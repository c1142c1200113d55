"""The visit autoencoder of the reweighting method, and each history's profile in its latent space."""

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.shift import ShiftView
from stablerisk.ray_training.fitting.store import Arrays
from stablerisk.shared.ragged import ranges

MOST_VISITS = 30_000
_BATCH = 512
_MOST_EPOCHS = 30
_PLATEAU = 0.01
# Visits are grouped by place, counted back from the last: the 1st, 2nd, 3rd and 4th, 5th to 8th, and all earlier ones.
PLACES = (0, 1, 2, 4, 8, 2**30)


def distinct_visits(view: ShiftView) -> tuple[sparse.csr_array, np.ndarray]:
    """The distinct visits of pre- and post-shift rows and how often each occurs; a sample by hash if they are many."""
    used = np.flatnonzero((view.train + view.adapt).times_used(lookback_days=view.lookback))
    keys = np.random.default_rng(0).integers(2**40, size=len(view.names)).astype(float)
    hashes = ((view.visits @ keys)[used] % 2**40).astype(np.int64)
    unique, first, counts = (part[:MOST_VISITS] for part in np.unique(hashes, return_index=True, return_counts=True))
    shards = list(zip(*view.group.gather((unique, view.visits[used[first]], counts)), strict=True))
    _, first, owner = np.unique(np.concatenate(shards[0]), return_index=True, return_inverse=True)
    visits = sparse.vstack(shards[1], format="csr")[first[:MOST_VISITS]].minimum(1)
    return visits, np.bincount(owner, np.concatenate(shards[2]))[:MOST_VISITS]


def reconstruction_error(visits: sparse.csr_array, parameters: dict[str, torch.Tensor]) -> torch.Tensor:
    """|x - P(Q(x))|^2 for each 0/1 visit x, expanded so that no visit is ever made dense."""
    codes = torch.from_numpy(visits.indices).long()
    offsets = torch.from_numpy(visits.indptr[:-1]).long()
    encoded, matched = (
        torch.nn.functional.embedding_bag(codes, parameters[name], offsets, mode="sum")
        for name in ("encoder", "decoder")
    )
    latent = torch.nn.functional.pad(torch.sigmoid(encoded + parameters["bias"]), (0, 1), value=1.0)
    gram = parameters["decoder"].T @ parameters["decoder"]
    return torch.from_numpy(np.diff(visits.indptr)) + ((latent @ gram - 2 * matched) * latent).sum(dim=1)


def fit_autoencoder(view: ShiftView, latent: int, seed: int) -> Arrays:
    """Every worker fits the same small sample from the same seed, and so ends with the same encoder."""
    visits, counts = distinct_visits(view)
    generator = torch.Generator().manual_seed(seed)
    rng = np.random.default_rng(seed)
    parameters = {
        "encoder": torch.empty(visits.shape[1], latent).uniform_(-0.1, 0.1, generator=generator),
        "decoder": torch.empty(visits.shape[1], latent + 1).uniform_(-0.01, 0.01, generator=generator),
        "bias": torch.full((latent,), -2.0),
    }
    optimiser = torch.optim.Adam([each.requires_grad_() for each in parameters.values()], lr=0.02, fused=True)
    shares = torch.from_numpy(counts / counts.sum()).float()
    best = np.inf
    for _ in range(_MOST_EPOCHS):
        total = 0.0
        for batch in np.array_split(rng.permutation(len(counts)), max(len(counts) // _BATCH, min(len(counts), 20))):
            optimiser.zero_grad()
            loss = reconstruction_error(visits[batch], parameters) @ shares[batch]
            loss.backward()
            optimiser.step()
            total += loss.item()
        if total > best * (1 - _PLATEAU):
            break
        best = total
    return {name: parameters[name].detach().numpy() for name in ("encoder", "bias")}


def latent_profiles(view: ShiftView, rows: Rows, encoder: Arrays, chunk: int = 50_000) -> np.ndarray:
    """[rows, places * latent]: the sum of a row's visit vectors at each place. A place without visits adds nothing."""
    start, end = rows.window(lookback_days=view.lookback)
    edges = np.maximum(end[:, None] - np.array(PLACES), start[:, None])
    profiles = np.empty((len(rows), (len(PLACES) - 1) * len(encoder["bias"])), np.float32)
    for first in range(0, len(rows), chunk):
        part = edges[first : first + chunk]
        members, offsets = ranges(part[:, 1:].ravel(), part[:, :-1].ravel())
        vectors = expit(view.visits[members].minimum(1) @ encoder["encoder"] + encoder["bias"])
        places = sparse.csr_array(
            (np.ones(len(members), np.float32), np.arange(len(members)), offsets), (len(offsets) - 1, len(members))
        )
        profiles[first : first + chunk] = (places @ vectors).reshape(len(part), -1)
    return profiles
