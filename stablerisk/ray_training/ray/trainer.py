"""Running a stage on the workers of Ray Train."""

import os
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from threadpoolctl import threadpool_limits

from stablerisk.ray_training.fitting.group import Group, TorchGroup
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.store import FileCheckpoint
from stablerisk.ray_training.ray import runtime
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.storage.files import read_json, remove, write_json

Work = Callable[[Job, Context], Summary | None]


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


def _on_worker(config: dict[str, Any]) -> None:
    job, device = config["job"], get_device()
    group = TorchGroup(device) if ray.train.get_context().get_world_size() > 1 else Group()
    torch.set_num_threads(config["threads"])
    threadpool_limits(config["threads"])
    os.umask(0o077)
    job = replace(job, progress=lambda *_: None) if group.rank else job
    try:
        answer = {"summary": config["work"](job, Context(0, group, device, FileCheckpoint(job.out / "checkpoints")))}
    except InputError as error:
        # Every worker reaches the same verdict, and Ray would retry a raised one.
        answer = {"input_error": str(error)}
    if group.rank == 0:
        write_json(config["answer"], answer)


def _scaling(job: Job) -> tuple[ray.train.ScalingConfig, int]:
    settings, gpus, cpus = job.study.ray, runtime.uses_gpus(job.study), runtime.available("CPU")
    workers = settings.workers or (max(runtime.available("GPU"), 1) if gpus else 1)
    runtime.require_gpus(workers if gpus else 0)
    if runtime.is_embedded():
        threads = min(settings.cpus_per_worker or 8, max(cpus // workers, 1))
        reserved = min(threads, int(100 * cpus / workers) / 100)
    else:
        reserved = threads = settings.cpus_per_worker or 1
    resources = {"CPU": reserved, **({"GPU": 1} if gpus else {})}
    return ray.train.ScalingConfig(num_workers=workers, use_gpu=gpus, resources_per_worker=resources), threads


def run_on_workers(work: Work, job: Job) -> Summary:
    scaling, threads = _scaling(job)
    embedded, name = runtime.is_embedded(), f"ray-{uuid.uuid4().hex[:8]}"
    trainer = (_EmbeddedTrainer if embedded else TorchTrainer)(
        _on_worker,
        train_loop_config={"work": work, "job": job, "threads": threads, "answer": job.out / name / "answer.json"},
        torch_config=_LoopbackConfig() if embedded else TorchConfig(),
        scaling_config=scaling,
        # A restarted worker, like a restarted driver, goes on from the loop's own checkpoints.
        run_config=ray.train.RunConfig(name, str(job.out), failure_config=ray.train.FailureConfig(max_failures=2)),
    )
    job.progress("starting the workers")
    try:
        trainer.fit()
        answer = read_json(job.out / name / "answer.json")
    finally:
        remove(job.out / name)
    if "input_error" in answer:
        raise InputError(answer["input_error"])
    return dict(answer["summary"])
