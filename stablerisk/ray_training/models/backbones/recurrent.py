"""GRU (Cho et al. 2014) and LSTM (Hochreiter and Schmidhuber 1997): the state after the last visit."""

from torch import Tensor, nn

from stablerisk.ray_training.data.examples import Batch, Shape
from stablerisk.ray_training.models.backbones.parts import Encoder, VisitEmbedding, at_last, make_gru, remember_at_first
from stablerisk.shared.study.settings import Train


class Recurrent(Encoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__()
        self.embedding, self.width = VisitEmbedding(shape, settings), settings.hidden
        self.cell: nn.Module
        if settings.backbone == "gru":
            self.cell = make_gru(self.width, self.width, settings.layers)
            return
        self.cell = nn.LSTM(self.width, self.width, settings.layers, batch_first=True)
        for layer in range(settings.layers):
            input_gate, forget_gate, *_ = getattr(self.cell, f"bias_hh_l{layer}").chunk(4)
            remember_at_first(forget_gate)
            input_gate.data.copy_(-forget_gate.data / 2)

    def forward(self, batch: Batch) -> Tensor:
        return at_last(self.cell(self.embedding(batch))[0], batch)
