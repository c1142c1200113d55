"""The steps of the commands that take a study through several stages. `serving` has those for a model in service."""

from dataclasses import asdict
from pathlib import Path

from stablerisk import result_types as shown
from stablerisk import results
from stablerisk.pipeline import cohort_checks, fitting, scores
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.reporting import pages
from stablerisk.reporting.risk_factors import main_risk_factors
from stablerisk.reporting.verdict.evidence import of_training
from stablerisk.serving import model_card, score_effects, tracking
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.export import ExportRequest
from stablerisk.shared.stages.training import Fit, TrainResult
from stablerisk.shared.storage.files import locate, write_bytes
from stablerisk.shared.study.model import Study


def _through_spark(pipeline: Pipeline) -> Output[CohortResult]:
    made = pipeline.cohort()
    cohort_checks.require_rows(made.result)
    fitting.from_spark(pipeline, made)
    scores.of_cohort(pipeline, made)
    return made


def cohort(pipeline: Pipeline) -> shown.Cohorted:
    pipeline = pipeline.dated()
    return results.of_cohort(pipeline, _through_spark(pipeline))


def inputs(pipeline: Pipeline) -> Fit:
    pipeline = pipeline.dated()
    made = pipeline.cohort()
    cohort_checks.require_rows(made.result)
    return fitting.from_spark(pipeline, made)


def _training_warnings(study: Study, made: CohortResult, trained: TrainResult) -> list[str]:
    warnings = cohort_checks.unjudged_splits(made.splits, list(trained.metrics), study)
    if study.train.crosswalk and trained.procedure.crosswalk is None:
        warnings.append("train.crosswalk was not applied: it needs a shift, and `crosswalk` or `auto` to keep it.")
    return warnings


def train(pipeline: Pipeline, whole_report: bool) -> shown.Trained:
    tracking.require_usable(pipeline.study)
    pipeline.expect_ray()
    pipeline = pipeline.dated()
    # Spark's stages go first, so that each engine starts once.
    made = _through_spark(pipeline)
    # Days that count from each subject's own day 0 share no calendar in which coding could change.
    drifted = pipeline.drift() if whole_report and not pipeline.study.source.day_zero else None
    comparison = None
    if whole_report and pipeline.study.compare:
        from stablerisk.pipeline import grid

        comparison = grid.compare(pipeline)
    tuned = fitting.tuned(pipeline)
    trained = fitting.train(tuned)
    model_card.write(tuned, made, trained, search=pipeline.study.tune)
    warnings = _training_warnings(tuned.study, made.result, trained.result)
    warnings += results.score_warnings(scores.of_cohort(pipeline, made), trained.result.tests.values())
    described = results.of_cohort(tuned, made, *warnings, *(comparison.warnings if comparison else ()))
    changes = drifted.result.changes if drifted else []
    evidence = of_training(tuned.study, tuned.ingest.result, made.result, trained.result, changes)
    factors = main_risk_factors(fitting.explain(tuned).result) if whole_report else None
    page = pages.study_report(tuned, evidence, trained, factors, drifted, comparison, described["warnings"])
    found = results.of_training(described, trained, evidence, str(page))
    if factors is not None:
        found["risk_factors"] = [asdict(factor) for factor in factors]
    if comparison:
        found["csv"] = str(page.parent)
    return found


def tune(pipeline: Pipeline) -> shown.Tuned:
    pipeline.expect_ray()
    pipeline = pipeline.dated()
    search = fitting.tune(pipeline).result
    unused = "The study has no `tune` section, so its models keep their settings. Add one, or copy these into `train`."
    return {
        **results.of_ingest(pipeline, *([] if pipeline.study.tune else [unused])),
        "best": search.best,
        "loss": search.loss,
        "trials": [results.record(trial) for trial in search.trials],
    }


def drift(pipeline: Pipeline) -> shown.Drifted:
    drifted = pipeline.drift()
    notes = [drifted.result.note] if drifted.result.note else []
    rates = None
    if pipeline.study.cohort.design.kind in ("landmark", "table"):
        try:
            rates = pipeline.dated().cohort().result.outcome_rates
        except InputError as error:
            notes.append(f"The outcome rate was not tested. {error}")
    changes = drifted.result.changes
    model = score_effects.model_of(pipeline)
    effects = score_effects.of_changes(pipeline, changes, model) if model else {}
    notes += [score_effects.NO_MODEL] if changes and not model else []
    page = pages.drift_report(pipeline, drifted, rates, effects)
    found = results.of_drift(results.of_ingest(pipeline, *notes), drifted, rates, effects, str(page))
    found["model"] = str(model) if model else None
    return found


def export(pipeline: Pipeline, out: str | Path) -> shown.Exported:
    folder = locate(out)
    marker = folder / "metadata" / ".stablerisk"
    if folder.is_file() or (folder.exists() and any(folder.iterdir()) and not marker.exists()):
        raise InputError(f"{out} holds other files. An export needs a folder of its own.")
    pipeline.expect_ray()
    pipeline = fitting.tuned(pipeline.dated())
    trained = fitting.train(pipeline)
    request = ExportRequest(
        data=pipeline.data,
        cohort=pipeline.relative(pipeline.cohort().folder / "cohort"),
        predictions=pipeline.relative(trained.folder / "predictions"),
        threshold=trained.result.threshold,
        splits=tuple(trained.result.metrics),
        dataset_name=pipeline.study.name,
    )
    write_bytes(marker, b"")
    exported = pipeline.run_job(request, folder)
    return {**results.of_ingest(pipeline), "meds": str(folder), "ids_hashed": exported.ids_hashed}
