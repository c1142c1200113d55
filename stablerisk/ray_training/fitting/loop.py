"""The one training loop, for one worker or many, on CPU or GPU, with early stopping and checkpoints."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from stablerisk.ray_training.data.examples import Batch, Batcher, Examples, plan_batches
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.objective import Objective
from stablerisk.ray_training.fitting.sparsity import shrink_codes
from stablerisk.ray_training.models.backbones.layers import CodeEmbedding
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train

# An epoch ends after this many steps even if rows are left, so that a large cohort is checked and saved often.
MOST_STEPS = 1000
# A small cohort's epochs are a few steps each, so its patience and its limit are stretched to epochs of this many.
FEWEST_STEPS = 20
SCORING_BATCH = 512
_MOST_VALID_ROWS = 100_000


class Checkpoint:
    """Where a fit keeps its state. This one keeps nothing."""

    def named(self, name: str) -> "Checkpoint":
        return self

    def load(self) -> bytes | None:
        return None

    def save(self, content: Callable[[], bytes]) -> None:
        """Keep what `content` returns."""


def _ignore(*_: Any) -> None:
    """The default for callbacks."""


@dataclass(frozen=True)
class Context:
    seed: int = 0
    group: Group = field(default_factory=Group)
    device: torch.device = torch.device("cpu")
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Callable[[int, int], None] = _ignore
    # Called with the best validation loss so far, after each epoch.
    on_epoch: Callable[[float], None] = _ignore
    # Whether the adversary, where rows have domains, has a hidden layer.
    deep_adversary: bool = False


def accumulate_gradients(objective: Objective, batch: Batch | None, scale: float, group: Group) -> None:
    """Leave in each parameter the gradient of the global batch, of which this worker may hold nothing."""
    objective.zero_grad()
    if batch is not None:
        (objective(batch) * scale).backward()
    if group.size > 1:
        parameters = list(objective.parameters())
        flat = torch.cat(
            [(torch.zeros_like(each) if each.grad is None else each.grad).flatten() for each in parameters]
        )
        group.add_up(flat)
        for parameter, gradient in zip(parameters, flat.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = gradient.view_as(parameter)


def scoring_batches(network: Network, examples: Examples, device: torch.device) -> tuple[np.ndarray, Iterator[Batch]]:
    """The order of the rows, and their batches in that order."""
    size = SCORING_BATCH // 4 if network.encoder.needs_distinct_count else SCORING_BATCH
    plan = plan_batches(examples, max(-(-len(examples) // size), 1), None)
    batches = Batcher(examples, device, network.encoder.needs_distinct_count).batches(plan)
    return np.concatenate(plan), (batch for batch in batches if batch is not None)


class Trainer:
    def __init__(self, network: Network, train: Examples, settings: Train, context: Context) -> None:
        self.train = train
        self.settings = settings
        self.context = context
        group = context.group
        domains = max(group.gather(int(train.domain.max(initial=0)))) + 1
        domain_counts = group.sum(np.bincount(train.domain, minlength=domains))
        self.objective = Objective(network, settings, domain_counts, context.deep_adversary).to(context.device)
        self.parameters = list(self.objective.parameters())
        # The running average of the parameters is what is validated and kept: it is steadier than the last step.
        self.average = copy.deepcopy(network).to(context.device).eval()
        self.pairs: tuple[Any, Any] = list(self.average.parameters()), list(network.parameters())
        decayed = [each for each in self.parameters if each.dim() > 1]
        others: dict[str, Any] = {"params": [each for each in self.parameters if each.dim() <= 1], "weight_decay": 0.0}
        self.optimiser = torch.optim.AdamW(
            [{"params": decayed}, others], settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        self.pass_steps = -(-int(group.sum(len(train))) // settings.batch_size)
        self.epoch_steps = min(max(self.pass_steps, FEWEST_STEPS // 4), MOST_STEPS)
        self.scale = self.pass_steps / float(group.sum(train.weight.sum(dtype=float)))
        embeddings = [each for each in network.modules() if isinstance(each, CodeEmbedding) and settings.sparsity]
        self.code_vectors = [each.weight for each in embeddings]
        self.batcher = Batcher(train, context.device, network.encoder.needs_distinct_count)

    def _plans(self, from_step: int) -> Iterator[np.ndarray]:
        number, skipped = divmod(from_step, self.pass_steps)
        while True:
            rng = np.random.default_rng([self.context.seed, number, self.context.group.rank])
            yield from plan_batches(self.train, self.pass_steps, rng)[skipped:]
            number = number + 1
            skipped = 0

    def step(self, batch: Batch | None, number: int) -> None:
        accumulate_gradients(self.objective, batch, self.scale, self.context.group)
        torch.nn.utils.clip_grad_norm_(self.parameters, 5.0, foreach=True)
        self.optimiser.step()
        with torch.no_grad():
            for vectors in self.code_vectors:
                squared = self.optimiser.state[vectors]["exp_avg_sq"]
                shrink_codes(vectors, squared, self.settings.learning_rate, self.settings.sparsity, self.pass_steps)
            torch._foreach_lerp_(*self.pairs, max(2 / max(self.epoch_steps, FEWEST_STEPS), 4 / (number + 4)))

    def run_epoch(self, epoch: int) -> None:
        # Seeded by the epoch, so that a resumed fit repeats an uninterrupted one.
        torch.manual_seed(
            int(np.random.SeedSequence([self.context.seed, epoch, self.context.group.rank]).generate_state(1)[0])
        )
        first = epoch * self.epoch_steps
        self.objective.train()
        for number, batch in enumerate(self.batcher.batches(list(islice(self._plans(first), self.epoch_steps))), first):
            self.step(batch, number)

    @torch.no_grad()
    def loss_on(self, valid: Examples) -> float:
        total = torch.zeros((), dtype=torch.float64, device=self.context.device)
        for batch in scoring_batches(self.average, valid, self.context.device)[1]:
            total += (self.objective.likelihood_loss(self.average(batch), batch) * batch.row["weight"]).sum()
        loss, weight = self.context.group.sum([total.item(), valid.weight.sum(dtype=float)])
        return float(loss / weight)

    def state(self) -> dict[str, dict[str, Tensor]]:
        moments = self.optimiser.state_dict()["state"]
        flat = {f"{place}.{name}": value for place, named in moments.items() for name, value in named.items()}
        return {"objective": self.objective.state_dict(), "average": self.average.state_dict(), "optimiser": flat}

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        self.objective.load_state_dict(state["objective"])
        self.average.load_state_dict(state["average"])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state["optimiser"].items():
            moments.setdefault(int(key.partition(".")[0]), {})[key.partition(".")[2]] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def to_bytes(parts: dict[str, dict[str, Tensor]]) -> bytes:
    return safetensors.torch.save(
        {f"{part}/{name}": value.cpu().clone() for part, named in parts.items() for name, value in named.items()}
    )


def from_bytes(content: bytes) -> dict[str, dict[str, Tensor]]:
    parts: dict[str, dict[str, Tensor]] = {}
    for key, value in safetensors.torch.load(content).items():
        parts.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = value
    return parts


def fit_network(network: Network, train: Examples, valid: Examples, settings: Train, context: Context) -> list[float]:
    """Train until the validation loss stops falling, and leave the best parameters in the network.

    Returns that loss before training and after each epoch. The start counts, so fine-tuning can change nothing.
    """
    trainer = Trainer(network, train, settings, context)
    valid = valid.take(slice(None, None, -(-int(context.group.sum(len(valid))) // _MOST_VALID_ROWS)))
    if saved := context.checkpoint.load():
        state = from_bytes(saved)
        trainer.restore(state)
        best = state["best"]
        history = state["progress"]["losses"].tolist()
    else:
        best = copy.deepcopy(trainer.average.state_dict())
        history = [trainer.loss_on(valid)]
    stretch = -(-FEWEST_STEPS // trainer.epoch_steps)
    epochs = settings.epochs * stretch
    patience = settings.patience * stretch
    while len(history) <= epochs and len(history) - 1 - np.nanargmin(history) < patience:
        context.progress(len(history) - 1, epochs)
        trainer.run_epoch(len(history) - 1)
        history.append(trainer.loss_on(valid))
        if np.nanargmin(history) == len(history) - 1:
            best = copy.deepcopy(trainer.average.state_dict())
        if context.group.rank == 0:
            kept = {"best": best, "progress": {"losses": torch.tensor(history, dtype=torch.float64)}}
            context.checkpoint.save(lambda kept=kept: to_bytes(trainer.state() | kept))  # type: ignore[misc]
        context.on_epoch(float(np.nanmin(history)))
    network.load_state_dict(best)
    return [float(loss) for loss in history]
