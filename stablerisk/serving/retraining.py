"""The retraining policy: a scheduled run sets challengers against the model in service, and promotes a better one."""

import json
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from upath import UPath

from stablerisk import result_types as shown
from stablerisk import results
from stablerisk.pipeline import cohort_checks, fitting, scores
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.serving import line, model_card, monitoring, tracking
from stablerisk.serving.alerts import after_contest, puts_data_in_doubt
from stablerisk.serving.crosswalk_edits import carried_over, edited_crosswalk, with_earlier_changes
from stablerisk.serving.monitoring import Health, Watch
from stablerisk.serving.pruning import keep_only_latest
from stablerisk.serving.service import Action, Overtaken, Service
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.contest import ContestRequest, ContestResult, Monitoring
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.study.model import Study


def as_served(pipeline: Pipeline) -> Pipeline:
    """Without the shift. A run fits on every matured label, which is all that a method with labels would add."""
    study = pipeline.study
    if study.cohort.design.kind == "table":
        raise InputError(
            "A `table` design has only the rows in its file, so it cannot be retrained or scored on a schedule. "
            "Use a landmark design, or `train` it and score with `stablerisk.load_model(...).predict`."
        )
    if study.cohort.design.kind != "landmark":
        raise InputError(
            f"A {study.cohort.design.kind} model ranks patients and gives no absolute risk, so it cannot be served. "
            "Use a landmark study, which can take this model over: train.pretrain: {study: ..., finetune: false}."
        )
    train = replace(study.train, method="none") if study.train.needs.post_shift_labels else study.train
    kinds = None if study.features.kinds else line.kinds_in_service(pipeline)
    return pipeline.about(study.model_copy(update={"shift": None, "train": train}), kinds)


def data_warnings(pipeline: Pipeline, as_of: date) -> list[str]:
    end = pipeline.span.end
    # A run on the first of a month has the data up to the last of the one before.
    stale = [f"The data ends on {end}, before the as-of date."] if end < as_of - timedelta(days=1) else []
    notes = [*pipeline.rule_notes(), *pipeline.input_warnings()]
    return [*results.rows_not_stored(pipeline.ingest.result), *notes, *stale]


def _crosswalk_date(asked: Study, changes: list[Change]) -> date | None:
    """The date of the user's own table, or else that of the latest change that may have been one of coding."""
    if asked.train.crosswalk and asked.dated_shift:
        return asked.dated_shift.date
    of_coding = [change for change in changes if "coding" in change.kinds]
    return max((change.date for change in of_coding or changes if change.kinds != ["population"]), default=None)


def _record(
    pipeline: Pipeline, service: Service, as_of: date, contest: Output[ContestResult], health: Health | None
) -> Action:
    reason = contest.result.reason
    figures = json.dumps(monitoring.summary(health)) if health else None
    record = partial(service.record, as_of, question=line.question(pipeline), reason=reason, figures=figures)
    if contest.result.winner and service.version is None:
        line.begin(pipeline, service)
    if contest.result.winner and not pipeline.study.retrain.approval:
        record("promoted", contest.key)
    elif contest.result.winner:
        if service.candidate != contest.key:
            record("proposed", service.version, candidate=contest.key)
    elif service.version:
        record("kept", service.version)
    elif service.candidate or not any((entry.as_of, entry.reason) == (str(as_of), reason) for entry in service.entries):
        record("not_promoted", None)
    return service.entries[-1].action


def _with_crosswalk_carried_over(
    request: ContestRequest, pipeline: Pipeline, changes: list[Change], in_service: UPath | None
) -> ContestRequest:
    """A table that the study names is used as it is."""
    study = pipeline.study
    edited = edited_crosswalk(in_service, study.features.code_length) if in_service else None
    crosswalk = request.fit.crosswalk
    if study.train.needs.crosswalk and not study.train.crosswalk:
        crosswalk = crosswalk and with_earlier_changes(crosswalk, changes, pipeline)
        crosswalk = carried_over(edited, crosswalk) if edited else crosswalk
    fit = request.fit.model_copy(update={"crosswalk": crosswalk})
    return request.model_copy(update={"fit": fit, "crosswalk_is_edited": edited is not None})


def _for_contest(watched: Watch, health: Health | None) -> Monitoring:
    level = health.stage.result.level if health else None
    found = health.alerts if health else watched.alerts
    return Monitoring(followed=watched.followed, level=level, data_is_in_doubt=puts_data_in_doubt(found))


