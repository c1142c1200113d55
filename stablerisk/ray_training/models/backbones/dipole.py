"""Dipole (Ma et al. 2017), with its location-based attention."""

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.examples import Batch, Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.shared.study.settings import Train


class Dipole(layers.Encoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.embedding = layers.VisitEmbedding(shape, settings)
        self.width = settings.hidden
        self.forwards, self.backwards = (layers.make_gru(self.width, self.width, settings.layers) for _ in range(2))
        self.attention = nn.Linear(2 * self.width, 1)
        self.combine = nn.Linear(4 * self.width, self.width, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        visits = self.embedding(batch).relu()
        backwards = layers.states_of(self.backwards, layers.reversed_visits(visits, batch))
        states = torch.cat([layers.states_of(self.forwards, visits), layers.reversed_visits(backwards, batch)], dim=-1)
        # Attention is over the visits before the last, or over the last if it is the only one.
        earlier = batch.mask & ((layers.visits_from_last(batch) > 0) | (batch.lengths == 1)[:, None])
        attention = layers.masked_softmax(self.attention(states)[..., 0], earlier)
        context = (attention[:, None, :].to(states.dtype) @ states)[:, 0]
        return torch.tanh(self.combine(torch.cat([context, layers.at_last(states, batch)], dim=-1)))
