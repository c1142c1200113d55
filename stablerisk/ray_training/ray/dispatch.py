"""Which function answers each request. Ray Train and PyTorch load slowly, so each imports only what it needs."""

import os
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from stablerisk.ray_training.ray import startup
from stablerisk.shared.jobs import WARM_UP_VARIABLE, Handlers, Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.contest import ContestRequest
from stablerisk.shared.stages.experiments import CompareRequest, TuneRequest
from stablerisk.shared.stages.explanation import ExplainRequest
from stablerisk.shared.stages.monitoring import MonitorRequest
from stablerisk.shared.stages.score_effects import ScoreEffectsRequest
from stablerisk.shared.stages.scoring import ReasonsRequest, ScoreRequest
from stablerisk.shared.stages.training import ComingFit, TrainRequest
from stablerisk.shared.stages.validation import RecalibrateRequest, ValidateRequest


def _start_ray(job: Job[Any]) -> None:
    job.progress("starting Ray")
    startup.start()


def _fit_on_workers(job: Job[TrainRequest | ContestRequest | ValidateRequest]) -> Result:
    _start_ray(job)
    from stablerisk.ray_training.ray import trainer

    return trainer.run_on_workers(job)


def _tune(job: Job[TuneRequest]) -> Result:
    _start_ray(job)
    from stablerisk.ray_training.ray import search, trainer

    trainer.dismiss_standby()
    return search.run(job)


def _compare(job: Job[CompareRequest]) -> Result:
    _start_ray(job)
    from stablerisk.ray_training.ray import tasks, trainer

    trainer.dismiss_standby()
    return tasks.compare(job)


def _by_shard(stage: str, job: Job[Any]) -> Result:
    run: Callable[..., Result] = import_module(f"stablerisk.ray_training.stages.{stage}").run
    if startup.is_embedded():
        return run(job)
    _start_ray(job)
    from stablerisk.ray_training.ray import tasks

    return run(job, partial(tasks.over_shards, job))


def _score(job: Job[ScoreRequest]) -> Result:
    from stablerisk.ray_training.ray import runtime, tasks
    from stablerisk.ray_training.stages import scoring

    if startup.is_embedded():
        return scoring.run(job, device=runtime.own_device(job.ray, runtime.has_network(job)))
    _start_ray(job)
    resources = runtime.task_resources(job.ray, runtime.has_network(job))
    return scoring.run(job, partial(tasks.over_shards, job, resources=resources), runtime.device_of(resources))


def _validate(job: Job[ValidateRequest]) -> Result:
    if not startup.is_embedded() or (job.ray.workers or 1) > 1:
        return _fit_on_workers(job)
    from stablerisk.ray_training.fitting.loop import Context
    from stablerisk.ray_training.ray import runtime
    from stablerisk.ray_training.stages import validation

    return validation.run(job, Context(device=runtime.own_device(job.ray, runtime.has_network(job))))


def _explain(job: Job[ExplainRequest]) -> Result:
    from stablerisk.ray_training.stages import explanation

    return explanation.run(job)


def warm_up() -> None:
    """If the command said that it will fit, start Ray, and its workers too, while Spark builds what they will need."""
    if WARM_UP_VARIABLE not in os.environ:
        return
    # Starting Ray is mostly waiting for its processes.
    loading = threading.Thread(target=import_module, args=["torch"])
    loading.start()
    try:
        startup.start()
    except Exception:
        # The first stage that needs Ray will try again, and can tell the user what is wrong.
        return
    loading.join()
    from stablerisk.ray_training.ray import trainer

    if coming := os.environ[WARM_UP_VARIABLE]:
        trainer.stand_by(ComingFit.model_validate_json(coming))


HANDLERS: Handlers = {
    TrainRequest: _fit_on_workers,
    ContestRequest: _fit_on_workers,
    TuneRequest: _tune,
    CompareRequest: _compare,
    ScoreRequest: _score,
    MonitorRequest: partial(_by_shard, "monitoring"),
    ScoreEffectsRequest: partial(_by_shard, "score_effects"),
    ReasonsRequest: partial(_by_shard, "reasons"),
    ExplainRequest: _explain,
    ValidateRequest: _validate,
    RecalibrateRequest: _validate,
}
