"""A study: everything that decides a result, validated and frozen."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from dateutil.relativedelta import relativedelta
from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from stablerisk.shared.study.cohort import Cohort, Days, PositiveDays
from stablerisk.shared.study.rules import Rule
from stablerisk.shared.study.scores import Score, score_name
from stablerisk.shared.study.section import Section
from stablerisk.shared.study.settings import AUTO, Features, Method, Train, is_plugin, known_backbone
from stablerisk.shared.study.source import Source

# A subject's split hash, from 0 to 1, puts it in `train`, then `valid`, then on the testing side.
TRAIN_BELOW = 0.6
FITTING_BELOW = 0.8
MAX_SEEDS = 1000
Day = date
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Shift(Section):
    date: Day
    """The day on which the change took effect."""
    adapt_until: Day | None = None
    """The last day that fitting may see. By default it is three months after `date`."""
    lookback_days: PositiveDays = 365
    """The days before each prediction date over which a landmark study measures the shift."""
    random_post_split: bool = False
    """Whether a `case_control` design divides its sets after the shift at random, and not by date."""

    @property
    def until(self) -> Day:
        return self.adapt_until or self.date + relativedelta(months=3) - timedelta(days=1)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.until < self.date:
            raise ValueError("`adapt_until` is before `date`")
        return self


class Evaluate(Section):
    bootstrap: Annotated[int, Field(ge=20, le=10_000)] = 200
    """The number of resamples behind each interval. Fewer, down to 50, are drawn for over 150,000 rows."""
    by: tuple[str, ...] = ("sex", "age_band")
    """The groups to report on: `sex`, `age_band`, `race`, `marital_status`, or a `table` source's `attributes`."""
    contribution: Literal["total", "mean"] = "total"
    """Whether `explain` ranks a code by its total contribution to a patient, or by its mean for each visit."""
    scores: tuple[Score, ...] = ()
    """Scores to compare the model with: comorbidity indexes, or your own from a file."""
    capacity: float = 0.05
    """The share of patients that a team can act on, between 0 and 1. It is also the size of a work list."""

    @field_validator("scores", mode="before")
    @classmethod
    def _one_score_is_a_list(cls, written: object) -> object:
        return (written,) if isinstance(written, str | dict) else written

    @field_validator("scores")
    @classmethod
    def _named_apart(cls, scores: tuple[Score, ...]) -> tuple[Score, ...]:
        names = [score_name(score).lower() for score in scores]
        for name in names:
            if names.count(name) > 1 or name in ("subject_id", "prediction_date") or name.endswith("age and sex"):
                raise ValueError(f"the name '{name}' is taken: give each score a `name` of its own")
        return scores

    @field_validator("capacity")
    @classmethod
    def _is_a_share(cls, capacity: float) -> float:
        if not 0 < capacity < 1:
            raise ValueError("give a share between 0 and 1, such as 0.02 for 2%")
        return capacity


class Range(Section):
    low: float
    """The smallest value to try."""
    high: float
    """The largest value to try."""
    log: bool = False
    """Whether values are drawn on a log scale."""

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be below `high`, and above 0 on a log scale")
        return self


class Tune(Section):
    trials: Annotated[int, Field(ge=1, le=100_000)] = 20
    """How many combinations of settings are tried."""
    space: dict[str, tuple[Any, ...] | Range] = {}
    """For each dotted key, a list of values or a range. By default the main settings of the backbone are searched."""


