"""What the neural backbones share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stablerisk.ray_training.data.examples import Batch, Shape
from stablerisk.shared.study.settings import Train


class Encoder(nn.Module):
    """Turns a batch into one vector of `width` for each patient."""

    width: int
    needs_distinct_count = False
    has_exact_contributions = False
    # Of the last batch: a loss of the encoder's own, if it has one.
    penalty: Tensor | float = 0.0

    def pop_penalty(self) -> Tensor | float:
        """A module that kept part of a graph could not be copied."""
        penalty = self.penalty
        self.penalty = 0.0
        return penalty

    def contributions(self, batch: Batch, output_weights: Tensor) -> Tensor:
        """[K]: each token's exact part of the logit, if the encoder `has_exact_contributions`."""
        raise NotImplementedError


class CodeEmbedding(nn.Module):
    """The sum of each visit's code vectors. They start near 0, so that a rare code adds little noise."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.01 * torch.randn(tokens, width))
        self.weight.data[0] = 0

    def forward(self, batch: Batch) -> Tensor:
        vectors = self.weight.index_select(0, batch.tokens) * batch.shares[:, None]
        slots = vectors.new_zeros(batch.mask.numel(), vectors.shape[1]).index_add_(0, batch.slots, vectors)
        return slots.unflatten(0, batch.mask.shape)


def time_features(batch: Batch) -> Tensor:
    return torch.stack([batch.gaps.log1p() / 3 - 1, batch.days_ago.log1p() / 3 - 1.5], dim=-1)


class VisitEmbedding(nn.Module):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.codes = CodeEmbedding(shape.tokens, settings.hidden)
        self.dropout = settings.dropout
        self.time = nn.Linear(2, settings.hidden, bias=False) if shape.time else None
        if self.time:
            nn.init.normal_(self.time.weight, std=0.05)

    def forward(self, batch: Batch) -> Tensor:
        visits = dropped(self.codes(batch), self.dropout, self.training)
        return visits + self.time(time_features(batch)) if self.time else visits


def dropped(sequence: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout with one mask for all of a patient's visits, which also takes far fewer random numbers."""
    return sequence * F.dropout(torch.ones_like(sequence[:, :1]), rate) if training and rate else sequence


def remember_at_first(gate_bias: Tensor) -> None:
    """Chrono initialisation (Tallec and Ollivier 2018): units start with memories from 1 to 60 visits long."""
    gate_bias.data.copy_(torch.linspace(0, 4, len(gate_bias)))


def make_gru(inputs: int, hidden: int, layers: int) -> nn.GRU:
    gru = nn.GRU(inputs, hidden, layers, batch_first=True)
    for layer in range(layers):
        remember_at_first(getattr(gru, f"bias_hh_l{layer}")[hidden : 2 * hidden])
    return gru


def states_of(recurrent: nn.RNNBase, sequence: Tensor) -> Tensor:
    """In float32. Under autocast cuDNN would run in float16, whose small gradients become 0."""
    with torch.autocast(sequence.device.type, enabled=False):
        return recurrent(sequence.float())[0]


def at_last(sequence: Tensor, batch: Batch) -> Tensor:
    return sequence.gather(1, (batch.lengths - 1)[:, None, None].expand(-1, 1, sequence.shape[2]))[:, 0]


def visits_from_last(batch: Batch) -> Tensor:
    """[B, T]: 0 at the last visit, 1 at the one before; 0 on padding too."""
    return (batch.lengths[:, None] - 1 - torch.arange(batch.mask.shape[1], device=batch.mask.device)).clamp(min=0)


def reversed_visits(sequence: Tensor, batch: Batch) -> Tensor:
    """Newest visit first, with the padding still last."""
    return sequence.gather(1, visits_from_last(batch)[..., None].expand_as(sequence))


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.float().masked_fill(~mask, -torch.inf).softmax(dim=-1)
