"""The requests of the Ray stages, made from a study and what the Spark stages have built for it."""

from dataclasses import replace
from datetime import date

from upath import UPath

from stablerisk.pipeline import cohort_checks, scores
from stablerisk.pipeline.search_space import search_space
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.shared.errors import InputError
from stablerisk.shared.plugins import code_digest
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.contest import ContestRequest
from stablerisk.shared.stages.drift import CrosswalkResult
from stablerisk.shared.stages.experiments import TuneRequest, TuneResult
from stablerisk.shared.stages.explanation import ExplainRequest, ExplainResult
from stablerisk.shared.stages.scoring import ScoreRequest, ScoreResult
from stablerisk.shared.stages.training import Fit, Population, PretrainingCohort, TrainRequest, TrainResult
from stablerisk.shared.storage.files import read_bytes
from stablerisk.shared.storage.workspace import digest
from stablerisk.shared.study.file import load_study, with_overrides
from stablerisk.shared.study.model import Study, Tune
from stablerisk.shared.study.settings import Train

# More rows than this add time, and no precision that the training rows could use.
_MOST_POPULATION_ROWS = 200_000


def _crosswalk(pipeline: Pipeline, change: date, until: date) -> CrosswalkResult:
    """The user's own table if the study names one, else the one learned from events up to `until`."""
    study = pipeline.study
    if study.train.crosswalk:
        # It needs pandas, which `cohort` otherwise does without.
        from stablerisk.shared.codes.crosswalk import Crosswalk

        table = Crosswalk.from_csv(UPath(study.train.crosswalk), change, study.features.code_length)
        return CrosswalkResult(date=change, moves=table.moves)
    return pipeline.crosswalk(change, until)


