"""RETAIN (Choi et al. 2016): two GRUs run backwards in time and attend to visits and to dimensions."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.ray_training.models.precision import full_precision
from stablerisk.ray_training.models.recurrence.arithmetic import tanh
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
        if not self.gains.numel():
            return batch
        demographics = batch.row["static"][batch.slots // batch.mask.shape[1], : self.gains.shape[1]]
        gain = _GAIN_SCALE * (self.gains.index_select(0, batch.tokens) * demographics).sum(dim=1)
        return replace(batch, shares=batch.shares * 2 * gain.sigmoid())

    def _attention(self, newest_first: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Alpha [B, T, 1] and beta [B, T, width], newest visit first."""
        inputs = newest_first
        if self.time:
            inputs = torch.cat([inputs, layers.reversed_visits(layers.time_features(batch), batch)], dim=-1)
        of_visits = layers.states_of(self.visit_gru, inputs).transpose(0, 1)
        of_dimensions = layers.states_of(self.dimension_gru, inputs).transpose(0, 1)
        with full_precision(inputs):
            alpha = layers.masked_softmax(self.alpha(of_visits)[..., 0].T, batch.mask)
        return alpha[..., None], tanh(self.beta(of_dimensions)).transpose(0, 1)

    def forward(self, batch: Batch) -> Tensor:
        visits = layers.dropped(self.codes(self._personalised(batch)), self.dropout, self.training)
        newest_first = layers.reversed_visits(visits, batch)
        alpha, beta = self._attention(newest_first, batch)
        return (alpha * beta * newest_first).sum(dim=1)

    def contributions(self, batch: Batch, output_weights: Tensor) -> Tensor:
        batch = self._personalised(batch)
        alpha, beta = self._attention(layers.reversed_visits(self.codes(batch), batch), batch)
        attention = layers.reversed_visits(alpha * beta, batch).flatten(0, 1)[batch.slots]
        return (attention * self.codes.weight[batch.tokens]) @ output_weights * batch.shares