class Compare(Section):
    outcomes: tuple[Rule, ...] = ()
    """The outcomes to compare. An axis that is left out takes the study's own value."""
    windows: tuple[PositiveDays, ...] = ()
    """The horizons to compare, in days; for a `case_control` design, its windows."""
    backbones: tuple[Annotated[str, AfterValidator(lambda name: known_backbone(name, AUTO))], ...] = ()
    """The backbones to compare."""
    methods: tuple[Method, ...] = ()
    """The methods of adaptation to compare."""
    seeds: Annotated[tuple[Seed, ...], Field(max_length=MAX_SEEDS)] = ()
    """The training seeds of each combination, as a list or as a number of seeds."""
    vary: dict[str, tuple[Any, ...]] = {}
    """Further axes: for each dotted key, the values to compare."""
    metric: str = "auprc"
    """The metric that is tabulated and tested."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_of_seeds(cls, seeds: object) -> object:
        if not isinstance(seeds, int | str):
            return seeds
        if not (str(seeds).isdecimal() and int(seeds) <= MAX_SEEDS):
            raise ValueError(f"give a list of seeds, or how many to run, up to {MAX_SEEDS}")
        return tuple(range(int(seeds)))


class Retrain(Section):
    metric: Literal["brier", "auroc", "auprc", "log_loss"] = "brier"
    """The metric by which a challenger must beat the model in service."""
    claims_lag_days: Days | None = None
    """The days that claims take to arrive. By default it is estimated from the data. Every command uses it."""
    mlflow: str | None = None
    """An MLflow tracking URI to log each model to. It needs the `mlflow` extra."""
    approval: bool = False
    """Whether a winning model waits for the `approve` command before it goes into service."""


class Spark(Section):
    master: str | None = None
    """The address of a Spark cluster, such as `spark://spark-master:7077`."""
    memory: str = "6g"
    """The largest heap of the embedded Spark, such as `8g` or `1500m`."""
    conf: dict[str, str] = {}
    """Further Spark properties."""
    submit_args: tuple[str, ...] = ()
    """Further arguments of `spark-submit`."""

    @field_validator("memory")
    @classmethod
    def _as_spark_writes_it(cls, memory: str) -> str:
        size = re.fullmatch(r"(\d{1,7})([mgt])b?", memory.lower())
        if not size:
            raise ValueError("write a whole number and its unit with no space, such as 8g or 1500m")
        if int(size[1]) * 1024 ** "mgt".index(size[2]) < 512:
            raise ValueError("Spark needs at least 512m")
        return memory


class Ray(Section):
    address: str | None = None
    """The address of a Ray cluster's job server, such as `http://ray-head:8265`."""
    workers: PositiveInt | None = None
    """The number of training workers. Embedded, the default is one, or one for each GPU."""
    gpus: bool | None = None
    """Whether networks are fitted on GPUs. By default they are if there are any."""
    cpus_per_worker: PositiveInt | None = None
    """The cores of each worker. Embedded, the default is half of the machine's, and eight at most."""


class Study(Section):
    name: str = Field("study", min_length=1)
    """The study's name. Its models in service are kept under this name, so a new name starts a new history."""
    seed: Seed = 0
    """The seed of every random choice, including which subjects are kept for testing."""
    source: Source
    """Where the records are, and how to read them."""
    cohort: Cohort
    """Who gets a prediction, on which dates, and what counts as the outcome."""
    features: Features = Features()
    """Which parts of a subject's record are the model's inputs."""
    shift: Shift | Literal["auto"] | None = None
    """A known change in the data, to adapt to and to test after. `auto` takes the strongest one that `drift` finds."""
    train: Train = Train()
    """Which model is fitted, and how."""
    evaluate: Evaluate = Evaluate()
    """What the model is compared with, and for which groups its accuracy is reported."""
    tune: Tune | None = None
    """A search for the best settings. If the study has one, every fit searches first."""
    compare: Compare | None = None
    """A grid of studies, which the `compare` command fits and tabulates."""
    retrain: Retrain = Retrain()
    """How a retraining run chooses the model in service."""
    spark: Spark = Spark()
    """Where Spark runs. By default it is embedded on this machine."""
    ray: Ray = Ray()
    """Where Ray runs. By default it is embedded on this machine."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        design = self.cohort.design.kind
        if self.train.survival and design == "case_control":
            raise ValueError("a survival model needs follow-up times: use a landmark or horizon design")
        if self.train.survival and self.cohort.outcome is None:
            raise ValueError(
                "a survival model needs follow-up times, which a file's labels lack: give `cohort.outcome`"
            )
        if self.shift and design == "horizon":
            raise ValueError("a horizon design has no splits by date, so it takes no `shift`")
        if self.shift and self.cohort.folds:
            raise ValueError("`cohort.folds` splits by subject alone, so it cannot be used with `shift`")
        if isinstance(self.shift, Shift) and self.shift.random_post_split and design != "case_control":
            raise ValueError("`shift.random_post_split` belongs to the case_control design")
        return self

    @property
    def dated_shift(self) -> Shift | None:
        return self.shift if isinstance(self.shift, Shift) else None

    @property
    def lookback_days(self) -> int | None:
        """The window over which shift is measured. It is fixed where histories grow from date to date."""
        if self.cohort.design.kind not in ("landmark", "table"):
            return None
        return self.dated_shift.lookback_days if self.dated_shift else 365

    @property
    def trusted(self) -> tuple[str, ...]:
        """Every class that the study names, in `train` or as a backbone to try."""
        searched = self.tune.space.get("train.backbone", ()) if self.tune else ()
        tried = (*(self.compare.backbones if self.compare else ()), *(searched if isinstance(searched, tuple) else ()))
        return (*self.train.trusted, *(name for name in tried if is_plugin(str(name))))

    @property
    def training_seed(self) -> int:
        return self.seed if self.train.seed is None else self.train.seed

    def dump(self, *sections: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(sections) or None)