def _population(pipeline: Pipeline) -> Population | None:
    """In the other designs, the cohort's own rows are everyone who is eligible."""
    study = pipeline.study
    shift = study.dated_shift
    is_wanted = study.train.needs.target and study.train.weights.target == "population"
    if not shift or not is_wanted or study.cohort.design.kind != "case_control":
        return None
    everyone = pipeline.cohort("population", shift.until)
    tables = pipeline.cohort_tables(everyone).model_copy(update={"own_numbers": None})
    return Population(cohort=tables, one_in=everyone.result.attrition[-1].rows // _MOST_POPULATION_ROWS + 1)


def has_shared_dates(study: Study) -> bool:
    design = study.cohort.design
    return design.kind == "landmark" and design.index is None


def _pretraining(pipeline: Pipeline, path: str, until: date | None) -> PretrainingCohort:
    ours = {"seed": pipeline.study.seed, "features": pipeline.features, "spark": pipeline.study.spark}
    earlier = pipeline.about(load_study(path).model_copy(update={**ours, "shift": None}))
    cohort = earlier.cohort("study", until)
    cohort_checks.require_rows(cohort.result)
    return PretrainingCohort(
        cohort=earlier.cohort_tables(cohort),
        horizon_days=earlier.study.cohort.horizon_days,
        shared_dates=has_shared_dates(earlier.study),
    )


def _settings(study: Study) -> Train:
    """Without paths and what is only reported, so that a change to those fits nothing again."""
    pretrain = study.train.pretrain and replace(study.train.pretrain, study="")
    return replace(study.train, seed=study.training_seed, crosswalk=None, pretrain=pretrain, baselines=False)


def _is_balanced(study: Study) -> bool:
    design = study.cohort.design
    matched = getattr(design, "match", None) == "propensity" and not study.train.survival
    return matched or getattr(design, "controls", None) == 1


def from_spark(
    pipeline: Pipeline, cohort: Output[CohortResult], change: date | None = None, until: date | None = None
) -> Fit:
    """Runs every Spark stage that a fit needs, with nothing learned after `until`."""
    study = pipeline.study
    if shift := study.dated_shift:
        change = shift.date
        until = shift.until
    crosswalk = _crosswalk(pipeline, change, until) if change and until and study.train.needs.crosswalk else None
    return Fit(
        cohort=pipeline.cohort_tables(cohort),
        features=pipeline.features,
        kinds_are_stated=study.features.kinds is not None,
        train=_settings(study),
        design=study.cohort.design.kind,
        horizon_days=study.cohort.horizon_days,
        lookback_days=study.lookback_days,
        has_shift=shift is not None,
        shared_dates=has_shared_dates(study),
        balanced=_is_balanced(study),
        crosswalk=crosswalk,
        population=_population(pipeline),
        pretraining=_pretraining(pipeline, study.train.pretrain.study, until) if study.train.pretrain else None,
        plugin_code=code_digest(study.train.plugins),
    )


def training_inputs(
    pipeline: Pipeline, cohort: Output[CohortResult], change: date | None = None, until: date | None = None
) -> Fit:
    """As `from_spark`, for a cohort that can be learned from."""
    study = pipeline.study
    if study.train.needs.shift and not study.dated_shift and not until:
        raise InputError(f"train.method {study.train.method} adapts to a shift, and the study has none. Add `shift`.")
    cohort_checks.require_trainable(cohort.result, study)
    return from_spark(pipeline, cohort, change, until)


def _search(pipeline: Pipeline, fit: Fit, judged_from: date | None = None) -> Output[TuneResult]:
    study = pipeline.study
    trials = (study.tune or Tune()).trials
    request = TuneRequest(fit=fit, space=search_space(study), trials=trials, seed=study.seed, judged_from=judged_from)
    return pipeline.stage(request)


def tune(pipeline: Pipeline) -> Output[TuneResult]:
    return _search(pipeline, training_inputs(pipeline, pipeline.cohort()))


def _with_best(pipeline: Pipeline, search: Output[TuneResult]) -> Pipeline:
    best = with_overrides(pipeline.study, search.result.best)
    return pipeline.about(best.model_copy(update={"tune": None}))


def tuned(pipeline: Pipeline) -> Pipeline:
    """With the best settings of the study's own search, if it has one."""
    return _with_best(pipeline, tune(pipeline)) if pipeline.study.tune else pipeline


def train(pipeline: Pipeline) -> Output[TrainResult]:
    study = pipeline.study
    request = TrainRequest(
        fit=training_inputs(pipeline, pipeline.cohort()),
        evaluate=scores.evaluation(pipeline),
        scores=scores.table_of(pipeline, pipeline.cohort()),
        seed=study.seed,
        baselines=study.train.baselines,
        simulated=pipeline.ingest.result.simulated,
        workers=study.ray.workers,
    )
    return pipeline.stage(request)


def edits(model: UPath) -> str | None:
    """A coder may have edited the model's crosswalk."""
    content = read_bytes(model / "crosswalk.csv")
    return digest(content.hex()) if content else None


def explain(pipeline: Pipeline, subject: str | None = None, example_case: bool = False) -> Output[ExplainResult]:
    model = train(pipeline).folder / "model"
    request = ExplainRequest(
        cohort=pipeline.cohort_tables(pipeline.cohort()),
        subjects=pipeline.cohort().result.attrition[-1].subjects,
        model=pipeline.relative(model),
        model_edits=edits(model),
        contribution=pipeline.study.evaluate.contribution,
        subject=subject,
        example_case=example_case,
    )
    return pipeline.stage(request)


def contest_request(
    pipeline: Pipeline,
    cohort: Output[CohortResult],
    as_of: date,
    change: date | None,
    until: date,
    in_service: UPath | None,
) -> ContestRequest:
    """For a retraining cohort. A study with `tune` searches first, and the request's `fit` has the best settings."""
    study = pipeline.study
    judged_from = cohort.result.judged_from
    assert judged_from is not None
    fit = training_inputs(pipeline, cohort, change, until)
    if study.tune:
        fit = fit.with_settings(_search(pipeline, fit, judged_from).result.best)
    return ContestRequest(
        fit=fit,
        as_of=as_of,
        judged_from=judged_from,
        in_service=pipeline.relative(in_service) if in_service else None,
        in_service_edits=edits(in_service) if in_service else None,
        metric=study.retrain.metric,
        seed=study.seed,
        simulated=pipeline.ingest.result.simulated,
        line=study.name,
        evaluate=scores.evaluation(pipeline),
        scores=scores.table_of(pipeline, cohort),
    )


def score(pipeline: Pipeline, cohort: Output[CohortResult], model: UPath) -> Output[ScoreResult]:
    request = ScoreRequest(
        cohort=pipeline.cohort_tables(cohort),
        rows=cohort.result.attrition[-1].rows,
        model=pipeline.relative(model),
        model_edits=edits(model),
    )
    return pipeline.stage(request)
