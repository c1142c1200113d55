"""The contest of a retraining run: the model in service against a recalibrated, a retrained and an updated one.

Challengers learn from earlier dates, and are judged on the testing subjects of the latest matured one. Follow-up that
has not matured may overrule that verdict, and then move the level of the winner, or of the model in service.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation import comparisons, performance, population
from stablerisk.ray_training.fitting.even_dates import with_even_dates
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.recalibration import YEAR, recalibrate, whole_years
from stablerisk.ray_training.fitting.task import Fitted, Task, fitting_rows
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.ray_training.stages import relevelling, verdict
from stablerisk.ray_training.stages.experiment import Experiment, fit_model, unseen_rows
from stablerisk.ray_training.stages.updating import Recent
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.contest import ContestRequest, ContestResult, RecentContest
from stablerisk.shared.stages.monitoring import MATERIAL_CHANGE, RECENT_DAYS
from stablerisk.shared.stages.training import Procedure
from stablerisk.shared.storage.model_files import FORMAT, LEARNED_CROSSWALK, checksum

_CLEAR_Z = 2.0
# A winner's level is set again after the verdict, which may leave it all but the model in service.
_LEAST_CHANGE = 0.02
_ONE_SEASON = "level_of_one_season"
_YEAR_COMPLETED = "the model in service had the level of one season, and a whole year has now matured"
_SAME_DATES = (
    "Too few labels are older than the latest matured date, so models were judged on other subjects of the dates "
    "that they were fitted on. That says nothing about later dates."
)
_PART_OF_A_YEAR = "The matured dates cover less than a year, so the model's level may be that of one season."
_OLD_FORMAT = (
    "The model in service is from stablerisk 0.2.0, and its folder may name codes that fewer than 11 people have. "
    "It is never recalibrated into a new folder; only a retrained model can replace it."
)


def _judged_splits(request: ContestRequest) -> tuple[str, ...]:
    return ("test_post",) if request.in_service else performance.TEST_SPLITS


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


@dataclass(frozen=True)
class _Field:
    """The contestants by name, and what the recent follow-up shows of them."""

    models: dict[str, Model]
    procedure: Procedure
    recent: Recent | None
    on_recent: RecentContest | None


def _recent(experiment: Experiment, fitted: Fitted, in_service: Model | None, request: ContestRequest) -> Recent | None:
    monitoring = request.monitoring
    if in_service is None or monitoring is None or monitoring.data_is_in_doubt:
        return None
    return Recent.load(monitoring.followed, fitted, in_service, experiment.workspace, experiment.context.group)


def _field(experiment: Experiment, task: Task, in_service: Model | None, request: ContestRequest) -> _Field:
    known = labelled(task.all_rows)
    task = with_even_dates(task, request.fit.shared_dates)
    fitted = fit_model(task)
    group = task.group
    models = {"retrained": recalibrate(fitted.model, known, group)[0]}
    if in_service:
        # A level that is newer than the labels would lose on them, so it is judged at the challengers' level.
        is_ahead = relevelling.is_ahead_of_labels(in_service, request.judged_from)
        models[verdict.IN_SERVICE] = recalibrate(in_service, known, group)[0] if is_ahead else in_service
    if in_service and in_service.vocabulary.format == FORMAT:
        models["recalibrated"] = recalibrate(in_service, known, group, unseen_rows(task, fitted))[0]
    recent = _recent(experiment, fitted, in_service, request)
    if recent is None or in_service is None:
        return _Field(models, experiment.procedure(fitted), None, None)
    on_recent, challenger = recent.contest(task, in_service)
    if on_recent.has_won and on_recent.challenger == "updated":
        models["updated"] = recalibrate(challenger.model, known, group)[0]
        fitted = replace(fitted, model=challenger.model, selection=challenger.selection)
    return _Field(models, experiment.procedure(fitted), recent, on_recent)


def _overruled(result: ContestResult, field: _Field) -> ContestResult:
    """By the recent follow-up, which is newer than any matured label."""
    if field.recent is None or field.on_recent is None:
        return result
    result = result.model_copy(update={"recent": field.on_recent})
    since = f"the outcomes since {field.on_recent.first_day:%B %Y}"
    if field.on_recent.has_won:
        name = field.on_recent.challenger
        return result.model_copy(update={"winner": name, "reason": f"the {name} model was better at telling {since}"})
    if result.winner and field.recent.is_behind(field.models[result.winner], field.models[verdict.IN_SERVICE]):
        return result.model_copy(update={"winner": None, "reason": f"{result.reason}, but was worse on {since}"})
    return result


def _predictions(
    experiment: Experiment, models: dict[str, Model], before: int | None, request: ContestRequest
) -> pd.DataFrame:
    rows = experiment.rows
    sets_threshold = (rows["split"] == "valid") & (rows["day"] < (before or np.inf))
    scored = rows.where(rows.table.split.isin(_judged_splits(request)) | sets_threshold)
    own = scored.table.assign(**{name: expit(each.logits(scored)) for name, each in models.items()})
    return comparisons.with_scores(own, experiment.workspace, request.scores)


def _judge(experiment: Experiment, field: _Field, before: int | None, request: ContestRequest) -> ContestResult:
    group = experiment.context.group
    table = _predictions(experiment, field.models, before, request)
    if request.in_service:
        season = _season_weights(experiment.rows, day_number(request.judged_from), group)
        result = _overruled(verdict.on_challengers(table, list(field.models), season, request, group), field)
    else:
        result = verdict.on_first_model(table, request, group)
    is_later = bool(before) and result.winner != "updated"
    result = result.model_copy(update={"procedure": field.procedure, "judged_on_later_dates": is_later})
    return verdict.with_details(result, table, request, group)


def _has_a_season_s_level(model: Model, year: Rows, group: Group) -> bool:
    """Whether a model that had less than a year to go by is clearly off, now that a whole one has matured."""
    if not model.about.get(_ONE_SEASON):
        return False
    change = recalibrate(model, year, group)[0].intercept - model.intercept
    return bool(abs(change) * np.sqrt(group.sum(year["label"].sum())) > _CLEAR_Z)


def _best_model(
    experiment: Experiment, in_service: Model | None, known: Rows, job: Job[ContestRequest]
) -> tuple[ContestResult, Model | None]:
    """The verdict and the winner. `known` are the fitting subjects' labelled rows."""
    request = job.request
    group = experiment.context.group
    rows = experiment.rows
    judged = performance.judgeable(rows.table[rows.table.split.isin(_judged_splits(request))])
    if group.sum(performance.people_by_class(judged)).min() < FEWEST_PEOPLE:
        who = "testing subjects of the latest matured date" if request.in_service else "testing subjects"
        reason = f"fewer than {FEWEST_PEOPLE} {who} had the outcome, or were free of it, so no model could be judged"
        return ContestResult(winner=None, reason=reason), None

    before = experiment.first_judged_day(request.judged_from)
    field = _field(experiment, experiment.task(job.progress, before), in_service, request)
    job.progress("judging")
    result = _judge(experiment, field, before, request)
    warnings = result.warnings + ([] if before else [_SAME_DATES])
    warnings += [_OLD_FORMAT] if in_service and "recalibrated" not in field.models else []

    # The verdict is in, so the judged date's fitting subjects can now help to set the level.
    has_a_year = request.fit.horizon_days >= YEAR or whole_years(group.distinct(known["day"])) > 0
    is_ahead = relevelling.is_ahead_of_labels(in_service, request.judged_from)
    may_be_seasonal = not result.winner and has_a_year and not is_ahead
    if in_service and may_be_seasonal and _has_a_season_s_level(in_service, known, group):
        result = result.model_copy(update={"winner": "recalibrated", "reason": _YEAR_COMPLETED})
    if not result.winner:
        return result.model_copy(update={"warnings": warnings}), None
    model, how = recalibrate(field.models[result.winner], known, group)
    warnings += [] if has_a_year else [_PART_OF_A_YEAR]
    result = result.model_copy(update={"recalibration": how, "warnings": warnings})
    return result, replace(model, about={_ONE_SEASON: not has_a_year})


