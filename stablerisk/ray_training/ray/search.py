"""The tune stage: Ray Tune with Optuna and ASHA, over the same loop as training."""

from dataclasses import replace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from upath import UPath

from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.ray import runtime
from stablerisk.ray_training.stages.trials import trial_loss
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.experiments import Trial, TuneRequest, TuneResult
from stablerisk.shared.storage.files import read_json, remove, write_json
from stablerisk.shared.storage.workspace import digest
from stablerisk.shared.study.model import Range


def _record(path: UPath, trial: Trial) -> None:
    write_json(path, trial.model_dump())


def _recorded(out: UPath) -> list[Trial]:
    """Every trial so far, so that a search that was stopped goes on from there."""
    out.fs.invalidate_cache()
    return [Trial(**read_json(path)) for path in sorted((out / "trials").glob("*.json"))]


def _trial(settings: dict[str, Any], job: Job[TuneRequest], resources: dict[str, float]) -> None:
    path = job.out / "trials" / f"{digest(settings)}.json"
    if done := read_json(path):
        tune.report({"loss": done["loss"], "final": True})
        return
    fit = job.request.fit.with_settings(settings)
    runtime.begin_work(resources["CPU"], job.workspace)
    context = Context(device=runtime.device_of(resources))
    # The losses of several models make no one curve for the scheduler to cut short.
    adapts = fit.has_shift or job.request.judged_from is not None
    if not (fit.train.needs.several_fits and adapts) and len(fit.train.backbones) == 1:
        context = replace(context, on_epoch=lambda loss: tune.report({"loss": loss, "final": False}))
    loss = trial_loss(job.request, fit, job.workspace, context)
    _record(path, Trial(settings=settings, loss=loss, finished=True))
    tune.report({"loss": loss, "final": True})


class _Progress(tune.Callback):
    def __init__(self, job: Job[TuneRequest]) -> None:
        self.job = job

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # A trial that ASHA cut short is recorded too, so that a resumed search counts it as done.
        if not trial.last_result.get("final"):
            stopped = Trial(settings=trial.config, loss=trial.last_result["loss"], finished=False)
            _record(self.job.out / "trials" / f"stopped-{trial.trial_id}.json", stopped)
        self.job.progress("searching", len(_recorded(self.job.out)), self.job.request.trials)


def _domain(values: tuple[Any, ...] | Range) -> Any:
    if isinstance(values, Range):
        return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)
    return tune.choice(list(values))


def _searcher(request: TuneRequest, earlier: list[Trial]) -> OptunaSearch:
    # The first trial takes the first of every list: for the built-in space, the defaults.
    first = {key: values.low if isinstance(values, Range) else values[0] for key, values in request.space.items()}
    return OptunaSearch(
        {key: _domain(values) for key, values in request.space.items()},
        metric="loss",
        mode="min",
        seed=request.seed + len(earlier),
        points_to_evaluate=[trial.settings for trial in earlier] or [first],
        evaluated_rewards=[trial.loss for trial in earlier] or None,
    )


def _search(job: Job[TuneRequest], earlier: list[Trial]) -> None:
    resources = runtime.task_resources(job.ray, job.request.fit.train.neural)
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(_trial, job=job, resources=resources), resources),
        tune_config=tune.TuneConfig(
            search_alg=_searcher(job.request, earlier),
            scheduler=ASHAScheduler(metric="loss", mode="min", max_t=10_000, grace_period=3, reduction_factor=3),
            num_samples=job.request.trials - len(earlier),
            max_concurrent_trials=max(int(runtime.available("CPU") // resources["CPU"]), 1),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig("ray", str(job.out), callbacks=[_Progress(job)], verbose=0),
    ).fit()
    remove(job.out / "ray")
    if results.errors:
        with runtime.input_errors_unwrapped():
            raise results.errors[0]


def run(job: Job[TuneRequest]) -> TuneResult:
    earlier = _recorded(job.out)
    if len(earlier) < job.request.trials:
        _search(job, earlier)
    trials = sorted(_recorded(job.out), key=lambda trial: (not trial.finished, trial.loss))
    return TuneResult(best=trials[0].settings, loss=trials[0].loss, trials=trials)
