"""From a request's `Fit` to a fitted model and its predictions: the steps that the fitting stages share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import performance
from stablerisk.ray_training.fitting import censoring
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.history_length import history_days_for
from stablerisk.ray_training.fitting.loop import Checkpoint, Context
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.recalibration import recalibrate
from stablerisk.ray_training.fitting.store import Cache, FileCheckpoint
from stablerisk.ray_training.fitting.task import Fitted, Pretraining, Task, fitting_rows, for_fitting
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.stages.input_checks import require_attributes, require_inputs, require_own_numbers
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.days import day_number
from stablerisk.shared.stages.training import Fit, Member, Population, PretrainingCohort, Procedure
from stablerisk.shared.storage.workspace import digest, stage_key
from stablerisk.shared.study.model import FITTING_BELOW, TRAIN_BELOW
from stablerisk.shared.study.settings import Features

_STOPPING_SHARE = 0.15
_LEAST_OLDER_SHARE = 0.2


def _in_fold(table: pd.DataFrame, fold: int | None) -> pd.DataFrame:
    """The fold is the test split; a fifth of the others stops the training."""
    if fold is None:
        return table
    split = np.select([table.fold == fold, table.split_hash < FITTING_BELOW], ["test_pre", "train"], "valid")
    return table.assign(split=split.astype(object))


def _crosswalk(fit: Fit) -> Crosswalk | None:
    return Crosswalk(fit.crosswalk.date, fit.crosswalk.moves) if fit.crosswalk else None


def _weighted_for_leaving(rows: Rows, fit: Fit, shared_dates: bool, group: Group) -> Rows:
    leaving = censoring.fit_leaving_model(rows, fit.features, _crosswalk(fit), shared_dates, group)
    return censoring.reweighted(rows, leaving, shared_dates, group) if leaving else rows


@dataclass(frozen=True)
class Experiment:
    """One worker's rows of a fit's cohort."""

    fit: Fit
    rows: Rows
    workspace: UPath
    context: Context
    fold: int | None = None
    censoring_modelled: bool = False
    read: Callable[..., Rows] = load_rows

    @classmethod
    def load(
        cls,
        fit: Fit,
        workspace: UPath,
        context: Context,
        fold: int | None = None,
        others: Sequence[Features] = (),
        read: Callable[..., Rows] | None = None,
    ) -> "Experiment":
        """`others` has the inputs of any other model that will read the rows. `read` stands in for `load_rows`."""
        read = read or load_rows
        group = context.group
        with_care = any(features.reads_care for features in (fit.features, *others))
        rows = read(workspace, fit.cohort, group.rank, group.size, with_care=with_care)
        rows = replace(rows, table=_in_fold(rows.table, fold))
        require_inputs(rows, fit.features, fit.kinds_are_stated, group)
        require_own_numbers(rows, fit.cohort.own_numbers.values if fit.cohort.own_numbers else (), group)
        require_attributes(rows, "train.only", fit.train.only, group)
        weighted = _weighted_for_leaving(rows, fit, fit.shared_dates, group)
        return cls(fit, weighted, workspace, context, fold, censoring_modelled=weighted is not rows, read=read)

    def _pretraining(self, other: PretrainingCohort, before: int | None) -> Pretraining:
        """The other study's rows, less every subject that this one tests or stops on."""
        group = self.context.group
        rows = self.read(self.workspace, other.cohort, group.rank, group.size, with_care=self.fit.features.reads_care)
        rows = for_fitting(_weighted_for_leaving(rows, self.fit, other.shared_dates, group))
        # Both cohorts give a subject to the same worker.
        ours = self.rows.table
        judged = ours.subject_id[ours.split.isin(["valid", *performance.TEST_SPLITS]) | ours.held_out]
        barred = rows.table.subject_id.isin(judged)
        if self.fit.design == "landmark" and self.fold is None:
            # A testing subject who is not eligible yet may be by a later retraining run.
            barred |= rows.table.subject_hash >= TRAIN_BELOW
        if before is not None:
            barred |= rows.table.day >= before
        # The hash's low digits, since its high ones have just decided who is barred.
        stops = rows["split_hash"] * 1000 % 1 < _STOPPING_SHARE
        shared = self._shared_pretraining(rows.where(barred))
        return Pretraining(rows.where(~barred & ~stops), rows.where(~barred & stops), other.horizon_days, shared)

    def _shared_pretraining(self, barred: Rows) -> Checkpoint | None:
        """A finished checkpoint is the pretrained network. Its key leaves out only what pretraining never sees."""
        settings = self.fit.train
        if not settings.pretrain or not settings.pretrain.shared:
            return None
        fit = self.fit.model_copy(update={"train": replace(settings, only={})}).model_dump(mode="json")
        left_out = self.context.group.gather(digest(barred.table[["subject_id", "day"]].to_numpy().tolist()))
        return FileCheckpoint(self.workspace / "pretraining" / stage_key(fit, left_out))

    def _population(self, population: Population) -> Rows:
        """Shards are ranges of one hash, so the first of them are the same sample on any number of workers."""
        group = self.context.group
        rows = load_rows(self.workspace, population.cohort, group.rank, group.size * population.one_in)
        return fitting_rows(rows, self.fit.train.only)

    def task(self, progress: Callable[..., None] = lambda *_: None, before: int | None = None) -> Task:
        """With `before`, it has no label of that day or a later one."""
        fit = self.fit
        rows = self.rows
        if before is not None:
            rows = rows.where((rows["day"] < before) | rows.table.fit_weight.isna())
        identity = fit.cohort.model_dump(), fit.features.code_length, fit.train.only, self.fold, before
        return Task.from_rows(
            rows,
            features=fit.features,
            settings=fit.train,
            horizon_days=fit.horizon_days,
            lookback_days=fit.lookback_days,
            history_days=history_days_for(fit, self.rows, self.context.group),
            context=replace(self.context, seed=fit.train.seed or 0),
            crosswalk=_crosswalk(fit),
            population=partial(self._population, fit.population) if fit.population else None,
            pretraining=self._pretraining(fit.pretraining, before) if fit.pretraining else None,
            cache=Cache(self.workspace / "adaptation", *identity),
            progress=progress,
        )

    def first_judged_day(self, judged_from: date | None) -> int | None:
        """The day before which a challenger learns, or None if too little of what there is to learn from is older."""
        if judged_from is None:
            return None
        day = day_number(judged_from)
        rows = for_fitting(self.rows)
        events = rows.table[(rows["label"] == 1) & rows.table.split.isin(["train", "valid"])]
        older = events[events.day < day]
        counts = [len(events), len(older), (older.split == "train").sum(), (older.split == "valid").sum()]
        every, earlier, to_fit_on, to_stop_on = self.context.group.sum(counts)
        return day if earlier >= _LEAST_OLDER_SHARE * every and to_fit_on and to_stop_on else None

    def procedure(self, fitted: Fitted) -> Procedure:
        vocabulary = fitted.model.vocabulary
        in_loss = fitted.train.loss_weights(self.fit.train.survival) > 0
        return Procedure(
            method=self.fit.train.method,
            members=[
                Member(backbone=learner.settings.backbone, share=share, rows_left_out=learner.rows_left_out)
                for learner, share in fitted.model.members
            ],
            training_rows=int(self.context.group.sum(in_loss.sum())),
            vocabulary_size=len(vocabulary.tokens) - 1,
            history_days=vocabulary.history_days,
            censoring_modelled=self.censoring_modelled,
            pretrained=fitted.pretrained,
            selection=fitted.selection,
            auto=fitted.auto,
            weighting=fitted.weighting,
            crosswalk=vocabulary.crosswalk.moves if vocabulary.crosswalk else None,
            recalibration=fitted.recalibration,
        )

    def published(self, model: Model, version: str, seed: int, simulated: bool) -> Model:
        """With what serving and readers need to know of how it was made."""
        return replace(
            model, about={"version": version, "design": self.fit.design, "seed": seed, "simulated": simulated}
        )


