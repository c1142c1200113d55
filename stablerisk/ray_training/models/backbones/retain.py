"""RETAIN (Choi et al. 2016): two GRUs run backwards in time and attend to visits and to dimensions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.examples import Batch, Shape
from stablerisk.ray_training.models.backbones import parts
from stablerisk.shared.study.settings import Train

# Adam moves every parameter at one pace, and a gain has much further to go than a code's vector.
_GAIN_SCALE = 20.0


class Retain(parts.Encoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.width, self.time, self.dropout = settings.hidden, shape.time, settings.dropout
        self.codes = parts.CodeEmbedding(shape.tokens, self.width)
        # As in the paper's time-aware form, time steers the attention and stays out of what is attended to.
        inputs = self.width + 2 * shape.time
        self.visit_gru, self.dimension_gru = (parts.make_gru(inputs, self.width, settings.layers) for _ in range(2))
        self.alpha, self.beta = nn.Linear(self.width, 1), nn.Linear(self.width, self.width)
        nn.init.ones_(self.beta.bias)
        self.gains = nn.Parameter(torch.zeros(shape.tokens, shape.statics))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:  # type: ignore[override]
        # A model of format 1 has no gains, which is the same as gains of 0.
        state.setdefault(f"{prefix}gains", torch.zeros_like(self.gains))
        super()._load_from_state_dict(state, prefix, *others)

    def _personalised(self, batch: Batch) -> Batch:
        """Each code scaled by the patient's demographics, so that it can count in one sex and not in the other."""
        demographics = batch.row["static"][batch.slots // batch.mask.shape[1]]
        gain = _GAIN_SCALE * (self.gains.index_select(0, batch.tokens) * demographics).sum(dim=1)
        return replace(batch, shares=batch.shares * 2 * gain.sigmoid())

    def attention(self, visits: Tensor, batch: Batch) -> Tensor:
        """[B, T, width]: alpha times beta."""
        inputs = torch.cat([visits, parts.time_features(batch)], dim=-1) if self.time else visits
        newest_first = parts.reversed_visits(inputs, batch)
        alpha = parts.masked_softmax(self.alpha(self.visit_gru(newest_first)[0])[..., 0], batch.mask)
        beta = torch.tanh(self.beta(self.dimension_gru(newest_first)[0]))
        return parts.reversed_visits(alpha[..., None] * beta, batch) * batch.mask[..., None]

    def forward(self, batch: Batch) -> Tensor:
        visits = parts.dropped(self.codes(self._personalised(batch)), self.dropout, self.training)
        return (self.attention(visits, batch) * visits).sum(dim=1)

    def contributions(self, batch: Batch, output_weights: Tensor) -> Tensor:
        """[K]: each token's exact part of the logit."""
        batch = self._personalised(batch)
        attention = self.attention(self.codes(batch), batch).flatten(0, 1)[batch.slots]
        return (attention * self.codes.weight[batch.tokens]) @ output_weights * batch.shares
