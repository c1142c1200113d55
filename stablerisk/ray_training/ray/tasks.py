"""Stages that are many independent pieces of work, run as plain Ray tasks: the cells of a grid, shards to score."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import ray
from upath import UPath

from stablerisk.ray_training.data import prediction_table
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import description, performance
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.ray_training.models.model import load_model
from stablerisk.ray_training.ray import runtime
from stablerisk.ray_training.stages import experiment
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import write_json
from stablerisk.shared.study.model import Study

_ROWS_A_SHARD = 250_000


def _each(job: Job, label: str, function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> Iterator[Any]:
    resources = runtime.task_resources(job.study)
    remote = ray.remote(function).options(num_cpus=resources["CPU"], num_gpus=resources["GPU"])
    pending = [remote.remote(*each) for each in arguments]
    try:
        while pending:
            job.progress(label, len(arguments) - len(pending), len(arguments))
            done, pending = ray.wait(pending)
            yield ray.get(done[0])
    except ray.exceptions.RayTaskError as error:
        for each in pending:
            ray.cancel(each, force=True)
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


def fit_cell(study: Study, inputs: dict[str, Any], fold: int | None, context: Context) -> Summary:
    rows = experiment.in_fold(load_rows(inputs), fold)
    task = experiment.make_task(study, rows, inputs, context, fold=fold)
    fitted = experiment.fit_model(task)
    table = experiment.predictions(fitted.model, rows.where(rows["split"] != "train"))
    threshold = performance.threshold_of(table, experiment.is_balanced(study))
    tested = performance.judgeable(table[table.split == ("test_post" if study.shift else "test_pre")])
    result = {
        "metrics": performance.split_metrics(table, threshold, study.cohort.horizon_days, 0, study.seed),
        "groups": {
            name: performance.by_group(tested, attribute(tested, name), threshold, 0, 0) for name in study.evaluate.by
        },
        "statistics": description.split_statistics(rows, fitted.model, task.group),
        "vocabulary_size": len(fitted.model.vocabulary.tokens) - 1,
        "chosen": fitted.notes.get("auto", {}).get("chosen"),
    }
    return result | (
        {"code_shift": description.code_shift(task.shift, fitted, rows)} if "weighting" in fitted.notes else {}
    )


def _cell(cell: dict[str, Any]) -> None:
    study = Study.model_validate(cell["study"])
    result = fit_cell(study, cell["inputs"], cell["fold"], Context(device=runtime.task_device(study)))
    write_json(UPath(cell["result"]), result)


def compare(job: Job) -> Summary:
    """Each cell writes its own result, so a grid that was stopped goes on with the cells that have none."""
    return {"cells": len(list(_each(job, "fitting the grid", _cell, [(cell,) for cell in job.args["cells"]])))}


def _score_shard(job: Job, folder: UPath, shard: int, shards: int) -> np.ndarray:
    runtime.task_device(job.study)
    model, rows = load_model(job.args["model"]), load_rows(job.args, shard, shards, split_only=False)
    prediction_table.write_part(folder, shard, experiment.predictions(model, rows), model.about["version"])
    return description.unseen_codes(model, rows)


def score(job: Job) -> Summary:
    shards = max(-(-job.args["rows"] // _ROWS_A_SHARD), job.study.ray.workers or 1)
    folder = tables.new_part_folder(job.out / "predictions")
    counts = _each(job, "scoring", _score_shard, [(job, folder, shard, shards) for shard in range(shards)])
    unseen, codes = np.sum(list(counts), axis=0)
    prediction_table.commit(job.out / "predictions", folder)
    return {"rows": job.args["rows"], "unseen_share": unseen / max(codes, 1)}
