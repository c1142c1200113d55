"""RETAIN (Choi et al. 2016): two GRUs run backwards in time and attend to visits and to dimensions."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.examples import Batch, Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.shared.study.settings import Train

# Adam moves every parameter at one pace, and a gain has much further to go than a code's vector.
_GAIN_SCALE = 20.0


class Retain(layers.Encoder):
    has_exact_contributions = True

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.width = settings.hidden
        self.time = shape.time
        self.dropout = settings.dropout
        self.codes = layers.CodeEmbedding(shape.tokens, self.width)
        # As in Choi's time-aware form, time steers the attention and stays out of what is attended to.
        inputs = self.width + 2 * shape.time
        self.visit_gru, self.dimension_gru = (layers.make_gru(inputs, self.width, settings.layers) for _ in range(2))
        self.alpha = nn.Linear(self.width, 1)
        self.beta = nn.Linear(self.width, self.width)
        nn.init.ones_(self.beta.bias)
        self.gains = nn.Parameter(torch.zeros(shape.tokens, shape.demographics))

    def _personalised(self, batch: Batch) -> Batch:
        """Each code scaled by the patient's demographics, so that it can count in one sex and not in the other."""
        demographics = batch.row["static"][batch.slots // batch.mask.shape[1], : self.gains.shape[1]]
        gain = _GAIN_SCALE * (self.gains.index_select(0, batch.tokens) * demographics).sum(dim=1)
        return replace(batch, shares=batch.shares * 2 * gain.sigmoid())

    def attention(self, visits: Tensor, batch: Batch) -> Tensor:
        """[B, T, width]: alpha times beta."""
        inputs = torch.cat([visits, layers.time_features(batch)], dim=-1) if self.time else visits
        newest_first = layers.reversed_visits(inputs, batch)
        alpha = layers.masked_softmax(self.alpha(layers.states_of(self.visit_gru, newest_first))[..., 0], batch.mask)
        beta = torch.tanh(self.beta(layers.states_of(self.dimension_gru, newest_first)))
        return layers.reversed_visits(alpha[..., None] * beta, batch) * batch.mask[..., None]

    def forward(self, batch: Batch) -> Tensor:
        visits = layers.dropped(self.codes(self._personalised(batch)), self.dropout, self.training)
        return (self.attention(visits, batch) * visits).sum(dim=1)

    def contributions(self, batch: Batch, output_weights: Tensor) -> Tensor:
        batch = self._personalised(batch)
        attention = self.attention(self.codes(batch), batch).flatten(0, 1)[batch.slots]
        return (attention * self.codes.weight[batch.tokens]) @ output_weights * batch.shares
