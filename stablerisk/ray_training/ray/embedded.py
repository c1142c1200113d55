"""Ray Train on one machine, on loopback. This relies on Ray's private parts, so no cluster's job imports it."""

import tempfile
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy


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
class LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_FileRendezvous]:
        return _FileRendezvous


class _NoAutoscaler(FixedScalingPolicy):
    """One machine cannot grow, so no worker need wait for the process that would ask it to."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class EmbeddedTrainer(TorchTrainer):
    def _initialize_and_run_controller(self, **settings: Any) -> Any:
        settings["scaling_policy"] = _NoAutoscaler(self.scaling_config)  # type: ignore[arg-type]
        return super()._initialize_and_run_controller(**settings)  # type: ignore[misc]

    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner asks the dashboard, which is off, and holds up each fit for 12 s. Here Ray ends with its driver.
        # Ray Data's manager is a process to start, with no data set to manage.
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback | DatasetsCallback)]
