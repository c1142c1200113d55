"""Stages that are many independent pieces of work, run as plain Ray tasks: the cells of a grid, shards to score."""

from collections.abc import Callable
from typing import Any

import ray
from upath import UPath

from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.ray import runtime
from stablerisk.ray_training.stages import cells
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.experiments import Cell, CompareRequest, CompareResult


def _submit(resources: dict[str, float], function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    remote = ray.remote(function).options(num_cpus=resources["CPU"], num_gpus=resources["GPU"])
    return remote.remote(resources, *arguments)


def _results(job: Job[Any], label: str, pending: list[ray.ObjectRef]) -> list[Any]:
    """In the order in which they finish. After a failure the rest are cancelled."""
    total = len(pending)
    results: list[Any] = []
    try:
        with runtime.input_errors_unwrapped():
            while pending:
                job.progress(label, len(results), total)
                done, pending = ray.wait(pending)
                results.append(ray.get(done[0]))
    finally:
        for each in pending:
            ray.cancel(each, force=True)
    return results


def _fit_cell(resources: dict[str, float], cell: Cell, workspace: UPath, out: UPath) -> None:
    runtime.begin_work(resources["CPU"], workspace)
    cells.fit_cell(cell, workspace, out, Context(device=runtime.device_of(resources)))


def compare(job: Job[CompareRequest]) -> CompareResult:
    pending = [
        _submit(runtime.task_resources(job.ray, cell.fit.train.neural), _fit_cell, cell, job.workspace, job.out)
        for cell in job.request.cells
    ]
    return CompareResult(cells=len(_results(job, "fitting the grid", pending)))


def _on_shard(resources: dict[str, float], workspace: UPath, function: Callable[[int], Any], shard: int) -> Any:
    runtime.begin_work(resources["CPU"], workspace)
    return function(shard)


def over_shards(
    job: Job[Any], function: Callable[[int], Any], shards: list[int], resources: dict[str, float] | None = None
) -> list[Any]:
    resources = resources or runtime.task_resources(job.ray, neural=False)
    pending = [_submit(resources, _on_shard, job.workspace, function, shard) for shard in shards]
    return _results(job, "scoring", pending)
