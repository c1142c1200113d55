"""What an adaptation method is given: the rows that fitting may see, and a way to fit the study's backbone on them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.examples import Examples
from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners import Learner, is_network, make_learner
from stablerisk.ray_training.fitting.loop import Checkpoint, Context
from stablerisk.ray_training.fitting.selection import candidates, select
from stablerisk.ray_training.fitting.shift import ShiftView
from stablerisk.ray_training.fitting.store import Cache
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.ray_training.model import Model
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.training import AutoChoice, Pretrained, Recalibration, Selection, Weighting
from stablerisk.shared.study.settings import AUTO, TABULAR, Features, Train


@dataclass(frozen=True)
class Fitted:
    model: Model
    # The rows that it was fitted and stopped on, with the method's weights as their `importance`.
    train: Rows
    valid: Rows
    # All that were fitted, by name, even if the model gives them no share.
    learners: dict[str, Learner]
    selection: Selection | None = None
    weighting: Weighting | None = None
    auto: AutoChoice | None = None
    recalibration: Recalibration | None = None
    pretrained: Pretrained | None = None


@dataclass(frozen=True)
class Pretraining:
    train: Rows
    valid: Rows
    horizon_days: int
    # Where fits that share this pretraining keep it. Their own rows then take no part in the vocabulary.
    shared: Checkpoint | None = None


def known_labels(table: pd.DataFrame) -> pd.Series:
    """The labels as fitting may know them. Only a design that follows its rows has a `fit_event`."""
    label = table.label.mask(table.fit_event.notna(), (table.fit_event == "outcome").astype(np.float32))
    return label.where(table.fit_weight.astype(float) > 0)


def for_fitting(rows: Rows) -> Rows:
    """Without anything that fitting may not know."""
    table = rows.table.drop(columns=["weight", "days", "event"], errors="ignore")
    return replace(rows, table=table.assign(label=known_labels(table)))


def attribute(table: pd.DataFrame, name: str) -> pd.Series:
    """The group of each row by `sex`, `age_band`, `race`, `marital_status` or a mapped attribute."""
    if name == "age_band":
        edges = [-np.inf, 17, 44, 54, 64, 74, np.inf]
        labels = ["0-17", "18-44", "45-54", "55-64", "65-74", "75+"]
        return pd.cut(table.age.astype(float), edges, labels=labels).astype(object).fillna("unknown")
    if name in ("sex", "race", "marital_status"):
        return table[name].fillna("unknown")
    return table.get(f"attribute:{name}", pd.Series(None, table.index, object)).fillna("unknown")


def fitting_rows(rows: Rows, only: dict[str, str]) -> Rows:
    """The fitting side, or those of it with the attributes that `train.only` asks for."""
    keep = rows.table.split.isin(["train", "valid", "adapt"])
    for name, value in only.items():
        keep &= attribute(rows.table, name).str.lower() == value.lower()
    return for_fitting(rows.where(keep))


@dataclass(eq=False)
class Task:
    """`adapt` is the part of that split to learn from, and `held_out` the part to stop and choose on."""

    train: Rows
    valid: Rows
    adapt: Rows
    held_out: Rows
    features: Features
    settings: Train
    horizon_days: int
    lookback_days: int | None = None
    # How far back the models read.
    history_days: int | None = None
    context: Context = field(default_factory=Context)
    crosswalk: Crosswalk | None = None
    # Loads the eligible population, for a cohort whose own rows do not stand for it.
    population: Callable[[], Rows] | None = None
    pretraining: Pretraining | None = None
    cache: Cache = field(default_factory=Cache)
    progress: Callable[[str, int, int], None] = lambda *_: None
    _fits: dict[str, Fitted] = field(default_factory=dict)
    _view: ShiftView | None = None

    @classmethod
    def from_rows(cls, rows: Rows, **others: Any) -> "Task":
        visible = fitting_rows(rows, others["settings"].only)
        split = visible["split"]
        held_out = visible["held_out"].astype(bool)
        return cls(
            train=visible.where(split == "train"),
            valid=visible.where(split == "valid"),
            adapt=visible.where((split == "adapt") & ~held_out),
            held_out=visible.where((split == "adapt") & held_out),
            **others,
        )

    @property
    def all_rows(self) -> Rows:
        return self.train + self.valid + self.adapt + self.held_out

    @property
    def group(self) -> Group:
        return self.context.group

    @property
    def has_network(self) -> bool:
        return any(map(is_network, self.settings.backbones))

    @property
    def shift(self) -> ShiftView:
        splits = (self.train, self.valid, self.adapt, self.held_out)
        self._view = self._view or ShiftView(*splits, self.features, self.lookback_days, self.group)
        return self._view

    def rarer_class(self, rows: Rows) -> int:
        """How many labelled rows the smaller class has."""
        return int(self.group.sum([(rows["label"] == 1).sum(), (rows["label"] == 0).sum()]).min())

    def require_adapt_labels(self) -> None:
        if not self.rarer_class(self.adapt):
            matured = self.group.sum((~np.isnan(self.adapt["label"])).sum())
            cause = (
                "those that have matured are all of one class" if matured else "none has matured by shift.adapt_until"
            )
            raise InputError(
                f"train.method {self.settings.method} needs post-shift labels, and {cause}. Set shift.adapt_until at "
                f"least {self.horizon_days} days past an `adapt` date, or use a method that needs no labels."
            )

    def fit(
        self,
        name: str,
        train: Rows,
        valid: Rows,
        crosswalk: Crosswalk | None = None,
        settings: Train | None = None,
        start: Fitted | None = None,
    ) -> Fitted:
        """Fit a backbone, or go on from `start`. A name stands for one fit, which is done once."""
        if name in self._fits:
            return self._fits[name]
        settings = settings or self.settings
        train, valid = (_in_loss(rows, settings) for rows in (train, valid))
        earlier = self.pretraining if start is None else None
        sets = [] if earlier and earlier.shared else [train]
        sets += [_in_loss(earlier.train, settings)] if earlier else []
        if start:
            vocabulary = start.model.vocabulary
            learners = copy.deepcopy(start.learners)
        else:
            vocabulary = learn_vocabulary(sets, self.features, crosswalk, self.group, self.history_days)
            learners = {each: make_learner(vocabulary.shape, its) for each, its in candidates(settings).items()}
        finetunes = not earlier or not settings.pretrain or settings.pretrain.finetune
        pretrained = start.pretrained if start else None
        if earlier:
            stopping = _in_loss(earlier.valid, settings)
            first = replace(self, context=replace(self.context, checkpoint=earlier.shared or self.context.checkpoint))
            first._run(f"{name} pretraining", learners, vocabulary, sets[-1], stopping, earlier.horizon_days)
            pretrained = Pretrained(rows=int(self.group.sum(len(sets[-1]))), finetuned=finetunes)
        if finetunes:
            self._run(name, learners, vocabulary, train, valid, self.horizon_days)
        if settings.backbone == AUTO:
            model, selection = select(learners, vocabulary, valid, self.horizon_days, self.group)
        else:
            model = Model(vocabulary, [(learners[settings.backbone], 1.0)], self.horizon_days)
            selection = None
        self._fits[name] = Fitted(model, train, valid, learners, selection, pretrained=pretrained)
        return self._fits[name]

    def fit_weighted(self, name: str, train: Rows, valid: Rows, weighting: Weighting) -> Fitted:
        """Weights that are all equal give the unweighted model, which need not be fitted twice."""
        varied = self.group.sum((train["importance"] != 1).sum())
        fitted = self.fit(name if varied else "none", train, valid)
        return replace(fitted, model=replace(fitted.model), weighting=weighting)

    def baselines(self) -> dict[str, Model]:
        """What `auto` chose among before any adaptation; and logistic regression and boosting, if those are missing."""
        plain = self.fit("none", self.train, self.valid)
        fitted = plain.learners if plain.selection else {}
        found = {name: Model(plain.model.vocabulary, [(each, 1.0)], self.horizon_days) for name, each in fitted.items()}
        untaught = replace(self, pretraining=None)
        for name in (name for name in TABULAR if name not in plain.learners):
            found[name] = untaught.fit(f"plain {name}", self.train, self.valid, None, self.settings.alone(name)).model
        return found

    def _run(
        self, name: str, learners: dict[str, Learner], vocabulary: Vocabulary, train: Rows, valid: Rows, horizon: int
    ) -> None:
        if not self.rarer_class(train) or not self.group.sum(len(valid)):
            raise InputError(f"The {name} fit has training rows of one class only, or no rows to stop on.")

        @cache
        def encoded(survival: bool, network: bool) -> list[Examples]:
            sets = (rows if network else rows.where(rows.loss_weights(survival) > 0) for rows in (train, valid))
            return [vocabulary.encode_for_fitting(rows, horizon, survival) for rows in sets]

        for candidate, learner in learners.items():
            label = f"{name}, {candidate}" if len(learners) > 1 else name
            progress = partial(self.progress, f"fitting {label}")
            context = replace(self.context, checkpoint=self.context.checkpoint.named(label), progress=progress)
            progress(0, 0)
            fitted_on, stopped_on = encoded(learner.settings.survival, is_network(learner.settings.backbone))
            learner.fit(fitted_on, stopped_on, context)


def _in_loss(rows: Rows, settings: Train) -> Rows:
    """A row of weight 0 is left out altogether, unless an adversary learns its domain."""
    return rows if "domain" in rows.table else rows.where(rows.loss_weights(settings.survival) > 0)
