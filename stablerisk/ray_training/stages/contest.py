"""The contest of a retraining run: the model in service against a recalibrated and a retrained one.

Challengers learn from earlier dates, and are judged on the testing subjects of the latest matured one.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation import performance
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.recalibration import YEAR, recalibrate, whole_years
from stablerisk.ray_training.fitting.task import Task, fitting_rows
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.ray_training.stages.experiment import Experiment, fit_model, gathered, unseen_rows
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Estimate, Lead
from stablerisk.shared.stages.training import ContestRequest, ContestResult, Procedure
from stablerisk.shared.storage.model_files import FORMAT

IN_SERVICE = "in service"
# A verdict hangs on an interval's end, which needs more replicates than a figure in a report.
_REPLICATES = 1000
_CLEAR_Z = 2.0
_ONE_SEASON = "level_of_one_season"
_YEAR_COMPLETED = "the model in service had the level of one season, and a whole year has now matured"
_TOO_FEW = (
    f"fewer than {FEWEST_PEOPLE} testing subjects of the latest matured date had the outcome, or were free of it, so "
    "no model could be judged"
)
_SAME_DATES = (
    "Too few labels are older than the latest matured date, so models were judged on other subjects of the dates "
    "that they were fitted on. That says nothing about later dates."
)
_PART_OF_A_YEAR = "The matured dates cover less than a year, so the model's level may be that of one season."
_OLD_FORMAT = (
    "The model in service is from stablerisk 0.2.0, and its folder may name codes that fewer than 11 people have. "
    "It is never recalibrated into a new folder; only a retrained model can replace it."
)


def winner(leads: dict[str, Lead], metric: str) -> str | None:
    """The challenger with the best lead among those whose whole 95% interval is on the better side of 0."""
    sign = 1 if metric in ("auroc", "auprc") else -1
    estimates: dict[str, Estimate] = {name: getattr(lead, metric) for name, lead in leads.items()}
    clear = [name for name, lead in estimates.items() if min(sign * (lead.low or 0), sign * (lead.high or 0)) > 0]
    return max(clear, key=lambda name: sign * estimates[name].value, default=None)


def _season_weights(rows: Rows, judged_from: int, group: Group) -> np.ndarray:
    """By label, what brings the judged dates' outcome rate to that of the year that they end.

    Otherwise any challenger that leaned a little towards the judged season would win.
    """
    table = performance.judgeable(rows.table)
    dates = group.distinct(table.day.to_numpy())
    if not whole_years(dates):
        return np.ones(2)
    year, judged = (
        group.sum(np.bincount(each.label.astype(int), each.weight.astype(float), 2))
        for each in (table[table.day > dates[-1] - YEAR], table[table.day >= judged_from])
    )
    return np.asarray(year / year.sum() / (judged / judged.sum()))


def _contestants(experiment: Experiment, task: Task, in_service: Model | None) -> tuple[dict[str, Model], Procedure]:
    fitted = fit_model(task)
    known = labelled(task.all_rows)
    models = {"retrained": recalibrate(fitted.model, known, task.group)[0]}
    if in_service:
        models[IN_SERVICE] = in_service
    if in_service and in_service.vocabulary.format == FORMAT:
        models["recalibrated"] = recalibrate(in_service, known, task.group, unseen_rows(task, fitted))[0]
    return models, experiment.procedure(fitted)


def _verdict(table: pd.DataFrame, names: list[str], season: np.ndarray, request: ContestRequest) -> ContestResult:
    judged = performance.judgeable(table[table.split == "test_post"])
    judge = Judge(replicates=_REPLICATES, seed=request.seed, within_dates=request.fit.shared_dates)
    thresholds = {name: performance.threshold_of(table, request.fit.balanced, name) for name in names}
    metrics = {name: replace(judge, threshold=thresholds[name]).measure(judged, name) for name in names}
    leads = {}
    if IN_SERVICE in names:
        all_year = judged.assign(weight=judged.weight * season[judged.label.astype(int)])
        leads = {name: judge.lead(all_year, name, IN_SERVICE) for name in names if name != IN_SERVICE}
        chosen = winner(leads, request.metric)
        reason = (
            f"the {chosen} model had a better {request.metric}"
            if chosen
            else f"no challenger's {request.metric} was better beyond chance"
        )
    else:
        auroc = metrics["retrained"].auroc
        chosen = "retrained" if (auroc.low or 0) > 0.5 else None
        figures = f"{auroc.value:.2f} ({auroc.low:.2f} to {auroc.high:.2f})"
        reason = "the first model" if chosen else f"the first model did not beat chance: its AUROC was {figures}"
    return ContestResult.model_validate(
        {"winner": chosen, "reason": reason, "metrics": metrics, "thresholds": thresholds, "leads": leads}
    )


def _judge(
    experiment: Experiment, models: dict[str, Model], before: int | None, request: ContestRequest
) -> ContestResult:
    rows = experiment.rows
    group = experiment.context.group
    season = _season_weights(rows, day_number(request.judged_from), group)
    sets_threshold = (rows["split"] == "valid") & (rows["day"] < (before or np.inf))
    scored = rows.where((rows["split"] == "test_post") | sets_threshold)
    table = gathered(scored.table.assign(**{name: expit(each.logits(scored)) for name, each in models.items()}), group)
    result: ContestResult = group.gather(None if table is None else _verdict(table, list(models), season, request))[0]
    return result


def _has_a_season_s_level(model: Model, year: Rows, group: Group) -> bool:
    """Whether a model that had less than a year to go by is clearly off, now that a whole one has matured."""
    if not model.about.get(_ONE_SEASON):
        return False
    change = recalibrate(model, year, group)[0].intercept - model.intercept
    return bool(abs(change) * np.sqrt(group.sum(year["label"].sum())) > _CLEAR_Z)


def run(job: Job[ContestRequest], context: Context) -> ContestResult:
    request = job.request
    group = context.group
    experiment = Experiment.load(request.fit, job.workspace, context)
    rows = experiment.rows
    judged = performance.judgeable(rows.table[rows["split"] == "test_post"])
    if group.sum(performance.people_by_class(judged)).min() < FEWEST_PEOPLE:
        return ContestResult(winner=None, reason=_TOO_FEW)

    in_service = load_model(job.workspace / request.in_service) if request.in_service else None
    before = experiment.first_judged_day(request.judged_from)
    models, procedure = _contestants(experiment, experiment.task(job.progress, before), in_service)
    job.progress("judging")
    result = _judge(experiment, models, before, request)
    result = result.model_copy(update={"procedure": procedure, "judged_on_later_dates": bool(before)})
    warnings = [] if before else [_SAME_DATES]
    warnings += [_OLD_FORMAT] if in_service and "recalibrated" not in models else []

    # The verdict is in, so the judged date's fitting subjects can now help to set the level.
    known = labelled(fitting_rows(rows, request.fit.train.only))
    has_a_year = request.fit.horizon_days >= YEAR or whole_years(group.distinct(known["day"])) > 0
    if in_service and not result.winner and has_a_year and _has_a_season_s_level(in_service, known, group):
        result = result.model_copy(update={"winner": "recalibrated", "reason": _YEAR_COMPLETED})
    if result.winner:
        model, how = recalibrate(models[result.winner], known, group)
        parent = in_service.about["version"] if in_service and result.winner == "recalibrated" else None
        result = result.model_copy(update={"recalibration": how, "recalibrates": parent})
        warnings += [] if has_a_year else [_PART_OF_A_YEAR]
        model = experiment.published(model, job.out.name, request.seed, request.simulated)
        about = model.about | {"as_of": request.as_of.isoformat(), _ONE_SEASON: not has_a_year}
        if group.rank == 0:
            save_model(replace(model, about=about), job.out / "model")
    return result.model_copy(update={"warnings": warnings})
