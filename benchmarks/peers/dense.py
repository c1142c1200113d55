"""The first paper's models as it describes them: every patient padded to the longest, every visit a 0/1 vector."""

import time

import numpy as np
import torch
from torch import nn


def padded(examples, rows, longest):
    array = np.zeros((len(rows), longest, examples.visits.tokens.shape[1]), np.float32)
    for place, row in enumerate(rows):
        array[place, : examples.end[row] - examples.start[row]] = examples.visits.tokens[
            examples.start[row] : examples.end[row]
        ].toarray()
    return torch.from_numpy(array)


class DenseDipole(nn.Module):
    def __init__(self, tokens, hidden):
        super().__init__()
        self.embed = nn.Linear(tokens, hidden)
        self.gru = nn.GRU(hidden, hidden, batch_first=True, bidirectional=True)
        self.attend, self.combine, self.out = (
            nn.Linear(2 * hidden, 1),
            nn.Linear(4 * hidden, hidden),
            nn.Linear(hidden, 1),
        )

    def forward(self, visits):
        states = self.gru(self.embed(visits).relu())[0]
        context = (self.attend(states).softmax(dim=1) * states).sum(dim=1)
        return self.out(self.combine(torch.cat([context, states[:, -1]], dim=1)).tanh())[:, 0]


def dipole_patients_a_second(examples, hidden, batch_size, device, steps=10):
    """The padded array is made beforehand and kept on the device, so only the training steps are timed."""
    rows = np.arange(batch_size)
    visits = padded(examples, rows, int((examples.end - examples.start).max())).to(device)
    labels = torch.from_numpy(examples.label[rows]).float().to(device)
    model = DenseDipole(visits.shape[2], hidden).to(device)
    optimiser = torch.optim.Adam(model.parameters())
    for count in (2, steps):
        started = time.perf_counter()
        for _ in range(count):
            optimiser.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(model(visits), labels)
            loss.backward()
            optimiser.step()
        loss.item()
    return steps * batch_size / (time.perf_counter() - started)
