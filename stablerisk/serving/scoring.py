"""Scoring everyone who is eligible on a date, with the model that was in service then."""

from datetime import date

from stablerisk import result_types as shown
from stablerisk import results
from stablerisk.pipeline import cohort_checks, fitting
from stablerisk.pipeline.stages import Pipeline
from stablerisk.serving import line, retraining
from stablerisk.serving.acknowledgements import AlertLog
from stablerisk.serving.monitoring import MOST_DAYS_WITHOUT_DATA
from stablerisk.serving.pruning import keep_only_latest
from stablerisk.serving.service import Service
from stablerisk.serving.work_list import WorkList
from stablerisk.shared.errors import InputError

_NOT_APPROVED = "No model is in service, and the first one waits for approval. Run `approve`."


def _require_recent_data(pipeline: Pipeline, as_of: date) -> None:
    end = pipeline.span.end
    days = (as_of - end).days
    if days > max(MOST_DAYS_WITHOUT_DATA, pipeline.span.lag_days):
        raise InputError(
            f"The data ends on {end}, {days:,} days before {as_of}. The model would take the missing claims for good "
            f"health. Add the newer files, or score as of {end}."
        )


def _open_alerts(log: AlertLog, as_of: date) -> list[str]:
    """Whoever takes the scores may not be the one who reads the monitoring page."""
    looked_on = log.stored.as_of
    shown = log.stored.shown if looked_on and looked_on <= as_of else []
    return [f"Monitoring as of {looked_on} raised an alert. {each.what}" for each in shown if not each.acknowledged]


def score(whole: Pipeline, as_of: date, top: float | None = None, out: str | None = None) -> shown.Scored:
    work_list = WorkList.asked_for(top, out, whole.study.evaluate.capacity)
    pipeline = retraining.as_served(whole)
    service = Service(pipeline.workspace, pipeline.study.name)
    if service.version is None and service.candidate:
        raise InputError(_NOT_APPROVED)
    if service.version is None:
        pipeline.expect_ray()
    line.require_same(pipeline, service)
    _require_recent_data(pipeline, as_of)
    cohort = pipeline.cohort("scoring", as_of)
    if as_of > pipeline.span.end and not cohort.result.attrition[-1].rows:
        end = pipeline.span.end
        raise InputError(f"No one is known to be eligible on {as_of}, since the data ends on {end}. Score as of {end}.")
    cohort_checks.require_rows(cohort.result)
    verdict = None
    warnings = retraining.data_warnings(pipeline, as_of)
    if service.version is None:
        verdict, of_contest = retraining.run(whole, as_of)
        if verdict["action"] == "proposed":
            raise InputError(_NOT_APPROVED)
        if verdict["model"] is None:
            raise InputError(f"No model is in service, and a retraining run promoted none: {verdict['reason']}.")
        warnings += [f"No model was in service, so `score` ran `retrain` as of {as_of} and promoted one.", *of_contest]
        service = Service(pipeline.workspace, pipeline.study.name)
    version = service.version_on(as_of)
    warnings += _open_alerts(AlertLog.of(pipeline.workspace, pipeline.study.name), as_of)
    scored = fitting.score(pipeline, cohort, service.model_folder(version))
    keep_only_latest(service, "scoring", [cohort.folder])
    found: shown.Scored = {
        **results.of_ingest(pipeline, *warnings),
        "predictions": str(scored.folder / "predictions"),
        "model": str(service.model_folder(version)),
        "model_version": version,
        "rows": scored.result.rows,
        "unseen_share": scored.result.unseen_share,
        "retraining": verdict,
    }
    if work_list:
        found["listed"] = work_list.write(pipeline, scored)
        found["work_list"] = str(work_list.file)
    return found
