"""The validate stage, as each worker runs it: a frozen model on rows that it never saw."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit

from stablerisk.ray_training.data import prediction_table
from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import breakdowns, comparisons, metrics, people_sketch, performance, population
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.ray_training.fitting import censoring
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.ray_training.stages.experiment import predictions
from stablerisk.ray_training.stages.input_checks import require_attributes
from stablerisk.shared.codes.number_names import subject_of
from stablerisk.shared.days import day_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.hashing import uniform_hash
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.validation import (
    LocalRecalibration,
    Population,
    RecalibrateRequest,
    ValidateRequest,
    ValidateResult,
)
from stablerisk.shared.study.code_lists import some
from stablerisk.shared.study.model import FITTING_BELOW

# With fewer people of a class, a new slope is mostly noise, and only the intercept is learned.
_PEOPLE_FOR_A_SLOPE = 100


def _may_have_been_fitted_on(rows: Rows, model: Model, fitted_on: Population) -> np.ndarray:
    """Of the model's own source: its fitting subjects, for as long as a horizon overlaps one that it learned from."""
    is_early = rows["day"] < day_number(fitted_on.last_date + timedelta(model.horizon_days))
    # A matched set is split as one, so there a subject's own hash does not tell its side.
    if model.about["design"] not in ("landmark", "table"):
        return np.asarray(is_early)
    hashes = uniform_hash(int(model.about["seed"]), "split", pl.Series(rows["subject_id"].tolist(), dtype=pl.String))
    return np.asarray(is_early & (hashes < FITTING_BELOW))


def _require_people(table: pd.DataFrame, group: Group, who: str, purpose: str) -> int:
    """How many people the smaller class has."""
    people = int(group.sum(performance.people_by_class(performance.judgeable(table))).min())
    if people < FEWEST_PEOPLE:
        raise InputError(
            f"Fewer than {FEWEST_PEOPLE} {who} had the outcome, or were free of it, so {purpose}. "
            "Use more dates, or more data."
        )
    return people


def _missing_inputs(rows: Rows, model: Model, group: Group) -> list[str]:
    vocabulary = model.vocabulary
    missing = [str(name) for name in vocabulary.features.demographics if not group.sum(rows.table[name].notna().sum())]
    missing += [
        f"{kind} events" for kind in vocabulary.features.kinds or () if kind not in set(rows.histories.codes.kind)
    ]
    held = {subject_of(name) for names in group.gather(rows.histories.numbers.names) for name in names}
    missing += sorted({subject_of(name) for name in vocabulary.numbers} - held)
    if not missing:
        return []
    return [f"The model reads inputs that no one here has, and takes them as not recorded: {some(missing, 5)}."]


def _new_line(table: pd.DataFrame, logits: np.ndarray, group: Group) -> tuple[float, float, bool]:
    """The intercept and slope that the fitting subjects ask for, and whether the slope was learned."""
    is_fitting = (table.split_hash < FITTING_BELOW).to_numpy()
    _require_people(table[~is_fitting], group, "testing subjects", "a recalibration cannot be judged")
    people = _require_people(table[is_fitting], group, "fitting subjects", "a recalibration cannot be learned")
    used = is_fitting & (table.weight > 0).to_numpy()
    rows = (logits[used], table.label.to_numpy(float)[used], table.weight.to_numpy(float)[used])
    intercept, slope = metrics.calibration_line(*rows, people >= _PEOPLE_FOR_A_SLOPE, group.sum)
    if slope <= 0:
        raise InputError("Here the model's higher risks go with fewer outcomes, which no recalibration can mend.")
    return intercept, slope, people >= _PEOPLE_FOR_A_SLOPE


def _judge_line(table: pd.DataFrame, line: tuple[float, float, bool], judge: Judge) -> LocalRecalibration:
    tested = table[table.split_hash >= FITTING_BELOW]
    intercept, slope, learned_slope = line
    return LocalRecalibration(
        intercept=intercept,
        slope=slope,
        learned_slope=learned_slope,
        before=judge.measure(tested),
        after=judge.measure(tested, "recalibrated"),
        lead=judge.lead(tested, "recalibrated", "probability"),
    )


def _save_recalibrated(model: Model, here: Population, job: Job[ValidateRequest]) -> None:
    request = job.request
    about: dict[str, str | int | bool] = {
        "version": job.out.name,
        "recalibrates": model.about.get("version", ""),
        "design": request.design,
        "seed": request.seed,
        "simulated": request.simulated or bool(model.about.get("simulated")),
    }
    save_model(replace(model, about=about), job.out / "model")
    population.save(here, job.out / "model")


def _unseen_rows(
    job: Job[ValidateRequest], model: Model, fitted_on: Population | None, group: Group
) -> tuple[Rows, int]:
    """The matured rows, and how many labelled ones had to be left out."""
    request = job.request
    rows = load_rows(job.workspace, request.cohort, group.rank, group.size, split_only=False)
    rows = censoring.weighted_for_leaving(rows, model.vocabulary.features, request.shared_dates, group)
    rows = rows.where(rows.table.weight.notna())
    if fitted_on is None:
        return rows, 0
    seen = _may_have_been_fitted_on(rows, model, fitted_on)
    if not (request.same_place or people_sketch.is_of(rows.where(seen), fitted_on, group)):
        return rows, 0
    return rows.where(~seen), int(group.sum((seen & (rows["weight"] > 0)).sum()))


def run(job: Job[ValidateRequest], context: Context) -> ValidateResult:
    request = job.request
    group = context.group
    job.progress("loading histories")
    model = load_model(job.workspace / request.model, job.trusted).to(context.device)
    fitted_on = population.load(job.workspace / request.model)
    rows, left_out = _unseen_rows(job, model, fitted_on, group)
    who = "people in the rows that the model was not fitted on" if left_out else "people with a matured label"
    _require_people(rows.table, group, who, "no figure can be given")
    require_attributes(rows, "evaluate.by", request.evaluate.by, group)
    warnings = _missing_inputs(rows, model, group)

    job.progress("scoring")
    own = predictions(model, rows).assign(split="test_post")
    written = group.gather(prediction_table.write_part(job.out, own, str(model.about.get("version", ""))))
    labelled = rows.where(rows["weight"] > 0)
    here = population.describe(labelled.assign(fit_weight=labelled["weight"]), model, group)
    line = None
    if isinstance(request, RecalibrateRequest):
        logits = model.logits(rows)
        line = _new_line(own, logits, group)
        own["recalibrated"] = expit(line[0] + line[1] * logits)
    if group.rank == 0:
        prediction_table.commit(job.out, written)
        if line:
            _save_recalibrated(model.recalibrated(*line[:2]), here, job)

    job.progress("evaluating")
    table = comparisons.with_scores(own, job.workspace, request.scores)
    judge = Judge(0.5, request.evaluate.bootstrap, request.seed, request.shared_dates, group)
    tested = performance.judgeable(table)
    tested = comparisons.with_fitted_scores(tested, tested.label, tested.weight, request.scores, group)
    return ValidateResult(
        metrics=judge.split_metrics(table, model.horizon_days)["test_post"],
        details=breakdowns.details(tested, request.evaluate, judge, {}),
        by_month=breakdowns.by_month(tested, judge),
        population=here,
        rows_left_out=left_out,
        differences=population.differences(fitted_on, here) if fitted_on else None,
        recalibration=_judge_line(tested, line, judge) if line else None,
        warnings=warnings,
    )
