"""Running a stage on the workers of Ray Train."""

import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray.train
from ray import cloudpickle
from ray.train.torch import TorchTrainer
from upath import UPath

from stablerisk.ray_training.ray import runtime, worker
from stablerisk.ray_training.ray.startup import is_embedded
from stablerisk.ray_training.ray.worker import Assignment
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.contest import ContestRequest
from stablerisk.shared.stages.training import ComingFit, TrainRequest
from stablerisk.shared.stages.validation import ValidateRequest
from stablerisk.shared.storage.files import read_json, remove, write_bytes
from stablerisk.shared.study.model import Ray

_MOST_THREADS = 8


def _scaling(settings: Ray, neural: bool) -> tuple[ray.train.ScalingConfig, int]:
    """With the threads that each worker may use."""
    gpus = runtime.gpus_for(settings, neural)
    workers = gpus or settings.workers or 1
    threads = settings.cpus_per_worker or 1
    reserved: float = threads
    if is_embedded():
        cores = runtime.available("CPU")
        # Threads wait for each other at every small step, so a fit on all cores crawls if anything else runs.
        wanted = settings.cpus_per_worker or min(cores // 2 // workers, _MOST_THREADS)
        threads = max(min(wanted, cores // workers), 1)
        reserved = min(threads, int(100 * cores / workers) / 100)
    resources = {"CPU": reserved, "GPU": 1} if gpus else {"CPU": reserved}
    return ray.train.ScalingConfig(num_workers=workers, use_gpu=gpus > 0, resources_per_worker=resources), threads


def _fit(work: Callable[[Any], None], config: dict[str, Any], scaling: ray.train.ScalingConfig, folder: UPath) -> None:
    # A restarted worker, like a restarted driver, goes on from the loop's own checkpoints.
    run = ray.train.RunConfig(folder.name, str(folder.parent), failure_config=ray.train.FailureConfig(max_failures=2))
    settings: dict[str, Any] = {"train_loop_config": config, "scaling_config": scaling, "run_config": run}
    if is_embedded():
        from stablerisk.ray_training.ray.embedded import EmbeddedTrainer, LoopbackConfig

        EmbeddedTrainer(work, torch_config=LoopbackConfig(), **settings).fit()
    else:
        TorchTrainer(work, **settings).fit()


class _Standby:
    """Workers of an embedded Ray that start before their assignment is known, since starting takes many seconds."""

    def __init__(self, scaling: ray.train.ScalingConfig, neural: bool) -> None:
        self.scaling = scaling
        folder = UPath(tempfile.mkdtemp())
        self.mailbox = folder / "assignment"
        config = {"mailbox": Path(str(self.mailbox)), "neural": neural}
        self.finished = ThreadPoolExecutor(1).submit(_fit, worker.stand_by, config, scaling, folder / "run")

    def send(self, assignment: Assignment | None) -> None:
        write_bytes(self.mailbox, cloudpickle.dumps(assignment))


_standing_by: list[_Standby] = []


def stand_by(coming: ComingFit) -> None:
    # The fit itself will report a request for GPUs that cannot be met.
    with suppress(InputError):
        _standing_by.append(_Standby(_scaling(coming.ray, coming.neural)[0], coming.neural))


def dismiss_standby() -> None:
    """They hold the cores that other work needs."""
    while _standing_by:
        _standing_by.pop().send(None)


def run_on_workers(job: Job[TrainRequest | ContestRequest | ValidateRequest]) -> Result:
    request = job.request
    neural = runtime.has_network(job) if isinstance(request, ValidateRequest) else request.fit.train.neural  # type: ignore[arg-type]
    scaling, threads = _scaling(job.ray, neural)
    folder = job.out / f"ray-{uuid.uuid4().hex[:8]}"
    assignment = Assignment(job, threads, folder / "answer.json")
    job.progress("starting the workers")
    try:
        if _standing_by and _standing_by[0].scaling == scaling:
            standby = _standing_by.pop()
            standby.send(assignment)
            standby.finished.result()
        else:
            dismiss_standby()
            _fit(worker.work, {"assignment": assignment}, scaling, folder)
        answer = read_json(assignment.answer)
    finally:
        remove(folder)
    if "input_error" in answer:
        raise InputError(answer["input_error"])
    return job.request.result_type.model_validate(answer["result"])
