"""One outcome and seed: the default, its members and boosting on counts, each scored on the same test rows."""

import time
from dataclasses import replace
from pathlib import Path

import polars as pl
from scipy.special import expit

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.ray_training.evaluation.performance import TEST_SPLITS
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages.experiment import Experiment, fit_model
from stablerisk.shared.study.file import with_overrides

MEMBER = "member: "


def experiment_of(study: stablerisk.Study, workspace: Path) -> Experiment:
    with open_pipeline(study, workspace) as pipeline:
        fit = fitting.training_inputs(pipeline, pipeline.cohort())
        return Experiment.load(fit, pipeline.workspace.root, Context())


def tested_rows(experiment: Experiment):
    table = experiment.rows.table
    return experiment.rows.where(table.split.isin(TEST_SPLITS) & (table.weight.astype(float) > 0))


def _with_risks(rows, models) -> pl.DataFrame:
    risks = {name: expit(model.logits(rows)) for name, model in models.items()}
    return pl.DataFrame({"subject_id": list(rows["subject_id"]), "day": rows["day"], **risks})


def _counts_study(study: stablerisk.Study) -> stablerisk.Study:
    """As 0.2.0 fitted it. Its example for Olmsted read labs, in bins."""
    kinds = ["diagnosis", "lab"] if study.name == "olmsted" else ["diagnosis"]
    features = {"kinds": kinds, "derived": []}
    return with_overrides(study, {"features": features, "train": {"backbone": "boosting", "method": "none"}})


def fit_default(study: stablerisk.Study, workspace: Path) -> pl.DataFrame:
    """The test rows, with the risks of the default and of each of its members."""
    experiment = experiment_of(study, workspace)
    started = time.process_time()
    task = experiment.task()
    default = fit_model(task).model
    seconds = time.process_time() - started
    tested = tested_rows(experiment)
    members = {MEMBER + name: model for name, model in task.baselines().items()}
    return _with_risks(tested, {"default": default} | members).with_columns(
        split=pl.Series(list(tested["split"])),
        label=tested["label"].astype(float),
        weight=tested["weight"].astype(float),
        fit_seconds=seconds,
    )


def fit_counts(study: stablerisk.Study, workspace: Path) -> pl.DataFrame:
    experiment = experiment_of(_counts_study(study), workspace)
    of_whole_histories = replace(experiment.task(), history_days=None)
    return _with_risks(tested_rows(experiment), {"counts": fit_model(of_whole_histories).model})
