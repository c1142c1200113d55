"""ConCare (Ma et al. 2020): a GRU for each code, time-aware attention, then self-attention between the codes.

Only the codes that a patient has become channels, so the cost follows the patient and not the vocabulary.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.ray_training.models.precision import attention_precision, full_precision, product_type
from stablerisk.ray_training.models.recurrence.arithmetic import ChannelProduct
from stablerisk.ray_training.models.recurrence.gru import gru_states
from stablerisk.shared.study.settings import Train

STATE = 4
HEADS = 4
DECORRELATION = 0.01


def _channels(batch: Batch, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each patient's distinct tokens [B, C], which of those places are filled, and when each occurs [T, B * C]."""
    (patients, visits) = batch.mask.shape
    width = max(batch.most_distinct, 1)
    keys, order = (batch.slots // visits * tokens + batch.tokens).sort()
    patient = keys // tokens
    is_new = (keys.diff(prepend=keys[:1] - 1) > 0).long()
    counts = is_new.new_zeros(patients).index_add_(0, patient, is_new)
    place = patient * width + is_new.cumsum(0) - 1 - (counts.cumsum(0) - counts)[patient]
    ids = keys.new_zeros(patients * width).scatter_(0, place, keys % tokens).view(patients, width)
    series = batch.shares.new_zeros(patients * width * visits)
    series.scatter_(0, batch.slots[order] % visits * (patients * width) + place, batch.shares[order])
    return ids, torch.arange(width, device=ids.device) < counts[:, None], series.view(visits, -1)


class ConCare(layers.Encoder):
    needs_distinct_count = True

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.tokens = shape.tokens
        self.time = shape.time
        self.width = settings.hidden
        self.dropout = settings.dropout
        # A code's GRU (input, state and bias rows) and decay are the shared ones plus its own, which start at 0.
        self.shared_gru = nn.Parameter(torch.randn(STATE + 2, 3 * STATE) / 2)
        layers.remember_at_first(self.shared_gru[-1, STATE : 2 * STATE])
        self.own_gru = nn.Parameter(torch.zeros(shape.tokens, self.shared_gru.numel() + 1))
        self.query = nn.Linear(STATE, STATE, bias=False)
        self.key = nn.Linear(STATE, STATE, bias=False)
        self.identity = layers.CodeEmbedding(shape.tokens, 2 * self.width)
        self.widen = nn.Linear(2 * STATE, self.width)
        self.baseline = nn.Linear(shape.statics + 1, self.width)
        self.between = nn.Linear(self.width, 3 * self.width)
        self.merge = nn.Linear(self.width, self.width)
        self.feed = nn.Sequential(nn.Linear(self.width, self.width), nn.ReLU(), nn.Linear(self.width, self.width))
        self.final_query = nn.Linear(self.width, self.width)
        self.final_key = nn.Linear(self.width, self.width)

    def _summaries(self, batch: Batch, ids: Tensor, series: Tensor) -> Tensor:
        """[B, C, 2 * STATE]: each channel's attended and last states. Channels lie innermost, where CPUs are fast."""
        own = self.own_gru.index_select(0, ids.flatten()).T.contiguous()
        weights = own[:-1].unflatten(0, self.shared_gru.shape) + self.shared_gru[..., None]
        from_input, from_state, bias = weights.split([1, STATE, 1])
        states = gru_states((from_input * series[:, None])[:, None], from_state, bias[0], ChannelProduct)
        history = states.view(len(series), STATE, *ids.shape)
        state = history.gather(0, batch.last[:, None].expand(1, *history.shape[1:]))[0]
        probe = torch.einsum("sr,rbc->sbc", self.key.weight.T @ self.query.weight, state)
        relevance = (history * probe).sum(dim=1).sigmoid()
        elapsed = (batch.days_ago / 30 if self.time else layers.visits_from_last(batch)).T[..., None]
        decay = own[-1].view_as(ids).sigmoid() * torch.log(math.e + (1 - relevance) * elapsed)
        attention = (relevance / decay).masked_fill(~batch.mask.T[..., None], -torch.inf).softmax(dim=0)
        return torch.cat([(attention[:, None] * history).sum(dim=0), state]).permute(1, 2, 0)

    def forward(self, batch: Batch) -> Tensor:
        ids, filled, series = _channels(batch, self.tokens)
        with full_precision(ids):
            summaries = self._summaries(batch, ids, series)
        offset, scale = F.embedding(ids, self.identity.weight).chunk(2, dim=-1)
        codes = layers.dropped(offset + (0.1 + scale) * self.widen(summaries), self.dropout, self.training)
        baseline = self.baseline(F.pad(batch.row["static"], (0, 1), value=1.0)).tanh()
        channels = torch.cat([baseline[:, None], codes], dim=1)
        filled = F.pad(filled, (1, 0), value=True)

        projected = self.between(channels).unflatten(-1, (3, HEADS, -1))
        with attention_precision(ids):
            query, key, value = projected.to(product_type(ids)).permute(2, 0, 3, 1, 4)
            heads = F.scaled_dot_product_attention(query, key, value, filled[:, None, None]).transpose(1, 2).flatten(2)
        if self.training:
            self.penalty = DECORRELATION * _off_diagonal_covariance(heads, filled)
        channels = channels + self.merge(heads)
        channels = channels + self.feed(channels)
        # Taking the one query through the key's weights spares making a key for each channel.
        query = self.final_query(channels[:, :1])
        scores = ((channels * (query @ self.final_key.weight)).sum(dim=-1) + query @ self.final_key.bias).tanh()
        return (layers.masked_softmax(scores, filled)[..., None] * channels).sum(dim=1)


def _off_diagonal_covariance(heads: Tensor, filled: Tensor) -> Tensor:
    """The cross-head decorrelation loss."""
    values = heads.flatten(0, 1).float()
    share = (filled / filled.sum()).flatten()[:, None]
    centred = values - (share * values).sum(dim=0)
    covariance = ((share * centred).T @ centred).float()
    return (covariance.square().sum() - covariance.diagonal().square().sum()) / 2
