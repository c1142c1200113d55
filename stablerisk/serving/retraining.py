"""The retraining policy: a scheduled tick, scoring with the model in service, and pruning."""

from dataclasses import replace
from datetime import date, timedelta

from stablerisk.pipeline import cohort_checks
from stablerisk.pipeline.stages import Pipeline
from stablerisk.serving import model_card
from stablerisk.serving.service import Overtaken, Service
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import read_json, remove
from stablerisk.shared.storage.workspace import DONE, digest, stage_key
from stablerisk.shared.study.model import Study

# A tick fits on every matured label already, which is all that these methods would add.
_NEED_POST_SHIFT_LABELS = ("post_only", "pooled", "finetune")


def _question(study: Study) -> str:
    """A model can be compared with, and stand in for, only one with the same outcome, inputs and testing subjects."""
    outcome = study.cohort.outcome.model_dump(exclude={"name"}, exclude_defaults=True)
    return digest(study.seed, outcome, study.cohort.horizon_days, sorted(set(study.features.kinds)))


def _open(pipeline: Pipeline) -> tuple[Pipeline, Service]:
    study = pipeline.study
    if study.cohort.design.kind != "landmark":
        raise InputError(
            f"A {study.cohort.design.kind} model ranks patients and gives no absolute risk, so it cannot be served. "
            "Use a landmark study, which can take this model over: train.pretrain: {study: ..., finetune: false}."
        )
    service = Service(pipeline.workspace, study.name)
    if service.entries and service.entries[-1]["question"] != _question(study):
        raise InputError(
            f"The model in service for '{study.name}' has another outcome, horizon, seed or features.kinds than this "
            "study. Give the study a new name to start a new line of models."
        )
    train = replace(study.train, method="none") if study.train.method in _NEED_POST_SHIFT_LABELS else study.train
    return pipeline.about(study.model_copy(update={"shift": None, "train": train})), service


def _stale(pipeline: Pipeline, day: date) -> list[str]:
    return [f"The data ends on {pipeline.data_end}, before the as-of date."] if pipeline.data_end < day else []


def _contest(pipeline: Pipeline, service: Service, as_of: date, stated: date | None) -> Summary:
    study = pipeline.study
    complete_until = min(as_of - timedelta(days=study.retrain.claims_lag_days), pipeline.data_end)
    cohort = pipeline.cohort("tick", as_of, complete_until)
    changes = sorted(pipeline.drift(complete_until).summary["changes"], key=lambda change: change["date"])
    named = [change for change in changes if "coding" in change["kinds"]]
    recoded = [date.fromisoformat(each["date"]) for each in named or changes if each["kinds"] != ["population"]]
    inputs = pipeline.training_inputs(
        cohort, stated if study.train.crosswalk else max(recoded, default=None), complete_until
    )
    inputs |= {"as_of": str(as_of), "in_service": service.model_path()}
    inputs |= {"simulated": pipeline.ingest.summary["simulated"]}
    output = pipeline.stage("ray", "tick", pipeline.fitting_key(inputs, study.name, study.retrain.metric), inputs)

    winner = output.summary["winner"]
    if winner:
        model_card.write(pipeline, cohort, output)
        reason = f"the {winner} model had a better {study.retrain.metric}" if service.entries else "the first model"
        service.record(as_of, "promoted", output.key, _question(study), reason)
    else:
        reason = f"no challenger's {study.retrain.metric} was better beyond chance"
        service.record(as_of, "kept", service.entries[-1]["version"], _question(study), reason)
    found = {"action": "promoted" if winner else "kept", "reason": reason, "judged_from": cohort.summary["judged_from"]}
    drift = [{key: change[key] for key in ("date", "kinds")} for change in changes]
    return found | {"contest": output.summary, "changes": drift, "cohort": str(cohort.folder / "cohort")}


