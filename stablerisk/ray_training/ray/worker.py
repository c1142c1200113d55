"""What a worker of Ray Train runs."""

import time
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import ray.train
from ray import cloudpickle
from ray.train.torch import get_device
from upath import UPath

from stablerisk.ray_training.fitting.group import Group, TorchGroup
from stablerisk.ray_training.ray import runtime
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Answer, Job
from stablerisk.shared.stages.contest import ContestRequest
from stablerisk.shared.stages.training import TrainRequest
from stablerisk.shared.stages.validation import ValidateRequest
from stablerisk.shared.storage.files import write_json


@dataclass(frozen=True)
class Assignment:
    job: Job[TrainRequest | ContestRequest | ValidateRequest]
    threads: int
    answer: UPath


def work(config: dict[str, Assignment]) -> None:
    # The driver imports this module too, and needs none of these.
    from stablerisk.ray_training.fitting.loop import Context
    from stablerisk.ray_training.fitting.store import FileCheckpoint
    from stablerisk.ray_training.stages.local import ON_WORKERS

    assignment = config["assignment"]
    device = get_device()
    group = TorchGroup(device) if ray.train.get_context().get_world_size() > 1 else Group()
    runtime.begin_work(assignment.threads, assignment.job.workspace)
    job = replace(assignment.job, progress=lambda *_: None) if group.rank else assignment.job
    context = Context(group=group, device=device, checkpoint=FileCheckpoint(job.out / "checkpoints"))
    try:
        result = ON_WORKERS[type(job.request)](job, context)
        answer: Answer = {"result": result.model_dump(mode="json")}
    except InputError as error:
        # Every worker reaches the same verdict, and Ray would retry a raised one.
        answer = {"input_error": str(error)}
    if group.rank == 0:
        write_json(assignment.answer, answer)


def stand_by(config: dict[str, Any]) -> None:
    """Loads what a fit will need, and waits for the driver to leave an assignment in its private folder."""
    # PyTorch's optimisers load its compiler when the first is made.
    for module in ["stablerisk.ray_training.stages.local", "lightgbm", *["torch._dynamo"] * config["neural"]]:
        if not config["mailbox"].exists():
            import_module(module)
    while not config["mailbox"].exists():
        time.sleep(0.02)
    if assignment := cloudpickle.loads(config["mailbox"].read_bytes()):
        work({"assignment": assignment})
