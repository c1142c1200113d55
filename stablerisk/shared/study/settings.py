"""The `features` and `train` parts of a study.

These are plain dataclasses, validated by pydantic only when a study is read, so that the models run with PyTorch alone.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from stablerisk.shared.errors import suggestion

Kind = Literal["diagnosis", "procedure", "drug", "lab", "other"]
KINDS: tuple[Kind, ...] = ("diagnosis", "procedure", "drug", "lab", "other")
Derived = Literal["care", "recency", "groups", "labs"]
Attribute = Literal["age", "sex", "race", "marital_status"]
Backbone = Literal[
    "gru", "lstm", "dipole", "retain", "concare", "stagenet", "transformer", "deephit", "logistic", "boosting"
]
Method = Literal["none", "reweight", "dg", "adadiag", "post_only", "pooled", "finetune", "balance", "crosswalk", "auto"]
TABULAR: tuple[Backbone, ...] = ("logistic", "boosting")
SURVIVAL_ONLY: tuple[Backbone, ...] = ("deephit",)
AUTO = "auto"
Head = Literal["binary", "survival"]
_NETWORK_SETTINGS = "hidden layers dropout learning_rate weight_decay sparsity batch_size epochs patience".split()  # noqa: SIM905


def is_plugin(backbone: str) -> bool:
    """
    >>> [is_plugin(name) for name in ("my_package.models:MyModel", "gru", "model.py:", "../a:B")]
    [True, False, False, False]
    """
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", backbone))


def known_backbone(name: str, *others: str) -> str:
    known = (*get_args(Backbone), *others)
    if name not in known and not is_plugin(name):
        raise ValueError(f"'{name}' is no backbone. {suggestion(name, known)} Write your own as my_package:MyModel.")
    return name


@dataclass(frozen=True)
class Needs:
    """What an adaptation method needs of its study. It is declared here since a command checks it without PyTorch."""

    shift: bool = True
    adapt_rows: bool = True
    post_shift_labels: bool = False
    crosswalk: bool = False
    weight_settings: bool = False
    # It fits several models and keeps one.
    several_fits: bool = False


METHOD_NEEDS: dict[Method, Needs] = {
    "none": Needs(shift=False, adapt_rows=False),
    "reweight": Needs(weight_settings=True),
    "dg": Needs(),
    "adadiag": Needs(),
    "post_only": Needs(post_shift_labels=True),
    "pooled": Needs(post_shift_labels=True),
    "finetune": Needs(post_shift_labels=True),
    "balance": Needs(),
    "crosswalk": Needs(adapt_rows=False, crosswalk=True),
    "auto": Needs(shift=False, adapt_rows=False, crosswalk=True, several_fits=True),
}


class Settings:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}

    def require_positive(self, *names: str, or_zero: bool = False) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and (value < 0 or (value == 0 and not or_zero)):
                raise ValueError(f"{name} must be {'0 or more' if or_zero else 'above 0'}")

    def require_at_most(self, **limits: float) -> None:
        """Past these a fit runs out of memory or time, so the value is taken for a slip."""
        for name, limit in limits.items():
            if (getattr(self, name) or 0) > limit:
                raise ValueError(f"{name} must be {limit:,} at most")


@dataclass(frozen=True)
class OwnTable(Settings):
    """The user's own numbers: a file, and the names of its columns."""

    file: str
    values: tuple[str, ...]
    subject: str = "subject_id"
    date: str = "date"
    known_on: str | None = None

    def __post_init__(self) -> None:
        if not self.values or not all(name.strip() for name in (self.file, self.subject, self.date, *self.values)):
            raise ValueError("a table needs a file, and the names of its subject, date and values columns")


@dataclass(frozen=True)
class Features(Settings):
    # Unless stated, every kind that the source has.
    kinds: tuple[Kind, ...] | None = None
    derived: tuple[Derived, ...] = ("care", "recency", "groups", "labs")
    code_length: int | None = 3
    demographics: tuple[Attribute, ...] = ("age", "sex")
    time: bool = True
    max_visits: int = 100
    lab_bins: int = 5
    tables: tuple[OwnTable, ...] = ()

    def __post_init__(self) -> None:
        self.require_positive("code_length", "max_visits", "lab_bins")
        self.require_at_most(code_length=100, max_visits=100_000, lab_bins=100)
        if self.kinds is not None and not self.kinds:
            raise ValueError("kinds needs at least one kind of event")
        if len(set(self.own_values)) < len(self.own_values):
            raise ValueError("two of the tables' values have one name. Rename a column, or put the files in a folder")

    @property
    def own_values(self) -> tuple[str, ...]:
        return tuple(name.strip().lower() for table in self.tables for name in table.values)

    def takes(self, kind: str) -> bool:
        return kind in (self.kinds or KINDS)