def tick(whole: Pipeline, as_of: date) -> Summary:
    pipeline, service = _open(whole)
    shift = whole.study.dated_shift
    if pipeline.study.train.crosswalk and not shift:
        raise InputError("train.crosswalk applies from shift.date, and the study has none.")
    warnings = ["A tick does not search: copy the best settings of `tune` into `train`."] if whole.study.tune else []
    if as_of in service.ticks():
        return {"action": "up_to_date", "model": service.model_path()}
    if (latest := max(service.ticks(), default=as_of)) > as_of:
        raise InputError(f"The last tick was as of {latest}. An earlier one would judge a model that saw its future.")
    # A day's grace for time zones. Some sources shift their dates into the future.
    if as_of > max(date.today() + timedelta(days=1), pipeline.data_end):
        raise InputError(f"{as_of} is in the future. A tick as of then would bar every tick before it.")
    warnings += _stale(pipeline, as_of - timedelta(days=pipeline.study.retrain.claims_lag_days))
    try:
        return _contest(pipeline, service, as_of, shift.date if shift else None) | {
            "model": service.model_path(),
            "warnings": warnings,
        }
    except Overtaken:
        return tick(whole, as_of)


def score(whole: Pipeline, as_of: date) -> Summary:
    pipeline, service = _open(whole)
    cohort = pipeline.cohort("score", as_of, as_of)
    cohort_checks.require_rows(cohort.summary)
    if not service.entries:
        tick(whole, as_of)
        _, service = _open(whole)
    served = [entry for entry in service.lineage() if entry["as_of"] <= as_of.isoformat()]
    if not served:
        raise InputError(f"The first model is as of {service.lineage()[0]['as_of']}, so it saw events after {as_of}.")
    model = service.model_folder(served[-1]["version"])
    if not (model / "model.json").exists():
        raise InputError(f"The model that was in service on {as_of} has been pruned.")
    # A coder may have edited the crosswalk since the last scores.
    edits = (model / "crosswalk.csv").read_bytes().hex() if (model / "crosswalk.csv").exists() else ""
    args = {"cohort": str(cohort.folder), "tensors": str(pipeline.tensors.folder), "model": str(model)}
    key = stage_key(cohort.key, served[-1]["version"], edits)
    scored = pipeline.stage("ray", "score", key, {**args, "rows": cohort.summary["attrition"][-1]["rows"]})
    paths = {"predictions": str(scored.folder / "predictions"), "model": str(model)}
    return paths | scored.summary | {"model_version": served[-1]["version"], "warnings": _stale(pipeline, as_of)}


def prune(pipeline: Pipeline, keep: int) -> Summary:
    if keep < 0:
        raise InputError("--keep must be 0 or more.")
    workspace = pipeline.workspace
    service = Service(workspace, pipeline.study.name)
    standing = [entry["version"] for entry in service.lineage()]
    promoted = [entry["version"] for entry in service.entries if entry["action"] == "promoted"]
    # A model that was rolled back goes before one that a rollback may still need.
    others = [version for version in promoted if version not in standing] + standing[:-1]
    old = others[: max(len(others) - keep, 0)]
    pruned = [version for version in old if (service.model_folder(version) / "model.json").exists()]
    for folder in map(service.model_folder, old):
        # A recalibrated model's card points to its parent's.
        for path in [*folder.parent.glob(DONE), *folder.glob("*"), *folder.parent.glob("*")]:
            if path.name not in (folder.name, "card.html", "manifest.json"):
                remove(path)
    ingests = list(workspace.root.glob(f"data/*/{DONE}"))
    current = {read_json(done)["key"] for done in ingests}
    for done in list(workspace.root.glob(f"tensors/*/{DONE}")):
        if read_json(done)["summary"]["from"] not in current:
            remove(done)
            remove(done.parent)
    for log in (log for done in ingests for log in done.parent.glob("*/_delta_log")):
        tables.open_table(log.parent).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    return {"pruned": pruned, "model": service.model_path()}