def _at_the_present_level(
    result: ContestResult, winner: Model | None, in_service: Model | None, job: Job[ContestRequest], group: Group
) -> tuple[ContestResult, Model | None]:
    monitoring = job.request.monitoring
    if monitoring is None:
        return result, winner
    if winner:
        job.progress("setting the level")
        model = winner
        level = relevelling.level_of(winner, in_service, monitoring.followed, job.workspace, group)
    elif in_service and monitoring.needs_repair and in_service.vocabulary.format == FORMAT:
        model = in_service
        level = monitoring.level
    else:
        return result, None
    is_ahead = relevelling.is_ahead_of_labels(in_service, job.request.judged_from)
    if level is None or not relevelling.is_to_be_applied(level, monitoring, is_ahead):
        return result, winner
    found = f"outcomes since {level.since:%B %Y} were {level.ratio.value:.2f} times those expected"
    reason = f"{result.reason}, and its level was moved because {found}" if winner else found
    result = result.model_copy(update={"winner": result.winner or "recalibrated", "reason": reason, "level": level})
    return result, relevelling.relevelled(model, level)


def _refused(result: ContestResult, why: str) -> ContestResult:
    reason = f"{result.reason}, but {why}"
    return result.model_copy(update={"winner": None, "reason": reason, "details": None, "level": None})


