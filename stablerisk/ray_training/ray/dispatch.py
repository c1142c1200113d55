"""Which function answers each request. Ray and PyTorch take seconds to load, so each imports only what it needs."""

import os
from typing import Any

from stablerisk.shared.jobs import Handlers, Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.training import (
    CompareRequest,
    ContestRequest,
    ExplainRequest,
    ScoreRequest,
    TrainRequest,
    TuneRequest,
)


def is_embedded() -> bool:
    return os.environ.get("RAY_ADDRESS") == "local"


def _fit_on_workers(job: Job[Any]) -> Result:
    from stablerisk.ray_training.ray import trainer

    return trainer.run_on_workers(job)


def _tune(job: Job[TuneRequest]) -> Result:
    from stablerisk.ray_training.ray import search

    return search.run(job)


def _compare(job: Job[CompareRequest]) -> Result:
    from stablerisk.ray_training.ray import tasks

    return tasks.compare(job)


def _score(job: Job[ScoreRequest]) -> Result:
    if is_embedded():
        from stablerisk.ray_training.stages import scoring

        return scoring.run(job)
    from stablerisk.ray_training.ray import tasks

    return tasks.score(job)


def _explain(job: Job[ExplainRequest]) -> Result:
    from stablerisk.ray_training.stages import explanation

    return explanation.run(job)


def warm_up() -> None:
    """Start Ray and a worker, while Spark is still building what they will need."""
    from stablerisk.ray_training.ray import trainer

    trainer.warm_up()


HANDLERS: Handlers = {
    TrainRequest: _fit_on_workers,
    ContestRequest: _fit_on_workers,
    TuneRequest: _tune,
    CompareRequest: _compare,
    ScoreRequest: _score,
    ExplainRequest: _explain,
}
