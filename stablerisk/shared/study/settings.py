"""The `features` and `train` parts of a study.

These are plain dataclasses, validated by pydantic only when a study is read, so that the models run with PyTorch alone.
"""

import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar, get_args

from stablerisk.shared.errors import suggestion

Kind = Literal["diagnosis", "procedure", "drug", "lab", "other"]
KINDS: tuple[Kind, ...] = ("diagnosis", "procedure", "drug", "lab", "other")
Derived = Literal["care", "recency", "groups", "labs", "summaries"]
Attribute = Literal["age", "sex", "race", "marital_status"]
Backbone = Literal[
    "gru", "lstm", "dipole", "retain", "concare", "stagenet", "transformer", "deephit", "logistic", "boosting"
]
Method = Literal["none", "reweight", "dg", "adadiag", "post_only", "pooled", "finetune", "balance", "crosswalk", "auto"]
TABULAR: tuple[Backbone, ...] = ("logistic", "boosting")
SURVIVAL_ONLY: tuple[Backbone, ...] = ("deephit",)
AUTO = "auto"
Head = Literal["binary", "survival"]
Number = TypeVar("Number", bound=float | None)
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
    # Its weights aim at `train.weights.target`.
    target: bool = False
    # It fits several models and keeps one.
    several_fits: bool = False


METHOD_NEEDS: dict[Method, Needs] = {
    "none": Needs(shift=False, adapt_rows=False),
    "reweight": Needs(weight_settings=True, target=True),
    "dg": Needs(),
    "adadiag": Needs(),
    "post_only": Needs(post_shift_labels=True),
    "pooled": Needs(post_shift_labels=True),
    "finetune": Needs(post_shift_labels=True),
    "balance": Needs(target=True),
    "crosswalk": Needs(adapt_rows=False, crosswalk=True),
    "auto": Needs(shift=False, adapt_rows=False, crosswalk=True, target=True, several_fits=True),
}


@dataclass(frozen=True)
class Limits:
    """The range of a number. Past an upper limit a fit runs out of memory or time, so the value is taken for a slip."""

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def check(self, name: str, value: float) -> None:
        if self.above is not None and value <= self.above:
            raise ValueError(f"{name} must be above {self.above:,}")
        if self.at_least is not None and value < self.at_least:
            raise ValueError(f"{name} must be {self.at_least:,} or more")
        if self.below is not None and value >= self.below:
            raise ValueError(f"{name} must be below {self.below:,}")
        if self.at_most is not None and value > self.at_most:
            raise ValueError(f"{name} must be {self.at_most:,} at most")


def limited(default: Number, **limits: float) -> Number:
    """A field with its default, and the `Limits` that `Settings.check_limits` holds it to."""
    return field(default=default, metadata={"limits": Limits(**limits)})


