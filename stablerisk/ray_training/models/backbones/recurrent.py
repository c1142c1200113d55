"""GRU (Cho et al. 2014) and LSTM (Hochreiter and Schmidhuber 1997): the state after the last visit."""

from torch import Tensor, nn

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import layers
from stablerisk.shared.study.settings import Train


class Gru(layers.CausalEncoder):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.cell = self._make_cell(settings.layers)

    def _make_cell(self, depth: int) -> nn.RNNBase:
        return layers.make_gru(self.width, self.width, depth)

    def forward(self, batch: Batch) -> Tensor:
        return self.at_date(layers.at_last(layers.states_of(self.cell, self.embedding(batch)), batch), batch)


class Lstm(Gru):
    def _make_cell(self, depth: int) -> nn.RNNBase:
        cell = nn.LSTM(self.width, self.width, depth, batch_first=True)
        for layer in range(depth):
            input_gate, forget_gate, *_ = getattr(cell, f"bias_hh_l{layer}").chunk(4)
            layers.remember_at_first(forget_gate)
            input_gate.data.copy_(-forget_gate.data / 2)
        return cell
