"""A transformer encoder (Vaswani et al. 2017) over visits, with positions counted back from the last."""

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.ray_training.models.precision import attention_precision
from stablerisk.shared.study.settings import Train


class Transformer(layers.Encoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.embedding = layers.VisitEmbedding(shape, settings)
        hidden = settings.hidden
        layer = nn.TransformerEncoderLayer(hidden, 4, 2 * hidden, dropout=0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, settings.layers, enable_nested_tensor=False)
        self.width = 2 * hidden

    def forward(self, batch: Batch) -> Tensor:
        visits = self.embedding(batch)
        rates = torch.logspace(0, -2.5, visits.shape[-1] // 2, device=visits.device)
        angles = layers.visits_from_last(batch)[..., None] * rates
        positions = 0.3 * torch.cat([angles.sin(), angles.cos()], dim=-1)
        with attention_precision(visits):
            states = self.layers(visits + positions, src_key_padding_mask=~batch.mask, is_causal=False)
        mean = (states * batch.mask[..., None]).sum(dim=1) / batch.lengths[:, None]
        return torch.cat([mean, layers.at_last(states, batch)], dim=-1)
