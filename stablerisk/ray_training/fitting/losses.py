"""Losses as plain tensor functions, each giving one value a row."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stablerisk.ray_training.data.examples import CENSORED, DEATH, OUTCOME

_RANKING_SCALE = 0.1
# In a larger batch a row is ranked against a sample, since all pairs of a GPU's batch would not fit in its memory.
_MOST_COMPARED = 512


def binary_loss(logits: Tensor, event: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits[:, 0], (event == OUTCOME).float(), reduction="none")


def passed(time: Tensor, bins: int) -> Tensor:
    """[N, bins]: how much of each bin lies before the time, which is a share of the horizon."""
    return (time[:, None] * bins - torch.arange(bins, device=time.device)).clamp(0, 1)


def time_bin(time: Tensor, bins: int) -> Tensor:
    return ((time * bins - 1e-4).ceil() - 1).clamp(0, bins - 1).long()


def survival_loss(logits: Tensor, event: Tensor, time: Tensor) -> Tensor:
    """Minus the log likelihood: of the cause in its bin, or of no event until censoring, part-way through a bin."""
    bins = logits.shape[1] // 2
    log_mass = logits.log_softmax(dim=1)
    observed = log_mass.gather(1, (time_bin(time, bins) + bins * (event == DEATH))[:, None])[:, 0]
    to_come = F.pad((1 - passed(time, bins)).repeat(1, 2), (0, 1), value=1.0)
    return -torch.where(event == CENSORED, (log_mass + to_come.clamp(min=1e-30).log()).logsumexp(dim=1), observed)


def ranking_loss(logits: Tensor, event: Tensor, time: Tensor, weight: Tensor) -> Tensor:
    """DeepHit's: at the time of its event, a row should have more risk of that cause than each row that outlasts it."""
    bins = logits.shape[1] // 2
    mass = logits.softmax(dim=1)[:, :-1]
    own_cause = torch.cat([passed(time, bins) * (event == cause)[:, None] for cause in (OUTCOME, DEATH)], dim=1)
    others = slice(None, None, -(-len(time) // _MOST_COMPARED))
    excess = own_cause @ mass[others].T - (own_cause * mass).sum(dim=1, keepdim=True)
    outlasts = (time[None, others] > time[:, None]) & (event != CENSORED)[:, None]
    # The paper's exponential is replaced by a softplus, which a badly ranked pair cannot blow up.
    pairs = F.softplus(excess / _RANKING_SCALE) * outlasts
    return pairs @ weight[others] / weight[others].sum().clamp(min=1e-9)


def reverse_gradient(values: Tensor, strength: float) -> Tensor:
    """The identity, whose gradient is negated and scaled (Ganin and Lempitsky 2015)."""
    return (1 + strength) * values.detach() - strength * values