def _hold_contest(pipeline: Pipeline, asked: Study, service: Service, as_of: date) -> tuple[shown.Verdict, list[str]]:
    cohort = pipeline.cohort("retraining", as_of)
    cohort_checks.require_trainable(cohort.result, pipeline.study)
    watched = monitoring.watch(pipeline, as_of)
    in_service = service.model_folder(service.version) if service.version else None
    until = pipeline.span.complete_until(as_of)
    change = _crosswalk_date(asked, watched.changes)
    request = fitting.contest_request(pipeline, cohort, as_of, change, until, in_service)
    request = _with_crosswalk_carried_over(request, pipeline, watched.changes, in_service)
    health = monitoring.check(pipeline, watched, in_service) if in_service else None
    contest = pipeline.stage(request.model_copy(update={"monitoring": _for_contest(watched, health)}))
    if contest.result.winner:
        model_card.write(pipeline, cohort, contest, search=asked.tune)
        health = health or monitoring.check(pipeline, watched, contest.folder / "model")
        health = replace(health, alerts=after_contest(health.alerts, contest.result, as_of, asked.retrain.approval))
    published = monitoring.publish(pipeline, health) if health else None
    action = _record(pipeline, service, as_of, contest, health)
    assert action != "rolled_back"
    scored = scores.of_cohort(pipeline, cohort)
    keep_only_latest(service, "retraining", [cohort.folder, *([scored.folder] if scored else [])])
    keep_only_latest(service, "monitoring", health.folders if health else watched.folders)
    verdict: shown.Verdict = {
        "action": action,
        "model": service.model_path(),
        "reason": contest.result.reason,
        "judged_from": str(cohort.result.judged_from),
        "contest": results.of_contest(contest.result),
        "changes": [results.record(change, "date", "kinds") for change in watched.changes],
        "cohort": str(cohort.folder / "cohort"),
    }
    if published:
        verdict["monitor"] = published
    if service.candidate:
        verdict["candidate"] = str(service.model_folder(service.candidate))
    details = [contest.result.details] if contest.result.details else []
    return verdict, [*contest.result.warnings, *results.score_warnings(scored, details)]


def run(whole: Pipeline, as_of: date) -> tuple[shown.Verdict, list[str]]:
    """The verdict, and the contest's warnings."""
    asked = whole.study
    pipeline = as_served(whole)
    if asked.train.crosswalk and not asked.dated_shift:
        raise InputError("train.crosswalk applies from shift.date, and the study has none.")
    tracking.require_usable(asked)
    service = Service(pipeline.workspace, asked.name)
    latest = max(service.run_dates(), default=as_of)
    is_done = as_of in service.run_dates()
    if not is_done:
        pipeline.expect_ray()
    line.require_same(pipeline, service)
    if is_done:
        return {"action": "up_to_date", "model": service.model_path()}, []
    if latest > as_of:
        raise InputError(f"The last run was as of {latest}. An earlier one would judge a model that saw its future.")
    # A day's grace for time zones. Some sources shift their dates into the future.
    if as_of > max(date.today() + timedelta(days=1), pipeline.span.end):
        raise InputError(f"{as_of} is in the future. Runs go in order, so every run until then would be refused.")
    try:
        return _hold_contest(pipeline, asked, service, as_of)
    except Overtaken:
        return run(whole, as_of)


def retrain(pipeline: Pipeline, as_of: date) -> shown.Retrained:
    verdict, warnings = run(pipeline, as_of)
    if verdict["model"] is None:
        warnings = [*warnings, "No model is in service, so `score` cannot run."]
    return {**results.of_ingest(pipeline, *data_warnings(pipeline, as_of), *warnings), **verdict}


def monitor(whole: Pipeline, as_of: date) -> shown.Monitored:
    pipeline = as_served(whole)
    service = Service(pipeline.workspace, pipeline.study.name)
    if service.version is None:
        raise InputError(f"No model is in service for '{pipeline.study.name}'. Run `retrain` first.")
    line.require_same(pipeline, service)
    model = service.model_folder(service.version_on(as_of))
    health = monitoring.check(pipeline, monitoring.watch(pipeline, as_of), model)
    keep_only_latest(service, "monitoring", health.folders)
    data = results.of_ingest(pipeline, *data_warnings(pipeline, as_of))
    return {**data, **monitoring.publish(pipeline, health), "model": str(model)}
