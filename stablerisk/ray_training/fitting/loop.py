"""The one training loop, for one worker or many, on CPU or GPU, with early stopping and checkpoints."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stablerisk.ray_training.data.batches import Batch, Passes, training_plan
from stablerisk.ray_training.data.examples import Examples
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.objective import Objective
from stablerisk.ray_training.fitting.schedule import FEWEST_STEPS, Schedule, histories_a_worker, schedule_for
from stablerisk.ray_training.fitting.scoring import ScoringBatches, batcher_for, rows_a_pass
from stablerisk.ray_training.fitting.sparsity import shrink_codes
from stablerisk.ray_training.fitting.tensor_files import Parts, from_bytes, to_bytes
from stablerisk.ray_training.models.backbones.layers import CodeEmbedding
from stablerisk.ray_training.models.network import Network
from stablerisk.ray_training.models.precision import gains_from_bfloat16, in_bfloat16
from stablerisk.shared.study.settings import Train

_MOST_VALID_HISTORIES = 100_000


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


def _keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the system, and faulting them in again costs a third of the next step.

    Freeing one block of nearly 32 MB raises its thresholds for good: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(31 * 2**20, np.uint8)


def _optimiser(parameters: list[torch.nn.Parameter], schedule: Schedule) -> torch.optim.AdamW:
    decayed: dict[str, Any] = {"params": [each for each in parameters if each.dim() > 1]}
    others: dict[str, Any] = {"params": [each for each in parameters if each.dim() <= 1], "weight_decay": 0.0}
    return torch.optim.AdamW([decayed, others], schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)


class Trainer:
    def __init__(self, network: Network, train: Examples, settings: Train, context: Context) -> None:
        _keep_freed_memory()
        self.settings = settings
        self.context = context
        group = context.group
        domains = max(group.gather(int(train.domain.max(initial=0)))) + 1
        domain_counts = group.sum(np.bincount(train.domain, minlength=domains))
        self.objective = Objective(network, settings, domain_counts, context.deep_adversary).to(context.device)
        self.objective.uses_bfloat16 = gains_from_bfloat16(context.device, settings.hidden)
        self.parameters = list(self.objective.parameters())
        # The running average of the parameters is what is validated and kept: it is steadier than the last step.
        self.average = copy.deepcopy(network).to(context.device).eval()
        self.pairs: tuple[Any, Any] = list(self.average.parameters()), list(network.parameters())
        self.batcher = batcher_for(network.encoder, train, context.device, settings.batch_size)
        rows, histories, weight = group.sum([len(train), len(self.batcher.passes), train.weight.sum(dtype=float)])
        a_worker = histories_a_worker(context.device.type, network.encoder.needs_distinct_count)
        self.schedule = schedule_for(settings, int(rows), int(histories), a_worker * group.size)
        self.optimiser = _optimiser(self.parameters, self.schedule)
        self.scale = self.schedule.pass_steps / float(weight)
        embeddings = [each for each in network.modules() if isinstance(each, CodeEmbedding) and settings.sparsity]
        self.code_vectors = [each.weight for each in embeddings]

    def _plans(self, from_step: int) -> Iterator[np.ndarray]:
        steps = self.schedule.pass_steps
        first_pass, skipped = divmod(from_step, steps)
        for number in count(first_pass):
            seed = [self.context.seed, number]
            yield from training_plan(self.batcher.extents, steps, seed, self.context.group.rank)[skipped:]
            skipped = 0

    def step(self, batch: Batch | None, number: int) -> None:
        schedule = self.schedule
        accumulate_gradients(self.objective, batch, self.scale, self.context.group)
        torch.nn.utils.clip_grad_norm_(self.parameters, 5.0, foreach=True)
        self.optimiser.step()
        with torch.no_grad():
            for vectors in self.code_vectors:
                squared = self.optimiser.state[vectors]["exp_avg_sq"]
                shrink_codes(vectors, squared, schedule.learning_rate, self.settings.sparsity, schedule.pass_steps)
            span = max(schedule.epoch_steps, FEWEST_STEPS)
            torch._foreach_lerp_(*self.pairs, max(2 / span, 4 / (number + 4)))

    def run_epoch(self, epoch: int) -> None:
        # Seeded by the epoch, so that a resumed fit repeats an uninterrupted one.
        torch.manual_seed(
            int(np.random.SeedSequence([self.context.seed, epoch, self.context.group.rank]).generate_state(1)[0])
        )
        steps = self.schedule.epoch_steps
        first = epoch * steps
        self.objective.train()
        for number, batch in enumerate(self.batcher.batches(list(islice(self._plans(first), steps))), first):
            self.step(batch, number)

    @torch.no_grad()
    def loss_on(self, valid: ScoringBatches) -> float:
        totals = torch.zeros(2, dtype=torch.float64, device=self.context.device)
        for batch in valid:
            with in_bfloat16(batch.mask, self.objective.uses_bfloat16):
                patients = self.average.represent(batch)
            losses = self.objective.likelihood_loss(self.average.head(patients.float()), batch)
            totals += torch.stack([losses @ batch.row["weight"], batch.row["weight"].sum()])
        loss, weight = self.context.group.sum(totals.cpu().numpy())
        return float(loss / weight)

    def state(self) -> Parts:
        moments = self.optimiser.state_dict()["state"]
        flat = {f"{place}.{name}": value for place, named in moments.items() for name, value in named.items()}
        return {"objective": self.objective.state_dict(), "average": self.average.state_dict(), "optimiser": flat}

    def restore(self, state: Parts) -> None:
        self.objective.load_state_dict(state["objective"])
        self.average.load_state_dict(state["average"])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state["optimiser"].items():
            moments.setdefault(int(key.partition(".")[0]), {})[key.partition(".")[2]] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _validation_batches(network: Network, valid: Examples, context: Context) -> ScoringBatches:
    """Of a sample of the people if they are many, with all their rows, which one pass may serve."""
    histories = context.group.sum(len(Passes.of(valid, rows_a_pass(network.encoder))))
    one_in = math.ceil(histories / _MOST_VALID_HISTORIES)
    return ScoringBatches(network.encoder, valid.take(valid.person % one_in == 0), context.device)


def fit_network(network: Network, train: Examples, valid: Examples, settings: Train, context: Context) -> list[float]:
    """Train until the validation loss stops falling, and leave the best parameters in the network.

    Returns that loss before training and after each epoch. The start counts, so fine-tuning can change nothing.
    """
    trainer = Trainer(network, train, settings, context)
    validation = _validation_batches(network, valid, context)
    if saved := context.checkpoint.load():
        state = from_bytes(saved)
        trainer.restore(state)
        best = state["best"]
        history = state["progress"]["losses"].tolist()
    else:
        best = copy.deepcopy(trainer.average.state_dict())
        history = [trainer.loss_on(validation)]
    stretch = -(-FEWEST_STEPS // trainer.schedule.epoch_steps)
    epochs = settings.epochs * stretch
    patience = settings.patience * max(stretch, trainer.schedule.slowness)
    while len(history) <= epochs and len(history) - 1 - np.nanargmin(history) < patience:
        context.progress(len(history) - 1, epochs)
        trainer.run_epoch(len(history) - 1)
        history.append(trainer.loss_on(validation))
        if np.nanargmin(history) == len(history) - 1:
            best = copy.deepcopy(trainer.average.state_dict())
        if context.group.rank == 0:
            kept = {"best": best, "progress": {"losses": torch.tensor(history, dtype=torch.float64)}}
            context.checkpoint.save(lambda kept=kept: to_bytes(trainer.state() | kept))  # type: ignore[misc]
        context.on_epoch(float(np.nanmin(history)))
    network.load_state_dict(best)
    return [float(loss) for loss in history]