def _against_in_service(
    result: ContestResult, winner: Model, in_service: Model, experiment: Experiment, request: ContestRequest
) -> ContestResult:
    """With the change in the mean risk. Data that is in doubt can show only that outcomes have risen."""
    group = experiment.context.group
    rows = experiment.rows
    latest = rows.where(rows["day"] > group.distinct(rows["day"])[-1] - RECENT_DAYS)
    new_risks, old_risks = (expit(each.logits(latest)) for each in (winner, in_service))
    new, old, apart = group.sum([new_risks.sum(), old_risks.sum(), np.abs(new_risks - old_risks).sum()])
    if apart < _LEAST_CHANGE * old:
        return _refused(result, f"its risks would differ by under {_LEAST_CHANGE:.0%} from those in service")
    follows_a_rise = result.level is not None and new > old
    has_moved = max(new / old, old / new) > MATERIAL_CHANGE
    if request.monitoring and request.monitoring.data_is_in_doubt and has_moved and not follows_a_rise:
        return _refused(result, "it would move the level of the risks while an alert puts the data in doubt")
    return result.model_copy(update={"risk_ratio": float(new / old)})


def run(job: Job[ContestRequest], context: Context) -> ContestResult:
    request = job.request
    group = context.group
    in_service = load_model(job.workspace / request.in_service, job.trusted) if request.in_service else None
    in_service = in_service and in_service.to(context.device)
    its_inputs = [in_service.vocabulary.features] if in_service else []
    experiment = Experiment.load(request.fit, job.workspace, context, others=its_inputs)
    known = labelled(fitting_rows(experiment.rows, request.fit.train.only))
    result, winner = _at_the_present_level(*_best_model(experiment, in_service, known, job), in_service, job, group)
    if winner and in_service:
        result = _against_in_service(result, winner, in_service, experiment, request)
    if winner is None or result.winner is None:
        return result
    published = experiment.published(winner, job.out.name, request.seed, request.simulated)
    about = {**winner.about, **published.about, "as_of": request.as_of.isoformat()}
    if crosswalk := published.vocabulary.crosswalk:
        about[LEARNED_CROSSWALK] = "" if request.crosswalk_is_edited else checksum(crosswalk.as_csv())
    fitted_on = population.describe(known, published, group)
    if group.rank == 0:
        save_model(replace(published, about=about), job.out / "model")
        population.save(fitted_on, job.out / "model")
    parent = in_service.about["version"] if in_service and result.winner == "recalibrated" else None
    return result.model_copy(update={"recalibrates": parent})
