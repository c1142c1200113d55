"""The first paper's method as it describes it: every patient padded to the longest, every visit a 0/1 vector.

The whole array would not fit in memory, so each batch is made when it is needed, outside the timed part.
"""

import time

import numpy as np
import torch
from torch import nn

from stablerisk.shared.ragged import ranges

AUTOENCODER_EPOCHS, AUTOENCODER_BATCH = 1000, 32


def padded(visits, start, end, longest):
    """[patients, longest, codes], with the padding first."""
    members, offsets = ranges(np.maximum(start, end - longest), end)
    patient = np.repeat(np.arange(len(start)), np.diff(offsets))
    array = np.zeros((len(start), longest, visits.shape[1]), np.float32)
    array[patient, members - end[patient] + longest] = visits[members].toarray().clip(max=1)
    return torch.from_numpy(array)


class Dipole(nn.Module):
    def __init__(self, tokens, hidden):
        super().__init__()
        self.embed = nn.Linear(tokens, hidden)
        self.gru = nn.GRU(hidden, hidden, batch_first=True, bidirectional=True)
        self.attend, self.combine = nn.Linear(2 * hidden, 1), nn.Linear(4 * hidden, hidden)
        self.out = nn.Linear(hidden, 1)

    def forward(self, visits):
        states = self.gru(self.embed(visits).relu())[0]
        context = (self.attend(states).softmax(dim=1) * states).sum(dim=1)
        return self.out(self.combine(torch.cat([context, states[:, -1]], dim=1)).tanh())[:, 0]


def _step(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()


def dipole_epochs(train, hidden, batch_size, device):
    """Yields, after each epoch, its seconds and a function that scores examples."""
    torch.manual_seed(0)
    model, longest = Dipole(train.visits.tokens.shape[1], hidden).to(device), int((train.end - train.start).max())
    optimiser, rng = torch.optim.Adam(model.parameters()), np.random.default_rng(0)

    def batches(examples, order):
        for rows in np.array_split(order, -(-len(order) // batch_size)):
            yield rows, padded(examples.visits.tokens, examples.start[rows], examples.end[rows], longest).to(device)

    @torch.no_grad()
    def logits(examples):
        return torch.cat([model(visits) for _, visits in batches(examples, np.arange(len(examples)))]).cpu().numpy()

    while True:
        seconds = 0
        for rows, visits in batches(train, rng.permutation(len(train))):
            labels, started = torch.from_numpy(train.label[rows]).float().to(device), time.perf_counter()
            _step(optimiser, nn.functional.binary_cross_entropy_with_logits(model(visits), labels))
            seconds += time.perf_counter() - started
        yield seconds, logits


def autoencoder(view, longest, latent, batches=60):
    """The encoder after a few batches, and the seconds that the paper's 1,000 epochs would take at their pace."""
    start, end = (view.train + view.adapt).window()
    encoder, decoder = nn.Linear(view.visits.shape[1], latent), nn.Linear(latent, view.visits.shape[1])
    optimiser, seconds = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()]), []
    for rows in np.random.default_rng(0).integers(len(start), size=(batches, AUTOENCODER_BATCH)):
        visits, started = padded(view.visits, start[rows], end[rows], longest), time.perf_counter()
        _step(optimiser, nn.functional.mse_loss(decoder(encoder(visits).relu()), visits))
        seconds.append(time.perf_counter() - started)
    return encoder, np.median(seconds) * len(start) / AUTOENCODER_BATCH * AUTOENCODER_EPOCHS


@torch.no_grad()
def summaries(view, rows, longest, encoder):
    """Each patient's code counts, and latent vectors visit by visit."""
    start, end = rows.window()
    parts = (
        padded(view.visits, start[some], end[some], longest)
        for some in np.array_split(np.arange(len(rows)), len(rows) // AUTOENCODER_BATCH + 1)
    )
    counts, latents = zip(*((visits.sum(dim=1), encoder(visits).relu().flatten(1)) for visits in parts), strict=True)
    return torch.cat(counts), torch.cat(latents)


def weights(pre, post, coefficient, steps=100):
    """By Adam, with the penalty on their sum. `coefficient` is both alpha and beta."""
    found = torch.ones(len(pre[0]), requires_grad=True)
    optimiser, codes, latent = torch.optim.Adam([found], 0.01), post[0].sum(0) / post[0].sum(), post[1].mean(0)
    for _ in range(steps):
        counts, means = found @ pre[0], found @ pre[1] / len(found)
        divergence = nn.functional.kl_div(means.log_softmax(0), latent.softmax(0), reduction="sum")
        distance = nn.functional.mse_loss(counts / counts.sum(), codes) + divergence
        _step(optimiser, coefficient * distance + (found.sum() - len(found)) ** 2)
        found.data.clamp_(min=0)
    return found.detach().double().numpy()
