"""The table of Ray stages."""

from collections.abc import Callable
from functools import partial

from stablerisk.ray_training import explanation, ray_runtime, ray_tasks, ray_train, ray_tune, tick, training
from stablerisk.shared.jobs import Job, Summary

STAGES: dict[str, Callable[[Job], Summary]] = {
    "train": partial(ray_train.run_on_workers, training.run),
    "tick": partial(ray_train.run_on_workers, tick.run),
    "tune": ray_tune.run,
    "compare": ray_tasks.compare,
    "score": ray_tasks.score,
}


def run_stage(job: Job) -> Summary:
    if job.stage == "explain":
        return explanation.run(job)
    job.progress("starting Ray")
    ray_runtime.start()
    return STAGES[job.stage](job)
