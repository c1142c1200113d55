"""Starting Ray, and what each of its tasks may use."""

import os
import tempfile
from typing import Any

import ray
import torch

from stablerisk.shared.errors import InputError
from stablerisk.shared.study.model import Study


def is_embedded() -> bool:
    return os.environ.get("RAY_ADDRESS") == "local"


def start() -> None:
    if ray.is_initialized():
        return
    if is_embedded():
        # Tensors never pass through the object store, so it can be small.
        private: dict[str, Any] = {"_node_ip_address": "127.0.0.1", "_temp_dir": tempfile.gettempdir()}
        ray.init(include_dashboard=False, object_store_memory=200 * 2**20, **private)
    else:
        ray.init()


def available(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def uses_gpus(study: Study) -> bool:
    return available("GPU") > 0 if study.ray.gpus is None else study.ray.gpus


def require_gpus(count: int) -> None:
    """A cluster may grow to fit; a laptop would wait for ever."""
    if is_embedded() and count > available("GPU"):
        raise InputError(f"The study asks for {count} GPUs, and this machine has {available('GPU')}.")


def _task_cpus(study: Study) -> int:
    wanted = study.ray.cpus_per_worker or 1
    return min(wanted, available("CPU")) if is_embedded() else wanted


def task_resources(study: Study) -> dict[str, float]:
    """One fit of a search or a grid. These models are small, so four share a GPU."""
    require_gpus(int(uses_gpus(study)))
    return {"CPU": _task_cpus(study), "GPU": 0.25 if uses_gpus(study) else 0}


def task_device(study: Study) -> torch.device:
    torch.set_num_threads(_task_cpus(study))
    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")
