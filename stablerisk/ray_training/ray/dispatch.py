"""The table of Ray stages."""

from collections.abc import Callable
from functools import partial

from stablerisk.ray_training.ray import runtime, search, tasks, trainer
from stablerisk.ray_training.stages import contest, explanation, training
from stablerisk.shared.jobs import Job, Summary

STAGES: dict[str, Callable[[Job], Summary]] = {
    "train": partial(trainer.run_on_workers, training.run),
    "tick": partial(trainer.run_on_workers, contest.run),
    "tune": search.run,
    "compare": tasks.compare,
    "score": tasks.score,
}


def run_stage(job: Job) -> Summary:
    if job.stage == "explain":
        return explanation.run(job)
    job.progress("starting Ray")
    runtime.start()
    return STAGES[job.stage](job)
