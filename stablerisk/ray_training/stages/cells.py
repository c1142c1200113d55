"""One cell of a grid: a fit on one worker, with the bootstrap resamples from which the grid's intervals are made."""

from dataclasses import replace
from functools import lru_cache

import pandas as pd
from upath import UPath

from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import description, performance
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.ray_training.stages.experiment import Experiment, fit_model, predictions
from stablerisk.ray_training.stages.input_checks import require_attributes
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.experiments import Cell, CellResult, Resamples
from stablerisk.shared.storage.files import write_json

# Reading a small cohort out of a large source takes as long as fitting it. A cell may also have one to pretrain on.
_read = lru_cache(maxsize=2)(load_rows)


def _resamples(tested: pd.DataFrame, judge: performance.Judge) -> Resamples:
    if not performance.has_both_classes(tested, judge.group):
        return {}
    figures = judge.resampled(tested, judge.scored(tested, "probability").metrics)
    return {name: values.tolist() for name, values in figures.items()}


def _by_group(tested: pd.DataFrame, names: tuple[str, ...], judge: performance.Judge) -> dict[str, Resamples]:
    found = {}
    for name in names:
        groups = attribute(tested, name)
        for group in performance.populous_groups(tested, groups, judge.group):
            found[f"{name}={group}"] = _resamples(tested[groups == group], judge)
    return found


def fit_cell(cell: Cell, workspace: UPath, out: UPath, context: Context) -> None:
    experiment = Experiment.load(cell.fit, workspace, context, cell.fold, read=_read)
    rows = experiment.rows
    require_attributes(rows, "evaluate.by", cell.by, context.group)
    task = experiment.task()
    fitted = fit_model(task)
    table = predictions(fitted.model, rows.where(rows["split"] != "train"))
    threshold = performance.threshold_of(table, cell.fit.balanced, context.group)
    judge = performance.Judge(threshold, cell.bootstrap, within_dates=cell.fit.shared_dates)
    split = "test_post" if cell.fit.has_shift or (table.split == "test_post").any() else "test_pre"
    tested = performance.judgeable(table[table.split == split])
    result = CellResult(
        metrics=replace(judge, replicates=0).split_metrics(table, cell.fit.horizon_days),
        tested_split=split,
        too_few_people=is_small(*performance.people_by_class(tested)),
        resamples=_resamples(tested, judge),
        groups=_by_group(tested, cell.by, judge),
        statistics=description.split_statistics(rows, fitted.model, context.group),
        procedure=experiment.procedure(fitted),
        code_shift=description.code_shift(task.shift, fitted.train, rows) if fitted.weighting else None,
    )
    write_json(out / cell.file_name, result.model_dump(mode="json"))
