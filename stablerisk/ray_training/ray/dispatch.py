"""Which function answers each request. Ray Train and PyTorch load slowly, so each imports only what it needs."""

import os
import threading
from importlib import import_module
from typing import Any

from stablerisk.ray_training.ray import startup
from stablerisk.shared.jobs import WARM_UP_VARIABLE, Handlers, Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.training import (
    ComingFit,
    CompareRequest,
    ContestRequest,
    ExplainRequest,
    ScoreRequest,
    TrainRequest,
    TuneRequest,
)


def _start_ray(job: Job[Any]) -> None:
    job.progress("starting Ray")
    startup.start()


def _fit_on_workers(job: Job[TrainRequest | ContestRequest]) -> Result:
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


def _score(job: Job[ScoreRequest]) -> Result:
    if startup.is_embedded():
        from stablerisk.ray_training.stages import scoring

        return scoring.run(job)
    _start_ray(job)
    from stablerisk.ray_training.ray import tasks

    return tasks.score(job)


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
    startup.start()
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
    ExplainRequest: _explain,
}