@dataclass(frozen=True)
class Weights(Settings):
    """Both losses are divided by their value at equal weights, so alpha and beta matter only as a ratio."""

    alpha: float = 1.0
    beta: float = 1.0
    latent: int = 32
    learning_rate: float = 0.01
    steps: int = 300
    min_effective_share: float = 0.55

    def __post_init__(self) -> None:
        self.require_positive("latent", "learning_rate", "steps")
        self.require_positive("alpha", "beta", "min_effective_share", or_zero=True)
        self.require_at_most(latent=1024, learning_rate=10, steps=100_000, min_effective_share=1)
        if self.alpha + self.beta == 0:
            raise ValueError("alpha and beta cannot both be 0")


@dataclass(frozen=True)
class Trees(Settings):
    leaves: int = 8
    learning_rate: float = 0.06
    # The ridge penalty on a leaf's value.
    penalty: float = 10.0
    # The share of the inputs that each split may choose from.
    input_share: float = 0.5

    def __post_init__(self) -> None:
        self.require_positive("learning_rate", "input_share")
        self.require_positive("penalty", or_zero=True)
        self.require_at_most(leaves=1024, learning_rate=1, input_share=1)
        if self.leaves < 2:
            raise ValueError("leaves must be 2 or more")


@dataclass(frozen=True)
class Pretrain(Settings):
    study: str
    finetune: bool = True


@dataclass(frozen=True)
class Train(Settings):
    backbone: str = AUTO
    method: Method = "auto"
    head: Head = "binary"
    seed: int | None = None
    hidden: int = 64
    layers: int = 1
    dropout: float = 0.2
    learning_rate: float = 0.003
    weight_decay: float = 0.1
    sparsity: float = 1.5
    batch_size: int = 128
    epochs: int = 40
    patience: int = 3
    adversary: float = 0.1
    time_bins: int = 20
    ranking: float = 0.1
    weights: Weights = Weights()
    crosswalk: str | None = None
    recalibrate: Literal["none", "intercept", "slope"] = "none"
    pretrain: Pretrain | None = None
    only: dict[str, str] = field(default_factory=dict)
    baselines: bool = True
    # What `auto` chooses among, in place of its own choice.
    families: tuple[str, ...] = ()
    trees: Trees = Trees()
    # Keyword arguments of the user's own class.
    options: dict[str, Any] = field(default_factory=dict)
    # Classes that stored models may name, beside the study's own.
    trust: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        known_backbone(self.backbone, AUTO)
        for family in self.families:
            known_backbone(family)
        self.require_positive("hidden", "layers", "learning_rate", "batch_size", "epochs", "patience", "time_bins")
        self.require_positive("seed", "dropout", "weight_decay", "sparsity", "adversary", "ranking", or_zero=True)
        self.require_at_most(hidden=2048, layers=16, time_bins=1000, batch_size=1_000_000, epochs=10_000)
        self.require_at_most(patience=10_000, learning_rate=1, weight_decay=100, seed=2**31 - 1)
        self.require_at_most(sparsity=1000, adversary=1000, ranking=1000)
        if self.dropout >= 1:
            raise ValueError("dropout must be below 1")
        if self.hidden % 4:
            raise ValueError("hidden must be a multiple of 4")
        if self.head == "survival" and not self.neural:
            raise ValueError(f"the survival head needs a neural backbone, not {' or '.join(self.backbones)}")
        if self.options and not any(map(is_plugin, (self.backbone, *self.families))):
            raise ValueError("options are for a class of your own, and the study names none")

    @property
    def backbones(self) -> tuple[str, ...]:
        """What is fitted. A network takes many times as long as the others, so `auto` needs a reason to fit one.

        >>> Train().backbones, Train(hidden=128).backbones
        (('logistic', 'boosting'), ('gru', 'logistic', 'boosting'))
        """
        if self.backbone != AUTO:
            return (self.backbone,)
        sets_a_network = any(getattr(self, name) != getattr(Train, name) for name in _NETWORK_SETTINGS)
        own_choice = ("gru", *TABULAR) if self.head == "survival" or sets_a_network else TABULAR
        return tuple(dict.fromkeys(self.families)) or own_choice

    def alone(self, backbone: str, head: Head = "binary") -> Self:
        options = self.options if is_plugin(backbone) else {}
        return replace(self, backbone=backbone, head=head, families=(), options=options)

    @property
    def plugins(self) -> tuple[str, ...]:
        return tuple(filter(is_plugin, self.backbones))

    @property
    def trusted(self) -> tuple[str, ...]:
        return (*self.plugins, *self.trust)

    @property
    def survival(self) -> bool:
        return self.head == "survival" or any(name in SURVIVAL_ONLY for name in self.backbones)

    @property
    def neural(self) -> bool:
        """A user's own class counts, since only importing it would tell."""
        return any(name not in TABULAR for name in self.backbones)

    @property
    def needs(self) -> Needs:
        return METHOD_NEEDS[self.method]
