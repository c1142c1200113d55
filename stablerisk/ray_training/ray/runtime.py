"""What each of Ray's tasks and workers may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from threadpoolctl import threadpool_limits
from upath import UPath

from stablerisk.ray_training.ray.startup import is_embedded
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.scoring import ScoreRequest
from stablerisk.shared.stages.validation import ValidateRequest
from stablerisk.shared.storage.access import workspace_umask
from stablerisk.shared.storage.model_files import read_description
from stablerisk.shared.study.model import Ray
from stablerisk.shared.study.settings import is_plugin

# These models are small, so the fits of a search or a grid share a GPU.
_GPU_A_TASK = 0.25


def available(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _usable_gpus() -> int:
    """Ray counts any NVIDIA card. A cluster's driver may have none itself, so there only PyTorch's build can tell."""
    usable = torch.cuda.is_available() if is_embedded() else torch.backends.cuda.is_built()
    return available("GPU") if usable else 0


def gpus_for(settings: Ray, neural: bool) -> int:
    """How many GPUs a fit may spread over. Logistic regression and boosting run on the CPU, so they reserve none."""
    if not neural or settings.gpus is False:
        return 0
    usable = _usable_gpus()
    if not usable and not settings.gpus:
        return 0
    wanted = settings.workers or max(usable, 1)
    # A cluster may grow to fit; a laptop would wait for ever.
    if is_embedded() and wanted > usable:
        raise InputError(f"ray.gpus and ray.workers ask for {wanted} GPUs, and PyTorch can use {usable} here.")
    return wanted


def has_network(job: Job[ScoreRequest | ValidateRequest]) -> bool:
    """Of the stored model that the job scores with. A class that the study does not name is never imported."""
    backbones = [str(each.settings["backbone"]) for each in read_description(job.workspace / job.request.model).members]
    from stablerisk.ray_training.fitting.learners import is_network

    return any(is_network(name) for name in backbones if name in job.trusted or not is_plugin(name))


def own_device(settings: Ray, neural: bool) -> torch.device:
    """For work in this process, which starts no Ray."""
    return torch.device("cuda" if neural and settings.gpus is not False and torch.cuda.is_available() else "cpu")


def task_resources(settings: Ray, neural: bool) -> dict[str, float]:
    """One fit of a search or a grid, or one shard to score."""
    cpus = settings.cpus_per_worker or 1
    uses_gpu = gpus_for(settings.model_copy(update={"workers": None}), neural) > 0
    return {"CPU": min(cpus, available("CPU")) if is_embedded() else cpus, "GPU": _GPU_A_TASK * uses_gpu}


def device_of(resources: dict[str, float]) -> torch.device:
    return torch.device("cuda" if resources["GPU"] else "cpu")


def begin_work(threads: float, workspace: UPath) -> None:
    """In a task or worker: keep to the cores that it reserved, and write for whom the workspace is."""
    torch.set_num_threads(int(threads))
    # The products that NumPy sees are small, and its idle threads would spin.
    threadpool_limits({"openmp": int(threads), "blas": 1})
    os.umask(workspace_umask(workspace))


@contextmanager
def input_errors_unwrapped() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
