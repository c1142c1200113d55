"""What the neural backbones share."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.precision import full_precision, product_type
from stablerisk.ray_training.models.recurrence.gru import gru_states
from stablerisk.shared.study.settings import Train


class Encoder(nn.Module):
    """Turns a batch into one vector of `width` for each row."""

    width: int
    # Its state at a visit depends on no later visit and on no prediction date, so a subject's rows can share one pass.
    is_causal = False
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
        slots = F.embedding_bag(batch.tokens, self.weight, batch.offsets, mode="sum", per_sample_weights=batch.shares)
        return slots.unflatten(0, batch.mask.shape)


def _log_days(days: Tensor, centre: float) -> Tensor:
    return days.log1p() / 3 - centre


def time_features(batch: Batch) -> Tensor:
    return torch.stack([_log_days(batch.gaps, 1), _log_days(batch.days_ago, 1.5)], dim=-1)


class VisitEmbedding(nn.Module):
    """A visit's codes, the days since the visit before and, unless `causal`, the days until the prediction date."""

    def __init__(self, shape: Shape, settings: Train, causal: bool = False) -> None:
        super().__init__()
        self.codes = CodeEmbedding(shape.tokens, settings.hidden)
        self.dropout = settings.dropout
        self.time = nn.Linear(1 if causal else 2, settings.hidden, bias=False) if shape.time else None
        if self.time:
            nn.init.normal_(self.time.weight, std=0.05)

    def forward(self, batch: Batch) -> Tensor:
        visits = dropped(self.codes(batch), self.dropout, self.training)
        if self.time is None:
            return visits
        times = time_features(batch)[..., : self.time.in_features]
        with full_precision(visits):
            return torch.addmm(visits.flatten(0, 1), times.flatten(0, 1), self.time.weight.T).view_as(visits)


class CausalEncoder(Encoder):
    """Reads visits in order. In one pass, a row's date enters only at the end, as the days since its last visit."""

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.width = settings.hidden
        self.is_causal = shape.one_pass or not shape.time
        self.embedding = VisitEmbedding(shape, settings, self.is_causal)
        self.ageing = nn.Parameter(torch.zeros(2, self.width)) if shape.one_pass and shape.time else None

    def at_date(self, after_last_visit: Tensor, batch: Batch) -> Tensor:
        if self.ageing is None:
            return after_last_visit
        scale, shift = self.ageing
        elapsed = _log_days(batch.days_since_last, 1.5)[:, None]
        return torch.addcmul(after_last_visit, elapsed, torch.addcmul(shift, scale, after_last_visit))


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


def visits_first(sequence: Tensor) -> Tensor:
    """[T, B, width], in the precision of products."""
    return sequence.transpose(0, 1).to(product_type(sequence), memory_format=torch.contiguous_format).contiguous()


def states_of(recurrent: nn.RNNBase, sequence: Tensor) -> Tensor:
    """[B, T, width], in float32."""
    if sequence.device.type != "cpu":
        # Under autocast cuDNN would run in float16, whose small gradients become 0.
        with full_precision(sequence):
            return recurrent(sequence.float())[0]
    if isinstance(recurrent, nn.LSTM):
        return recurrent(sequence.to(product_type(sequence)))[0].float()
    # PyTorch has a fused kernel for an LSTM on a CPU, but none for a GRU.
    for input_weight, state_weight, input_bias, state_bias in recurrent.all_weights:
        inputs = F.linear(visits_first(sequence), input_weight, input_bias)
        sequence = gru_states(inputs, state_weight.T, state_bias).transpose(0, 1)
    return sequence


def at_visits(sequence: Tensor, history: Tensor, visit: Tensor) -> Tensor:
    """`sequence[history, visit]`, by an operation whose gradient needs no sorting."""
    places = visit * len(sequence) + history
    return sequence.transpose(0, 1).flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)


def at_last(sequence: Tensor, batch: Batch) -> Tensor:
    """[R, width]: at each row's last visit."""
    return at_visits(sequence, batch.history, batch.last)


def visits_from_last(batch: Batch) -> Tensor:
    """[B, T]: 0 at the last visit, 1 at the one before; 0 on padding too."""
    return (batch.lengths[:, None] - 1 - torch.arange(batch.mask.shape[1], device=batch.mask.device)).clamp(min=0)


class _Swapped(torch.autograd.Function):
    """Rows that change places in pairs. Their gradients change places alike, and nothing has to be added up."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, partners: Tensor) -> Tensor:
        ctx.save_for_backward(partners)
        return rows.index_select(0, partners)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.index_select(0, *ctx.saved_tensors), None


def reversed_visits(sequence: Tensor, batch: Batch) -> Tensor:
    """Newest visit first, with the padding still last."""
    slots = torch.arange(batch.mask.numel(), device=sequence.device).view_as(batch.mask)
    partners = torch.where(batch.mask, slots[:, :1] + visits_from_last(batch), slots)
    return _Swapped.apply(sequence.flatten(0, 1), partners.flatten()).view_as(sequence)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.float().masked_fill(~mask, -torch.inf).softmax(dim=-1)
