"""Running a stage on the workers of Ray Train."""

import os
import tempfile
import uuid
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from upath import UPath

from stablerisk.ray_training.fitting.group import Group, TorchGroup
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.store import FileCheckpoint
from stablerisk.ray_training.ray import runtime
from stablerisk.ray_training.ray.dispatch import is_embedded
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Answer, Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.training import ContestRequest, TrainRequest
from stablerisk.shared.storage.files import read_json, remove, write_json
from stablerisk.shared.study.model import Ray

_MOST_THREADS = 8


class _FileRendezvous(_TorchBackend):
    """PyTorch's usual TCP store listens on every interface. Workers on one machine can meet through a file."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        meeting = f"file://{tempfile.gettempdir()}/rendezvous-{uuid.uuid4().hex}"
        size = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(n, _setup_torch_process_group, backend, n, size, meeting)
                for n in range(size)
            ]
        )


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_FileRendezvous]:
        return _FileRendezvous


class _EmbeddedTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner asks the dashboard, which is off, and holds up each fit for 12 s. Here Ray ends with its driver.
        # Ray Data's manager is a process to start, with no data set to manage.
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback | DatasetsCallback)]


@dataclass(frozen=True)
class _Assignment:
    job: Job[TrainRequest | ContestRequest]
    threads: int
    answer: UPath


def _on_worker(config: dict[str, _Assignment]) -> None:
    from stablerisk.ray_training.stages.local import ON_WORKERS

    assignment = config["assignment"]
    device = get_device()
    group = TorchGroup(device) if ray.train.get_context().get_world_size() > 1 else Group()
    runtime.limit_threads(assignment.threads)
    os.umask(0o077)
    job = replace(assignment.job, progress=lambda *_: None) if group.rank else assignment.job
    context = Context(group=group, device=device, checkpoint=FileCheckpoint(job.out / "checkpoints"))
    try:
        result = ON_WORKERS[type(job.request)](job, context)
        answer: Answer = {"result": result and result.model_dump(mode="json")}
    except InputError as error:
        # Every worker reaches the same verdict, and Ray would retry a raised one.
        answer = {"input_error": str(error)}
    if group.rank == 0:
        write_json(assignment.answer, answer)


def _scaling(settings: Ray, neural: bool) -> tuple[ray.train.ScalingConfig, int]:
    """With the threads that each worker may use."""
    gpus = runtime.gpus_for(settings, neural)
    workers = gpus or settings.workers or 1
    threads = settings.cpus_per_worker or 1
    reserved: float = threads
    if is_embedded():
        cores = runtime.available("CPU")
        threads = min(settings.cpus_per_worker or _MOST_THREADS, max(cores // workers, 1))
        reserved = min(threads, int(100 * cores / workers) / 100)
    resources = {"CPU": reserved, "GPU": 1} if gpus else {"CPU": reserved}
    return ray.train.ScalingConfig(num_workers=workers, use_gpu=gpus > 0, resources_per_worker=resources), threads


def warm_up() -> None:
    runtime.start()


def run_on_workers(job: Job[TrainRequest | ContestRequest]) -> Result:
    job.progress("starting Ray")
    runtime.start()
    scaling, threads = _scaling(job.ray, job.request.fit.train.neural)
    name = f"ray-{uuid.uuid4().hex[:8]}"
    assignment = _Assignment(job, threads, job.out / name / "answer.json")
    trainer = (_EmbeddedTrainer if is_embedded() else TorchTrainer)(
        _on_worker,
        train_loop_config={"assignment": assignment},
        torch_config=_LoopbackConfig() if is_embedded() else TorchConfig(),
        scaling_config=scaling,
        # A restarted worker, like a restarted driver, goes on from the loop's own checkpoints.
        run_config=ray.train.RunConfig(name, str(job.out), failure_config=ray.train.FailureConfig(max_failures=2)),
    )
    job.progress("starting the workers")
    try:
        trainer.fit()
        answer = read_json(assignment.answer)
    finally:
        remove(job.out / name)
    if "input_error" in answer:
        raise InputError(answer["input_error"])
    return job.request.result_type.model_validate(answer["result"])
