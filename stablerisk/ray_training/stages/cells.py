"""One cell of a grid: a fit on one worker, measured without intervals."""

from upath import UPath

from stablerisk.ray_training.evaluation import breakdowns, description, performance
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.ray_training.stages.experiment import Experiment, fit_model, predictions
from stablerisk.ray_training.stages.input_checks import require_attributes
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.training import Cell, CellResult
from stablerisk.shared.storage.files import write_json


def fit_cell(cell: Cell, workspace: UPath, out: UPath, context: Context) -> None:
    experiment = Experiment.load(cell.fit, workspace, context, cell.fold)
    rows = experiment.rows
    require_attributes(rows, "evaluate.by", cell.by, context.group)
    task = experiment.task()
    fitted = fit_model(task)
    table = predictions(fitted.model, rows.where(rows["split"] != "train"))
    threshold = performance.threshold_of(table, cell.fit.balanced, context.group)
    judge = performance.Judge(threshold, within_dates=cell.fit.shared_dates)
    split = "test_post" if cell.fit.has_shift or (table.split == "test_post").any() else "test_pre"
    tested = performance.judgeable(table[table.split == split])
    result = CellResult(
        metrics=judge.split_metrics(table, cell.fit.horizon_days),
        tested_split=split,
        too_few_people=is_small(*performance.people_by_class(tested)),
        groups={name: breakdowns.by_group(tested, attribute(tested, name), judge) for name in cell.by},
        statistics=description.split_statistics(rows, fitted.model, context.group),
        procedure=experiment.procedure(fitted),
        code_shift=description.code_shift(task.shift, fitted.train, rows) if fitted.weighting else None,
    )
    write_json(out / cell.file_name, result.model_dump(mode="json"))
