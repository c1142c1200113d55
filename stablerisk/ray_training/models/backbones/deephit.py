"""DeepHit's shared network (Lee et al. 2018), on baseline covariates. The survival head has the rest."""

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones.layers import CodeEmbedding, Encoder
from stablerisk.shared.study.settings import Train


class Baseline(Encoder):
    """Sees demographics, which conditions were ever recorded, and each lab's latest result. It knows no order."""

    groups: Tensor

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.width = settings.hidden
        self.group_count = max(shape.groups) + 1
        self.register_buffer("groups", torch.tensor(shape.groups), persistent=False)
        self.codes = CodeEmbedding(shape.tokens, self.width)
        self.static = nn.Linear(shape.statics + 1, self.width)
        layers: list[nn.Module] = [nn.ReLU(), nn.Dropout(settings.dropout)]
        for _ in range(settings.layers - 1):
            layers += [nn.Linear(self.width, self.width), nn.ReLU(), nn.Dropout(settings.dropout)]
        self.layers = nn.Sequential(*layers)

    def forward(self, batch: Batch) -> Tensor:
        patients, visits = batch.mask.shape
        patient = batch.slots // visits
        feature = patient * self.group_count + self.groups[batch.tokens]
        latest = batch.slots.new_zeros(patients * self.group_count).scatter_reduce_(0, feature, batch.slots, "amax")
        vectors = (
            self.codes.weight.index_select(0, batch.tokens) * (batch.shares * (batch.slots == latest[feature]))[:, None]
        )
        summed = vectors.new_zeros(patients, self.width).index_add_(0, patient, vectors)
        return self.layers(summed + self.static(nn.functional.pad(batch.row["static"], (0, 1))))
