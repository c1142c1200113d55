"""Dipole (Ma et al. 2017), with its location-based attention."""

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.ray_training.models.precision import full_precision
from stablerisk.ray_training.models.recurrence.arithmetic import tanh
from stablerisk.shared.study.settings import Train


class Dipole(layers.Encoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.embedding = layers.VisitEmbedding(shape, settings)
        self.width = settings.hidden
        self.forwards, self.backwards = (layers.make_gru(self.width, self.width, settings.layers) for _ in range(2))
        self.attention = nn.Linear(2 * self.width, 1)
        self.combine = nn.Linear(4 * self.width, self.width, bias=False)

    def _contexts(self, forwards: Tensor, backwards: Tensor, batch: Batch) -> list[Tensor]:
        """Each direction's attended state. `backwards` stays newest first, since its scores are cheaper to reverse."""
        forward_scores, backward_scores = (
            (states.transpose(0, 1) @ weights).T
            for states, weights in zip((forwards, backwards), self.attention.weight.view(2, -1), strict=True)
        )
        scores = forward_scores + layers.reversed_visits(backward_scores, batch) + self.attention.bias
        # Attention is over the visits before the last, or over the last if it is the only one.
        earlier = batch.mask & ((layers.visits_from_last(batch) > 0) | (batch.lengths == 1)[:, None])
        attention = layers.masked_softmax(scores, earlier)
        pairs = ((attention, forwards), (layers.reversed_visits(attention, batch), backwards))
        return [(shares.T[..., None] * states.transpose(0, 1)).sum(dim=0) for shares, states in pairs]

    def forward(self, batch: Batch) -> Tensor:
        visits = self.embedding(batch).relu()
        forwards = layers.states_of(self.forwards, visits)
        backwards = layers.states_of(self.backwards, layers.reversed_visits(visits, batch))
        with full_precision(visits):
            contexts = self._contexts(forwards, backwards, batch)
        return tanh(self.combine(torch.cat([*contexts, layers.at_last(forwards, batch), backwards[:, 0]], dim=-1)))
