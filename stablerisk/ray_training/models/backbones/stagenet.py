"""StageNet (Gao et al. 2020): a stage-aware LSTM, then a convolution re-weighted by how far the stage has moved."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stablerisk.ray_training.data.examples import Batch, Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.shared.study.settings import Train

LEVELS = 4
WINDOW = 10


class StageNet(layers.Encoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.embedding = layers.VisitEmbedding(shape, settings)
        self.width = settings.hidden
        # The interval since the last visit reaches the gates through the visit's embedding.
        self.from_visit = nn.Linear(self.width, 2 * LEVELS + 4 * self.width)
        self.from_state = nn.Linear(self.width, 2 * LEVELS + 4 * self.width, bias=False)
        layers.remember_at_first(self.from_visit.bias[2 * LEVELS : 2 * LEVELS + self.width])
        self.convolution = nn.Linear(WINDOW * self.width, self.width)
        squeezed = self.width // 4
        self.recalibrate = nn.Sequential(
            nn.Linear(self.width, squeezed), nn.ReLU(), nn.Linear(squeezed, self.width), nn.Sigmoid()
        )

    def _states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each visit's hidden state, and how much of the history its master forget gate dropped."""
        inputs = self.from_visit(self.embedding(batch))
        state = inputs.new_zeros(len(inputs), self.width)
        cell = state.unflatten(1, (LEVELS, -1))
        states = []
        moves = []
        for visit in inputs.unbind(1):
            masters, gates = (visit + self.from_state(state)).split([2 * LEVELS, 4 * self.width], dim=1)
            rising, falling = masters.unflatten(1, (2, LEVELS, 1)).softmax(dim=2).unbind(1)
            master_forget = rising.cumsum(1)
            master_input = 1 - falling.cumsum(1) + falling
            gated, candidate = gates.unflatten(1, (4, LEVELS, -1)).split([3, 1], dim=1)
            forget, admit, output = gated.sigmoid().unbind(1)
            overlap = master_forget * master_input
            keep = master_forget + overlap * (forget - 1)
            add = master_input + overlap * (admit - 1)
            cell = keep * cell + add * candidate[:, 0].tanh()
            state = (output * cell.tanh()).flatten(1)
            states.append(state)
            moves.append(master_forget)
        return torch.stack(states, dim=1), 1 - torch.stack(moves, dim=1).mean(dim=2)

    def forward(self, batch: Batch) -> Tensor:
        states, moves = self._states(batch)
        # Only the last visit is scored, so the convolution is needed at that one position.
        recent = (batch.lengths[:, None] + torch.arange(WINDOW, device=states.device))[..., None]
        states = F.pad(states, (0, 0, WINDOW, 0)).gather(1, recent.expand(-1, -1, self.width))
        weighted = states * F.pad(moves, (0, 0, WINDOW, 0)).gather(1, recent).cumsum(dim=1).softmax(dim=1)
        return self.convolution(weighted.flatten(1)) * self.recalibrate(weighted.mean(dim=1)) + states[:, -1]
