"""Scoring everyone who is eligible on a date, with the model that was in service then."""

from datetime import date

from stablerisk import result_types as shown
from stablerisk import results
from stablerisk.pipeline import cohort_checks, fitting
from stablerisk.pipeline.stages import Pipeline
from stablerisk.serving import line, retraining
from stablerisk.serving.pruning import keep_only_latest
from stablerisk.serving.service import Service, is_pruned
from stablerisk.shared.errors import InputError

# One monthly extract may be late.
_MOST_DAYS_WITHOUT_DATA = 62


def _require_recent_data(pipeline: Pipeline, as_of: date) -> None:
    end = pipeline.span.end
    days = (as_of - end).days
    if days > max(_MOST_DAYS_WITHOUT_DATA, pipeline.span.lag_days):
        raise InputError(
            f"The data ends on {end}, {days:,} days before {as_of}. The model would take the missing claims for good "
            f"health. Add the newer files, or score as of {end}."
        )


def _version_on(service: Service, as_of: date) -> str:
    promotions = service.promotions()
    served = [promotion.version for promotion in promotions if promotion.as_of <= as_of]
    if not served:
        raise InputError(f"The first model is as of {promotions[0].as_of}, so it saw events after {as_of}.")
    if is_pruned(service.model_folder(served[-1])):
        raise InputError(f"The model that was in service on {as_of} has been pruned.")
    return served[-1]


def score(whole: Pipeline, as_of: date) -> shown.Scored:
    pipeline = retraining.as_served(whole)
    service = Service(pipeline.workspace, pipeline.study.name)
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
        if verdict["model"] is None:
            raise InputError(f"No model is in service, and a retraining run promoted none: {verdict['reason']}.")
        warnings += [f"No model was in service, so `score` ran `retrain` as of {as_of} and promoted one.", *of_contest]
        service = Service(pipeline.workspace, pipeline.study.name)
    version = _version_on(service, as_of)
    scored = fitting.score(pipeline, cohort, service.model_folder(version))
    keep_only_latest(service, "scoring", [cohort.folder])
    return {
        **results.of_ingest(pipeline, *warnings),
        "predictions": str(scored.folder / "predictions"),
        "model": str(service.model_folder(version)),
        "model_version": version,
        "rows": scored.result.rows,
        "unseen_share": scored.result.unseen_share,
        "retraining": verdict,
    }
