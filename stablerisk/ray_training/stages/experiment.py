"""From a study and its rows to a fitted model and its predictions: the steps that every Ray stage shares."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import performance
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.recalibration import recalibrate, recent_rows
from stablerisk.ray_training.fitting.store import Cache
from stablerisk.ray_training.fitting.task import Fitted, Pretraining, Task, for_fitting
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.models.model import Model
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.storage import tables
from stablerisk.shared.study.model import FITTING_BELOW, TRAIN_BELOW, Study

_STOPPING_SHARE = 0.15


def in_fold(rows: Rows, fold: int | None) -> Rows:
    """The fold is the test split; a fifth of the others stops the training."""
    if fold is None:
        return rows
    return rows.assign(
        split=np.select([rows["fold"] == fold, rows["draw"] < FITTING_BELOW], ["test_pre", "train"], "valid").astype(
            object
        )
    )


def _pretraining(study: Study, inputs: dict[str, Any], context: Context, fold: int | None) -> Pretraining:
    """The other study's rows, less every subject that this one tests or stops on."""
    other = inputs["pretrain"]
    rows = for_fitting(load_rows(other, context.group.rank, context.group.size))
    ours = tables.read_frame(UPath(inputs["cohort"]) / "cohort", ["subject_id", "split", "fold", "draw", "held_out"])
    ours = in_fold(Rows(rows.histories, ours), fold).table
    barred = rows.table.subject_id.isin(
        ours.subject_id[ours.split.isin(["valid", "test_pre", "test_post"]) | ours.held_out]
    )
    if study.cohort.design.kind == "landmark" and fold is None:
        # A testing subject who is not eligible yet may be by a later tick.
        barred |= rows.table.subject_draw >= TRAIN_BELOW
    # The draw's low digits, since its high ones have just decided who is barred.
    stops = rows["draw"] * 1000 % 1 < _STOPPING_SHARE
    return Pretraining(rows.where(~barred & ~stops), rows.where(~barred & stops), other["horizon_days"])


def make_task(
    study: Study,
    rows: Rows,
    inputs: dict[str, Any],
    context: Context,
    progress: Callable[..., None] = lambda *_: None,
    fold: int | None = None,
) -> Task:
    folder = UPath(inputs["cache"]) if "cache" in inputs else None
    return Task.from_rows(
        rows,
        features=study.features,
        settings=study.train,
        horizon_days=study.cohort.horizon_days,
        lookback_days=study.lookback_days,
        context=replace(context, seed=study.training_seed),
        crosswalk=Crosswalk.from_json(inputs["crosswalk"]) if "crosswalk" in inputs else None,
        pretraining=_pretraining(study, inputs, context, fold) if "pretrain" in inputs else None,
        cache=Cache(folder, UPath(inputs["cohort"]).name, study.train.only, fold),
        progress=progress,
    )


def fit_model(task: Task) -> Fitted:
    settings = task.settings
    fitted = METHODS[settings.method](task)
    # A model taken as it is from another design has that design's base rate until it is recalibrated.
    borrowed = settings.pretrain is not None and not settings.pretrain.finetune
    how = "slope" if borrowed and settings.recalibrate == "none" else settings.recalibrate
    if how == "none":
        return fitted
    return replace(fitted, model=recalibrate(task, fitted.model, recent_rows(task, fitted), slope=how == "slope"))


def predictions(model: Model, rows: Rows) -> pd.DataFrame:
    """The rows' table with `probability`, and for a survival model the risk at each point of the grid."""
    table = rows.table.assign(probability=expit(model.logits(rows)))
    if model.survival_learner:
        risks = model.incidence(rows, performance.incidence_grid(model.horizon_days)).astype(np.float32)
        table = table.assign(**{f"risk{point}": column for point, column in enumerate(risks.T)})
    return table


def is_balanced(study: Study) -> bool:
    design = study.cohort.design
    matched = getattr(design, "match", None) == "propensity" and not study.train.survival
    return matched or getattr(design, "controls", None) == 1
