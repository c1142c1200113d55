"""What each of Ray's tasks and workers may use."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from threadpoolctl import threadpool_limits

from stablerisk.ray_training.ray.startup import is_embedded
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.model import Ray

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


def task_resources(settings: Ray, neural: bool) -> dict[str, float]:
    """One fit of a search or a grid, or one shard to score."""
    cpus = settings.cpus_per_worker or 1
    uses_gpu = gpus_for(settings.model_copy(update={"workers": None}), neural) > 0
    return {"CPU": min(cpus, available("CPU")) if is_embedded() else cpus, "GPU": _GPU_A_TASK * uses_gpu}


def limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    # The products that NumPy sees are small, and its idle threads would spin.
    threadpool_limits({"openmp": threads, "blas": 1})


def task_device(resources: dict[str, float]) -> torch.device:
    """Also keeps the task to the cores that it reserved."""
    limit_threads(int(resources["CPU"]))
    return torch.device("cuda" if resources["GPU"] else "cpu")


@contextmanager
def input_errors_unwrapped() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
