"""`compare`: a grid of studies, each fitted once for each seed and fold, and the statistics between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from upath import UPath

from stablerisk.pipeline import grid_statistics
from stablerisk.pipeline.stages import Pipeline
from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.jobs import Summary
from stablerisk.shared.storage.files import read_json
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


def _cells(pipeline: Pipeline, variants: list[Variant], seeds: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    for names, changes in variants:
        asked = with_overrides(pipeline.study, changes)
        varied = pipeline.about(asked).dated()
        if asked.train.method not in (varied.study.train.method, "auto"):
            raise InputError(f"`shift: auto` found no change for {asked.train.method} to adapt to. Give shift.date.")
        cohort = varied.cohort()
        inputs, folds = varied.training_inputs(cohort), varied.study.cohort.folds
        for seed, fold in product(seeds, range(folds) if folds else [None]):
            seeded = varied.about(with_overrides(varied.study, {"train.seed": seed, "spark": {}, "compare": None}))
            yield {
                "names": names | {"seed": seed} | ({} if fold is None else {"fold": fold}),
                "study": seeded.study.dump(),
                "inputs": inputs | {"cache": str(pipeline.workspace.root / "adaptation")},
                "fold": fold,
                "result": str(
                    pipeline.workspace.folder(
                        "cells", f"{seeded.fitting_key(inputs, fold, seeded.study.evaluate.by)}.json"
                    )
                ),
                "cohort": cohort.summary,
            }


def fit_grid(pipeline: Pipeline, variants: list[Variant], seeds: tuple[int, ...]) -> pd.DataFrame:
    """A row for each fit, with its names, its metrics on the last test split, and its whole `result` and `cohort`."""
    root = pipeline.workspace.root
    cells = list(_cells(pipeline, variants, seeds))

    def result(cell: dict[str, Any]) -> Any:
        return read_json(UPath(cell["result"]))

    if waiting := list({cell["result"]: cell for cell in cells if result(cell) is None}.values()):
        pipeline.run_job("ray", "compare", root / "cells", {"cells": waiting})
    rows = []
    for cell in cells:
        found, split = result(cell), "test_post" if cell["study"]["shift"] else "test_pre"
        if split not in found["metrics"]:
            raise InputError(f"For {cell['names']}, the matured labels of {split} are none, or all of one class.")
        metrics = {name: found["metrics"][split][name] for name in METRICS}
        rows.append(cell["names"] | metrics | {"result": found, "cohort": cell["cohort"]})
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class Comparison:
    metric: str
    tables: dict[str, pd.DataFrame]

    def as_json(self) -> Summary:
        return {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in self.tables.items()
        }


def by_group(fits: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Each fit's metrics in each subgroup of its test split: with `train.only` varied, the train-test matrix."""
    rows = [
        {axis: fit[axis] for axis in axes}
        | {"tested on": f"{name}={group['group']}"}
        | {key: group[key] for key in METRICS}
        for _, fit in fits.iterrows()
        for name, groups in fit.result["groups"].items()
        for group in groups
        if min(group["positives"], group["rows"] - group["positives"]) > 10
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
    fits, axes = fit_grid(pipeline, variants, settings.seeds or (study.training_seed,)), list(variants[0][0])
    summarise = partial(grid_statistics.summary, metrics=METRICS)
    contrasted = [axis for axis in axes if axis not in ("outcome", "window")]
    tables = {
        "summary": summarise(fits, axes),
        "differences": grid_statistics.differences(fits, axes, contrasted, settings.metric),
        "friedman": grid_statistics.friedman(fits, axes, contrasted, settings.metric),
        "groups": summarise(by_group(fits, axes), [*axes, "tested on"]),
        "fits": fits.drop(columns=["result", "cohort"]),
    }
    return Comparison(settings.metric, tables)
