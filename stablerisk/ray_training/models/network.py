"""A backbone with its head: one logit, or DeepHit's distribution over the time and cause of the first event."""

import torch
from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import make_encoder
from stablerisk.shared.study.settings import Train


class SurvivalHead(nn.Module):
    """Logits of the outcome in each time bin, of death in each, and (fixed at 0) of neither within the horizon."""

    def __init__(self, inputs: int, settings: Train) -> None:
        super().__init__()
        hidden = settings.hidden
        self.causes = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, settings.time_bins, bias=False))
            for _ in range(2)
        )
        # With few events, one term for a cause's overall level is learned far sooner than one for each bin.
        self.level = nn.Linear(inputs, 2, bias=False)
        self.bias = nn.Parameter(torch.zeros(2 * settings.time_bins))

    def forward(self, patients: Tensor) -> Tensor:
        by_cause = torch.stack([cause(patients) for cause in self.causes], dim=1) + self.level(patients)[..., None]
        return nn.functional.pad(by_cause.flatten(1) + self.bias, (0, 1))


class Network(nn.Module):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.encoder = make_encoder(shape, settings)
        self.width = self.encoder.width + shape.statics
        self.head = SurvivalHead(self.width, settings) if settings.survival else nn.Linear(self.width, 1)
        # The numbers, which come last, start with no say: random weights on dozens of them are noise to be unlearned.
        for layer in self.head.modules():
            if isinstance(layer, nn.Linear) and layer.in_features == self.width:
                layer.weight.data[:, self.width - shape.numbers :] = 0

    def represent(self, batch: Batch) -> Tensor:
        return torch.cat([self.encoder(batch), batch.row["static"]], dim=1)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.represent(batch)).float()
