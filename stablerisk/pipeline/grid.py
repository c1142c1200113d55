"""`compare`: a grid of studies, each fitted once for each seed and fold, and the statistics between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError
from upath import UPath

from stablerisk.pipeline import fitting, grid_statistics, resampling
from stablerisk.pipeline.stages import Pipeline
from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.experiments import Cell, CellResult, CompareRequest, Resamples
from stablerisk.shared.storage.files import read_bytes
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Compare, Study
from stablerisk.shared.study.rules import AnyRule

METRICS = ("auroc", "auprc", "accuracy", "precision", "recall", "brier", "log_loss")
# What a cell is called, and how it differs from the study.
Variant = tuple[dict[str, Any], dict[str, Any]]


def outcome_axis(rules: tuple[AnyRule, ...]) -> list[Variant]:
    return [
        ({"outcome": rule.name or f"set {number}"}, {"cohort.outcome": rule.model_dump(mode="json")})
        for number, rule in enumerate(rules, start=1)
    ]


def _variants(study: Study) -> list[Variant]:
    settings = study.compare or Compare()
    window = "cohort.design." + ("window_days" if study.cohort.design.kind == "case_control" else "horizon_days")
    axes: list[list[Variant]] = [
        outcome_axis(settings.outcomes),
        [({"window": days}, {window: days}) for days in settings.windows],
        [({"backbone": each}, {"train.backbone": each}) for each in settings.backbones or [study.train.backbone]],
        [({"method": each}, {"train.method": each}) for each in settings.methods or [study.train.method]],
        *([({key: str(value)}, {key: value}) for value in values] for key, values in settings.vary.items()),
    ]
    return crossed(*(axis for axis in axes if axis))


def crossed(*axes: list[Variant]) -> list[Variant]:
    return [
        (
            {key: value for names, _ in picks for key, value in names.items()},
            {key: value for _, changes in picks for key, value in changes.items()},
        )
        for picks in product(*axes)
    ]


@dataclass(frozen=True)
class _Planned:
    names: dict[str, Any]
    cell: Cell
    cohort: CohortResult


def _plan(pipeline: Pipeline, variants: list[Variant], seeds: tuple[int, ...]) -> Iterator[_Planned]:
    for names, changes in variants:
        asked = with_overrides(pipeline.study, changes)
        varied = pipeline.about(asked).dated()
        if asked.train.needs.shift and asked.shift and not varied.study.shift:
            raise InputError(f"`shift: auto` found no change for {asked.train.method} to adapt to. Give shift.date.")
        cohort = varied.cohort()
        fit = fitting.training_inputs(varied, cohort)
        folds = varied.study.cohort.folds
        evaluate = varied.study.evaluate
        for seed, fold in product(seeds, range(folds) if folds else [None]):
            seeded = fit.with_settings({"train.seed": seed})
            cell = Cell(fit=seeded, fold=fold, by=evaluate.by, bootstrap=evaluate.bootstrap)
            yield _Planned(names | {"seed": seed} | ({} if fold is None else {"fold": fold}), cell, cohort.result)


def _stored(folder: UPath, cell: Cell) -> CellResult | None:
    content = read_bytes(folder / cell.file_name)
    try:
        return CellResult.model_validate_json(content or b"")
    except ValidationError:
        return None


def _figures(resamples: Resamples, hidden: bool = False) -> dict[str, object]:
    shown = {name: np.array(resamples[name]) * (np.nan if hidden else 1) for name in METRICS}
    return {name: values[0] for name, values in shown.items()} | {"resamples": shown}


def fit_grid(pipeline: Pipeline, variants: list[Variant], seeds: tuple[int, ...]) -> pd.DataFrame:
    """A row for each fit, with its names, its metrics on the last test split and their `resamples`, and its whole
    `result` and `cohort`. Metrics that rest on too few people are NaN.
    """
    folder = pipeline.workspace.root / "cells"
    planned = list(_plan(pipeline, variants, seeds))
    if waiting := {each.cell.file_name: each.cell for each in planned if not _stored(folder, each.cell)}:
        # A worker keeps the cohort that it read last.
        by_cohort = sorted(waiting.values(), key=lambda cell: cell.fit.cohort.folder)
        pipeline.run_job(CompareRequest(cells=tuple(by_cohort)), folder)
    rows = []
    for each in planned:
        result = _stored(folder, each.cell)
        assert result is not None
        if not result.resamples:
            raise InputError(f"For {each.names}, the matured test labels are none, or all of one class.")
        figures = _figures(result.resamples, hidden=result.too_few_people)
        rows.append(each.names | figures | {"result": result, "cohort": each.cohort})
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class Comparison:
    metric: str
    tables: dict[str, pd.DataFrame]
    warnings: tuple[str, ...] = ()

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in self.tables.items()
        }


def tested_on(fits: pd.DataFrame, group: str) -> pd.DataFrame:
    """With the metrics of one subgroup of the test split, such as `sex=F`. They are NaN where it is too small."""
    figures = [
        _figures(result.groups.get(group, result.resamples), hidden=group not in result.groups)
        for result in fits.result
    ]
    return fits.assign(**pd.DataFrame(figures, fits.index))


def by_group(fits: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Each fit's metrics in each subgroup of its test split: with `train.only` varied, the train-test matrix."""
    rows = [
        {axis: fit[axis] for axis in (*axes, "seed")} | {"tested on": group} | _figures(resamples)
        for _, fit in fits.iterrows()
        for group, resamples in fit.result.groups.items()
    ]
    return pd.DataFrame(rows, columns=[*axes, "seed", "tested on", *METRICS, "resamples"])


def compare(pipeline: Pipeline) -> Comparison:
    study = pipeline.study
    if study.compare is None and not study.cohort.folds:
        raise InputError("The study has nothing to compare. Add `compare`, e.g. {methods: [none, reweight], seeds: 5}.")
    settings = study.compare or Compare()
    if settings.metric not in METRICS:
        raise InputError(f"compare.metric: {suggestion(settings.metric, METRICS)}")
    variants = _variants(study)
    fits = fit_grid(pipeline, variants, settings.seeds or (study.training_seed,))
    axes = list(variants[0][0])
    summarise = partial(grid_statistics.summary, metrics=METRICS)
    contrasted = [axis for axis in axes if axis not in ("outcome", "window")]
    differences = grid_statistics.differences(fits, axes, contrasted, settings.metric)
    tables = {
        "summary": resampling.with_intervals(summarise(fits, axes), fits, axes, settings.metric),
        "differences": resampling.with_paired_intervals(differences, fits, axes, settings.metric),
        "friedman": grid_statistics.friedman(fits, axes, contrasted, settings.metric),
        "groups": summarise(by_group(fits, axes), [*axes, "tested on"]),
        "fits": fits.drop(columns=["resamples", "result", "cohort"]),
    }
    hidden = int(fits[settings.metric].isna().sum())
    warning = f"{hidden} of {len(fits)} fits show no metrics: fewer than 11 tested people are in one of their classes."
    return Comparison(settings.metric, tables, (warning,) if hidden else ())
