"""StageNet (Gao et al. 2020): a stage-aware LSTM, then a convolution re-weighted by how far the stage has moved."""

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.ray_training.models.recurrence.staged_lstm import LEVELS, staged_states
from stablerisk.shared.study.settings import Train

WINDOW = 10


class StageNet(layers.CausalEncoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        # The interval since the last visit reaches the gates through the visit's embedding.
        self.from_visit = nn.Linear(self.width, 2 * LEVELS + 4 * self.width)
        self.from_state = nn.Linear(self.width, 2 * LEVELS + 4 * self.width, bias=False)
        layers.remember_at_first(self.from_visit.bias[2 * LEVELS : 2 * LEVELS + self.width])
        self.convolution = nn.Linear(WINDOW * self.width, self.width)
        squeezed = self.width // 4
        self.recalibrate = nn.Sequential(
            nn.Linear(self.width, squeezed), nn.ReLU(), nn.Linear(squeezed, self.width), nn.Sigmoid()
        )

    def forward(self, batch: Batch) -> Tensor:
        inputs = self.from_visit(layers.visits_first(self.embedding(batch)))
        states, master_forget = (each.transpose(0, 1) for each in staged_states(inputs, self.from_state.weight.T))
        # Only a row's last visit is scored, so the convolution is needed at that one position.
        recent = batch.last[:, None] + torch.arange(1 - WINDOW, 1, device=states.device)
        exists = (recent >= 0)[..., None]
        window = (batch.history[:, None], recent.clamp(min=0))
        # A stage moves by the share of the history that the master forget gate drops.
        moves = layers.at_visits(1 - master_forget.mean(dim=2, keepdim=True), *window) * exists
        weighted = layers.at_visits(states, *window) * (moves.cumsum(dim=1).softmax(dim=1) * exists)
        convolved = self.convolution(weighted.flatten(1)) * self.recalibrate(weighted.mean(dim=1))
        return self.at_date(convolved + layers.at_last(states, batch), batch)
