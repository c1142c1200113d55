"""The tune stage: Ray Tune with Optuna and ASHA, over the same loop as training, on fitting rows alone."""

from dataclasses import replace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.fitting.learners.logistic import log_loss
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.ray import runtime
from stablerisk.ray_training.stages import experiment
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.storage.files import read_json, remove, write_json
from stablerisk.shared.storage.workspace import digest
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Range, Study, Tune
from stablerisk.shared.study.settings import TABULAR

# The paper's ranges, widened to take in our defaults. Its alpha and beta, from 1 to 1e10, also had to outweigh a
# penalty that is gone; with each loss scaled to start at 1, only their ratio is left to search.
BACKBONE_SPACE: dict[str, Any] = {
    "train.learning_rate": (0.003, 0.001, 0.0001),
    "train.hidden": (64, 128, 256, 512),
    "train.layers": (1, 2, 3),
}
WEIGHTS_SPACE: dict[str, Any] = {
    "train.weights.latent": (32, 16, 64, 128),
    "train.weights.learning_rate": (0.01, 0.001),
    "train.weights.steps": (300, 100, 500),
    "train.weights.alpha": (1, 0.01, 0.1, 10),
    "train.weights.beta": (1, 0.01, 0.1, 10),
}
_FIXED = (
    "train.only",
    "train.pretrain",
    "train.crosswalk",
    "train.method",
    "train.head",
    "features.kinds",
    "features.code_length",
)


def search_space(study: Study) -> dict[str, Any]:
    space = dict(study.tune.space) if study.tune else {}
    for key, values in space.items():
        if not key.startswith(("train.", "features.")) or key.startswith(_FIXED):
            raise InputError(f"tune.space cannot search {key}, which changes the inputs. `compare` can vary it.")
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            with_overrides(study, {key: value})
    if not space:
        space |= {} if study.train.backbone in TABULAR else BACKBONE_SPACE
        space |= WEIGHTS_SPACE if study.train.method == "reweight" else {}
    if not space:
        raise InputError(
            f"{study.train.backbone} chooses its own penalty or size. Give tune.space something to search."
        )
    return space


def _trial(settings: dict[str, Any], job: Job) -> None:
    """Judged by unweighted log loss on `valid`, and on held-out `adapt` rows whose labels have matured."""
    record = job.out / "trials" / f"{digest(settings)}.json"
    if done := read_json(record):
        tune.report({"loss": done["loss"], "final": True})
        return
    study = with_overrides(job.study, settings)
    rows = load_rows(job.args)
    rows = rows.where(rows.table.split.isin(["train", "valid", "adapt"]))
    context = Context(device=runtime.task_device(study))
    # `auto` fits several models, whose losses make no one curve for the scheduler to cut short.
    if study.train.method != "auto" or not study.shift:
        context = replace(context, on_epoch=lambda loss: tune.report({"loss": loss, "final": False}))
    task = experiment.make_task(study, rows, job.args, context)
    judged = labelled(task.valid + task.held_out)
    logits = experiment.fit_model(task).model.logits(judged)
    loss = float(np.average(log_loss(logits, judged["label"]), weights=judged["fit_weight"]))
    write_json(record, {"settings": settings, "loss": loss})
    tune.report({"loss": loss, "final": True})


class _Progress(tune.Callback):
    def __init__(self, job: Job, total: int) -> None:
        self.job, self.total = job, total

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # A trial that ASHA cut short is recorded too, so that a resumed search counts it as done.
        if not trial.last_result.get("final"):
            write_json(self.job.out / "stopped" / f"{trial.trial_id}.json", {"settings": trial.config, **_loss(trial)})
        self.job.progress("searching", len(_records(self.job, "trials", "stopped")), self.total)


def _loss(trial: Any) -> dict[str, float]:
    return {"loss": trial.last_result["loss"]}


def _records(job: Job, *folders: str) -> list[dict[str, Any]]:
    job.out.fs.invalidate_cache()
    paths = [path for folder in folders for path in sorted((job.out / folder).glob("*.json"))]
    return [read_json(path) | {"finished": path.parent.name == "trials"} for path in paths]


def run(job: Job) -> Summary:
    # Every other Ray stage would wait for Optuna to load.
    from ray.tune.search.optuna import OptunaSearch

    study, total = job.study, (job.study.tune or Tune()).trials
    space, earlier = search_space(study), _records(job, "trials", "stopped")
    domains = {
        key: (tune.loguniform if values.log else tune.uniform)(values.low, values.high)
        if isinstance(values, Range)
        else tune.choice(list(values))
        for key, values in space.items()
    }
    # The first trial takes the first of every list: for the built-in space, the defaults.
    first = {key: values.low if isinstance(values, Range) else values[0] for key, values in space.items()}
    known: dict[str, Any] = {"points_to_evaluate": [each["settings"] for each in earlier] or [first]}
    known |= {"evaluated_rewards": [each["loss"] for each in earlier]} if earlier else {}
    if len(earlier) < total:
        searcher = OptunaSearch(domains, metric="loss", mode="min", seed=study.seed + len(earlier), **known)
        resources = runtime.task_resources(study)
        at_once = max(int(runtime.available("CPU") // resources["CPU"]), 1)
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(_trial, job=job), resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=ASHAScheduler(metric="loss", mode="min", max_t=10_000, grace_period=3, reduction_factor=3),
                num_samples=total - len(earlier),
                max_concurrent_trials=at_once,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig("ray", str(job.out), callbacks=[_Progress(job, total)], verbose=0),
        ).fit()
        remove(job.out / "ray")
        for error in results.errors:
            raise InputError(str(error.cause)) if isinstance(getattr(error, "cause", None), InputError) else error
    trials = sorted(_records(job, "trials", "stopped"), key=lambda trial: (not trial["finished"], trial["loss"]))
    return {"best": trials[0]["settings"], "loss": trials[0]["loss"], "trials": trials}