@dataclass(frozen=True)
class Settings:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}

    def check_limits(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if "limits" in each.metadata and value is not None:
                each.metadata["limits"].check(each.name, value)


@dataclass(frozen=True)
class OwnTable(Settings):
    """The user's own numbers: a file, and the names of its columns."""

    file: str
    """A CSV or Parquet file, or a folder of them."""
    values: tuple[str, ...]
    """The columns of numbers to use as inputs."""
    subject: str = "subject_id"
    """The column of subject ids."""
    date: str = "date"
    """The column of the dates on which the values were measured."""
    known_on: str | None = None
    """The column of the dates on which the values became known, if that was later."""

    def __post_init__(self) -> None:
        if not self.values or not all(name.strip() for name in (self.file, self.subject, self.date, *self.values)):
            raise ValueError("a table needs a file, and the names of its subject, date and values columns")


@dataclass(frozen=True)
class Features(Settings):
    kinds: tuple[Kind, ...] | None = None
    """The kinds of event whose codes are inputs and whose days count as visits. By default, all in the source."""
    derived: tuple[Derived, ...] = ("care", "recency", "groups", "labs", "summaries")
    """The inputs that are computed from the events, beside the codes themselves."""
    code_length: int | None = limited(3, above=0, at_most=100)
    """The characters that are kept of an ICD diagnosis. `null` keeps the whole code."""
    demographics: tuple[Attribute, ...] = ("age", "sex")
    """The subject's attributes that are inputs."""
    time: bool = True
    """Whether the timing of events is an input: intervals, windows, recencies and trends."""
    max_visits: int = limited(100, above=0, at_most=100_000)
    """The most visits that a model reads. A longer history keeps its latest."""
    lab_bins: int = limited(5, above=0, at_most=100)
    """The number of quantile bins for a lab result that has no reference range."""
    tables: tuple[OwnTable, ...] = ()
    """Your own numbers, such as assessments. A row takes the latest that were known on its date."""

    def __post_init__(self) -> None:
        self.check_limits()
        if self.kinds is not None and not self.kinds:
            raise ValueError("kinds needs at least one kind of event")
        if len(set(self.own_values)) < len(self.own_values):
            raise ValueError("two of the tables' values have one name. Rename a column, or put the files in a folder")

    @property
    def own_values(self) -> tuple[str, ...]:
        return tuple(name.strip().lower() for table in self.tables for name in table.values)

    @property
    def reads_care(self) -> bool:
        return "care" in self.derived

    def takes(self, kind: str) -> bool:
        return kind in (self.kinds or KINDS)


@dataclass(frozen=True)
class Weights(Settings):
    """Both losses are divided by their sampling noise, so alpha and beta matter only as a ratio."""

    target: Literal["population", "adapt"] = "population"
    """Whom the weighted rows should resemble: everyone who is eligible after the shift, or the cohort's own `adapt`
    rows, as in Lee, Yin and Zhang (2023). The two differ only in a case-control design."""
    alpha: float = limited(1.0, at_least=0)
    """The weight of the loss between the distributions of codes. Only its ratio to `beta` matters."""
    beta: float = limited(1.0, at_least=0)
    """The weight of the loss between the latent distributions."""
    latent: int = limited(32, above=0, at_most=1024)
    """The size of the autoencoder's latent vector."""
    learning_rate: float = limited(0.01, above=0, at_most=10)
    """The step size of the descent that finds the weights."""
    steps: int = limited(300, above=0, at_most=100_000)
    """The most steps of that descent."""
    min_effective_share: float = limited(0.55, at_least=0, at_most=1)
    """Weighting stops before the effective sample size falls below this share of the rows."""

    def __post_init__(self) -> None:
        self.check_limits()
        if self.alpha + self.beta == 0:
            raise ValueError("alpha and beta cannot both be 0")


@dataclass(frozen=True)
class Trees(Settings):
    leaves: int = limited(8, at_least=2, at_most=1024)
    """The most leaves of a tree."""
    learning_rate: float = limited(0.06, above=0, at_most=1)
    """The share of each tree's prediction that is added to the model."""
    penalty: float = limited(10.0, at_least=0)
    """The ridge penalty on a leaf's value."""
    input_share: float = limited(0.5, above=0, at_most=1)
    """The share of the inputs that each split may choose from."""

    def __post_init__(self) -> None:
        self.check_limits()


@dataclass(frozen=True)
class Pretrain(Settings):
    study: str
    """The study file whose cohort the model is fitted on first."""
    finetune: bool = True
    """Whether fitting goes on with this study's cohort. If not, the pretrained model is only recalibrated."""
    shared: bool = False
    """Whether the other cohort alone decides which codes are inputs. One pretrained network then serves all the folds
    and subgroups of a comparison, where the two cohorts have no subject in common."""


@dataclass(frozen=True)
class Train(Settings):
    backbone: str = AUTO
    """The kind of model: `auto`, a built-in backbone, or your own class as `my_package:MyModel`."""
    method: Method = "auto"
    """How the model is adapted to a shift. `auto` keeps the remedies that help on held-out rows."""
    head: Head = "binary"
    """Whether a network predicts the outcome at the horizon, or its cumulative incidence up to it."""
    seed: int | None = limited(None, at_least=0, at_most=2**31 - 1)
    """A seed for the fit alone, which leaves the cohort and its splits as they are. By default it is the study's."""
    hidden: int = limited(64, above=0, at_most=2048)
    """The width of a network's layers, a multiple of 4."""
    layers: int = limited(1, above=0, at_most=16)
    """The number of a network's layers."""
    dropout: float = limited(0.2, at_least=0, below=1)
    """The share of a network's units that are dropped in training."""
    learning_rate: float = limited(0.003, above=0, at_most=1)
    """The learning rate of a network's optimiser, AdamW. Unless `batch_size` is stated, it is the rate for a batch of
    128 subjects and grows with the root of the batch."""
    weight_decay: float = limited(0.1, at_least=0, at_most=100)
    """The weight decay of AdamW."""
    sparsity: float = limited(1.5, at_least=0, at_most=1000)
    """The evidence, in standard errors, below which a network shrinks a code to 0. With 0, none is shrunk."""
    batch_size: int | None = limited(None, above=0, at_most=1_000_000)
    """The rows of each training step, which are shared among the workers. Unless stated, it is 128 in a small cohort
    and grows with the cohort, the workers and their device."""
    epochs: int = limited(40, above=0, at_most=10_000)
    """The most epochs that a network is trained for. An epoch has between 20 and 1,000 steps."""
    patience: int = limited(3, above=0, at_most=10_000)
    """The epochs without a better validation loss after which training stops."""
    adversary: float = limited(0.1, at_least=0, at_most=1000)
    """The strength of the gradient reversal in the methods `dg` and `adadiag`."""
    time_bins: int = limited(20, above=0, at_most=1000)
    """The number of time bins of the survival head."""
    ranking: float = limited(0.1, at_least=0, at_most=1000)
    """The weight of the survival head's ranking loss."""
    weights: Weights = Weights()
    """The settings of the method `reweight`."""
    crosswalk: str | None = None
    """A CSV file of codes and their predecessors, to use in place of a learned crosswalk."""
    recalibrate: Literal["none", "intercept", "slope"] = "none"
    """Whether the model's level (`intercept`), or its level and `slope`, are refitted on held-out labels."""
    pretrain: Pretrain | None = None
    """Another study to fit the model on first."""
    only: dict[str, str] = field(default_factory=dict)
    """One group to fit on, such as `{sex: F}`. Pretraining and testing still use everyone."""
    baselines: bool = True
    """Whether the report also has the unadapted backbone, logistic regression and boosting."""
    families: tuple[str, ...] = ()
    """The backbones that `auto` chooses among and blends, in place of its own choice."""
    trees: Trees = Trees()
    """The settings of gradient boosting."""
    options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of your own class."""
    trust: tuple[str, ...] = ()
    """Further classes and types that a stored model may load, beside those that the study names."""

    def __post_init__(self) -> None:
        known_backbone(self.backbone, AUTO)
        for family in self.families:
            known_backbone(family)
        self.check_limits()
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