def unseen_rows(task: Task, fitted: Fitted) -> Rows:
    """The labelled fitting rows that the model's loss never saw."""
    adapt_in_loss = task.group.sum((fitted.train["split"] == "adapt").sum())
    return labelled(task.valid + task.held_out if adapt_in_loss else task.valid + task.held_out + task.adapt)


def fit_model(task: Task) -> Fitted:
    settings = task.settings
    fitted = METHODS[settings.method](task)
    # A model taken as it is from another design has that design's base rate until it is recalibrated.
    borrowed = settings.pretrain is not None and not settings.pretrain.finetune
    wanted = "slope" if borrowed and settings.recalibrate == "none" else settings.recalibrate
    if wanted == "none":
        return fitted
    unseen = unseen_rows(task, fitted) if wanted == "slope" else None
    model, how = recalibrate(fitted.model, labelled(task.all_rows), task.group, unseen)
    return replace(fitted, model=model, recalibration=how)


def predictions(model: Model, rows: Rows) -> pd.DataFrame:
    """The rows' table with `probability`, and for a survival model the risk at each point of the grid."""
    table = rows.table.assign(probability=expit(model.logits(rows)))
    if model.survival_learner:
        risks = model.incidence(rows, performance.incidence_grid(model.horizon_days)).astype(np.float32)
        table = table.assign(**{f"risk{point}": column for point, column in enumerate(risks.T)})
    return table
