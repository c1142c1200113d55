"""A neural backbone as a learner."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from stablerisk.ray_training.data.batches import Passes
from stablerisk.ray_training.data.examples import CENSORED, DEATH, Examples, Shape
from stablerisk.ray_training.fitting import loop, losses
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.scoring import MOST_ROWS_A_PASS, outputs
from stablerisk.ray_training.fitting.tensor_files import from_bytes, to_bytes
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train

_FINETUNING_RATE = 0.3
# Where a pass would serve fewer rows than this, each visit keeps its distance from the prediction date as an input.
_WORTH_ONE_PASS = 1.5


class Neural(Learner):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.network: Network | None = None
        self.device = torch.device("cpu")
        self.base_rates = torch.zeros(1)
        self.one_pass = False

    def _base_rates(self, train: Examples, context: loop.Context) -> torch.Tensor:
        """The head's bias that predicts the training rows' own rates, so that no epoch is spent on finding them."""
        bins = self.settings.time_bins if self.settings.survival else 1
        place = losses.time_bin(torch.from_numpy(train.time), bins).numpy() + bins * (train.event == DEATH)
        happened = train.event != CENSORED if self.settings.survival else train.label
        size = 2 * bins if self.settings.survival else 1
        mass = context.group.sum(np.bincount(np.where(happened, place, size), train.weight, size + 1)) + 0.1
        return torch.from_numpy(np.log(mass[:-1] / mass[-1]))

    def _new_network(self) -> Network:
        return Network(replace(self.shape, one_pass=self.one_pass), self.settings)

    def fit(self, train: Examples, valid: Examples, context: loop.Context) -> None:
        torch.manual_seed(context.seed)
        settings = self.settings
        self.to(context.device)
        earlier_rates = self.base_rates
        self.base_rates = self._base_rates(train, context)
        if self.network is None:
            rows, passes = context.group.sum([len(train), len(Passes.of(train, MOST_ROWS_A_PASS))])
            self.one_pass = bool(rows >= _WORTH_ONE_PASS * passes)
            self.network = self._new_network()
            self.network.head.bias.data.copy_(self.base_rates)
        else:
            self.network.head.bias.data += (self.base_rates - earlier_rates).to(self.device, torch.float32)
            # The lasso would undo what the earlier, larger set showed.
            settings = replace(settings, learning_rate=settings.learning_rate * _FINETUNING_RATE, sparsity=0)
        loop.fit_network(self.network.to(self.device), train, valid, settings, context)

    def _outputs(self, examples: Examples, finish: Callable[[torch.Tensor], torch.Tensor], width: int) -> np.ndarray:
        assert self.network is not None
        return outputs(self.network, examples, self.device, finish, width)

    def logits(self, examples: Examples) -> np.ndarray:
        def odds_by_horizon(logits: torch.Tensor) -> torch.Tensor:
            bins = self.settings.time_bins
            return logits[:, :bins].logsumexp(1, keepdim=True) - logits[:, bins:].logsumexp(1, keepdim=True)

        return self._outputs(examples, odds_by_horizon if self.settings.survival else lambda logits: logits, 1)[:, 0]

    def incidence(self, examples: Examples, times: np.ndarray, cause: int = 1) -> np.ndarray:
        """[rows, times]: the chance of that cause first, by each share of the horizon. Needs the survival head."""
        bins = self.settings.time_bins
        before = losses.passed(torch.tensor(times, dtype=torch.float32, device=self.device), bins).T
        mass = slice((cause - 1) * bins, cause * bins)
        return self._outputs(examples, lambda logits: logits.softmax(dim=1)[:, mass] @ before, len(times))

    def to_bytes(self) -> bytes:
        assert self.network is not None
        return to_bytes({"network": self.network.state_dict(), "form": {"one_pass": torch.tensor(self.one_pass)}})

    def load(self, content: bytes) -> None:
        stored = from_bytes(content)
        # A model of 0.2.0 states no form.
        self.one_pass = "form" in stored and bool(stored["form"]["one_pass"])
        self.network = self._new_network()
        self.network.load_state_dict(stored["network"])
        self.to(self.device)

    def to(self, device: torch.device) -> None:
        self.device = device
        if self.network is not None:
            self.network.to(device)
