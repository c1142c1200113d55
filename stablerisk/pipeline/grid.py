"""`compare`: a grid of studies, each fitted once for each seed and fold, and the statistics between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from pydantic import ValidationError
from upath import UPath

from stablerisk.pipeline import fitting, grid_statistics
from stablerisk.pipeline.stages import Pipeline
from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.evaluation import Metrics
from stablerisk.shared.stages.training import Cell, CellResult, CompareRequest
from stablerisk.shared.storage.files import read_bytes
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Compare, Study

METRICS = ("auroc", "auprc", "accuracy", "precision", "recall", "brier", "log_loss")
# What a cell is called, and how it differs from the study.
Variant = tuple[dict[str, Any], dict[str, Any]]


def _variants(study: Study) -> list[Variant]:
    settings = study.compare or Compare()
    window = "cohort.design." + ("window_days" if study.cohort.design.kind == "case_control" else "horizon_days")
    outcomes = [(rule.name or f"set {n + 1}", rule.model_dump(mode="json")) for n, rule in enumerate(settings.outcomes)]
    axes: list[list[Variant]] = [
        [({"outcome": name}, {"cohort.outcome": rule}) for name, rule in outcomes],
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
        for seed, fold in product(seeds, range(folds) if folds else [None]):
            cell = Cell(fit=fit.with_settings({"train.seed": seed}), fold=fold, by=varied.study.evaluate.by)
            yield _Planned(names | {"seed": seed} | ({} if fold is None else {"fold": fold}), cell, cohort.result)


def _stored(folder: UPath, cell: Cell) -> CellResult | None:
    content = read_bytes(folder / cell.file_name)
    try:
        return CellResult.model_validate_json(content or b"")
    except ValidationError:
        return None


def _figures(metrics: Metrics) -> dict[str, float]:
    return {name: getattr(metrics, name).value for name in METRICS}


def fit_grid(pipeline: Pipeline, variants: list[Variant], seeds: tuple[int, ...]) -> pd.DataFrame:
    """A row for each fit, with its names, its metrics on the last test split, and its whole `result` and `cohort`.

    Metrics that rest on too few people are NaN.
    """
    folder = pipeline.workspace.root / "cells"
    planned = list(_plan(pipeline, variants, seeds))
    if waiting := {each.cell.file_name: each.cell for each in planned if not _stored(folder, each.cell)}:
        pipeline.run_job(CompareRequest(cells=tuple(waiting.values())), folder)
    rows = []
    for each in planned:
        result = _stored(folder, each.cell)
        assert result is not None
        split = result.tested_split
        if split not in result.metrics:
            raise InputError(f"For {each.names}, the matured labels of {split} are none, or all of one class.")
        figures = dict.fromkeys(METRICS, float("nan")) if result.too_few_people else _figures(result.metrics[split])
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


def by_group(fits: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Each fit's metrics in each subgroup of its test split: with `train.only` varied, the train-test matrix."""
    rows = [
        {axis: fit[axis] for axis in axes} | {"tested on": f"{name}={group.group}"} | _figures(group.metrics)
        for _, fit in fits.iterrows()
        for name, groups in fit.result.groups.items()
        for group in groups
    ]
    return pd.DataFrame(rows, columns=[*axes, "tested on", *METRICS])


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
    tables = {
        "summary": summarise(fits, axes),
        "differences": grid_statistics.differences(fits, axes, contrasted, settings.metric),
        "friedman": grid_statistics.friedman(fits, axes, contrasted, settings.metric),
        "groups": summarise(by_group(fits, axes), [*axes, "tested on"]),
        "fits": fits.drop(columns=["result", "cohort"]),
    }
    hidden = int(fits[settings.metric].isna().sum())
    warning = f"{hidden} of {len(fits)} fits show no metrics: fewer than 11 tested people are in one of their classes."
    return Comparison(settings.metric, tables, (warning,) if hidden else ())
