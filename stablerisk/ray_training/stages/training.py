"""The train stage, as each worker runs it."""

from functools import cache

import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data import prediction_table
from stablerisk.ray_training.evaluation import breakdowns, comparisons, description, performance, population
from stablerisk.ray_training.evaluation.breakdowns import BASELINE
from stablerisk.ray_training.evaluation.performance import TEST_SPLITS, Judge
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import Fitted, Task, fitting_rows, known_labels
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import save_model
from stablerisk.ray_training.stages.experiment import Experiment, fit_model, predictions
from stablerisk.ray_training.stages.input_checks import require_attributes
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.evaluation import TestDetails
from stablerisk.shared.stages.training import Gains, TrainRequest, TrainResult

_UNADAPTED = ", no adaptation"


def _baselines(task: Task, fitted: Fitted) -> dict[str, Model]:
    """The same backbone without any adaptation, and the plain models that it has to beat."""
    plain = task.fit("none", task.train, task.valid).model
    unadapted = {} if plain is fitted.model else {task.settings.backbone + _UNADAPTED: plain}
    return unadapted | task.baselines()


def _gains(table: pd.DataFrame, tests: dict[str, TestDetails], backbone: str, judge: Judge) -> dict[str, Gains]:
    unadapted = backbone + _UNADAPTED
    found = {}
    for split, test in tests.items():
        leads = {name: baseline.lead for name, baseline in test.baselines.items()}
        if unadapted in leads and "boosting" in leads:
            rows = performance.judgeable(table[table.split == split])
            leads["boosting"] = judge.lead(rows, BASELINE + unadapted, BASELINE + "boosting")
        found[split] = Gains(backbone=leads.get("boosting"), adaptation=leads.get(unadapted))
    return found


def _tests(table: pd.DataFrame, request: TrainRequest, judge: Judge) -> dict[str, TestDetails]:
    group = judge.group
    columns = [column for column in table if column.startswith(BASELINE)]
    thresholds = {column: performance.threshold_of(table, request.fit.balanced, group, column) for column in columns}
    table = comparisons.with_fitted_scores(
        table, known_labels(table).where(table.split == "train"), table.fit_weight, request.scores, group
    )
    splits = {split: performance.judgeable(table[table.split == split]) for split in TEST_SPLITS}
    return {
        split: breakdowns.details(rows, request.evaluate, judge, thresholds)
        for split, rows in splits.items()
        if performance.has_both_classes(rows, group)
    }


def run(job: Job[TrainRequest], context: Context) -> TrainResult:
    request = job.request
    fit = request.fit
    group = context.group
    job.progress("loading histories")
    experiment = Experiment.load(fit, job.workspace, context)
    rows = experiment.rows
    require_attributes(rows, "evaluate.by", request.evaluate.by, group)
    task = experiment.task(job.progress)
    fitted = fit_model(task)
    baselines = _baselines(task, fitted) if request.baselines else {}

    job.progress("scoring")
    own = predictions(fitted.model, rows)
    written = group.gather(prediction_table.write_part(job.out, own, job.out.name))
    is_judged = own.split.isin(["valid", *TEST_SPLITS])
    encoded = cache(lambda vocabulary: vocabulary.encode(rows.where(is_judged)))
    for name, baseline in baselines.items():
        own.loc[is_judged, BASELINE + name] = expit(baseline.logits_of(encoded(baseline.vocabulary)))
    encoded.cache_clear()
    procedure = experiment.procedure(fitted)
    statistics = description.split_statistics(rows, fitted.model, group)
    code_shift = description.code_shift(task.shift, fitted.train, rows) if fit.has_shift else None
    fitted_on = population.describe(fitting_rows(rows, fit.train.only), fitted.model, group)
    if group.rank == 0:
        model = experiment.published(fitted.model, job.out.name, request.seed, request.simulated)
        save_model(model, job.out / "model")
        population.save(fitted_on, job.out / "model")
        prediction_table.commit(job.out, written)

    job.progress("evaluating")
    table = comparisons.with_scores(own, job.workspace, request.scores)
    threshold = performance.threshold_of(table, fit.balanced, group)
    judge = Judge(threshold, request.evaluate.bootstrap, request.seed, fit.shared_dates, group)
    tests = _tests(table, request, judge)
    tested = performance.judgeable(table[table.split.isin(TEST_SPLITS)])
    return TrainResult(
        procedure=procedure,
        metrics=judge.split_metrics(table, fit.horizon_days),
        threshold=threshold,
        tests=tests,
        gains=_gains(table, tests, fit.train.backbone, judge) if baselines else {},
        by_month=breakdowns.by_month(tested, judge),
        statistics=statistics,
        outcome_drift=judge.outcome_drift(tested) if len(tests) == len(TEST_SPLITS) else None,
        code_shift=code_shift,
        workers=group.size,
        device=context.device.type,
    )
