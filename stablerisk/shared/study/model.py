"""A study: everything that decides a result, validated and frozen."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from dateutil.relativedelta import relativedelta
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from stablerisk.shared.study.cohort import Cohort, Days, PositiveDays
from stablerisk.shared.study.rules import Rule
from stablerisk.shared.study.section import Section
from stablerisk.shared.study.settings import Backbone, Features, Method, Train
from stablerisk.shared.study.source import Source

# A subject's split hash, from 0 to 1, puts it in `train`, then `valid`, then on the testing side.
TRAIN_BELOW, FITTING_BELOW = 0.6, 0.8
Day = date


class Shift(Section):
    date: Day
    adapt_until: Day | None = None
    lookback_days: PositiveDays = 365
    random_post_split: bool = False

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
    by: tuple[str, ...] = ("sex", "age_band")


class Range(Section):
    low: float
    high: float
    log: bool = False


class Tune(Section):
    trials: PositiveInt = 20
    space: dict[str, tuple[Any, ...] | Range] = {}


class Compare(Section):
    outcomes: tuple[Rule, ...] = ()
    windows: tuple[PositiveDays, ...] = ()
    backbones: tuple[Backbone, ...] = ()
    methods: tuple[Method, ...] = ()
    seeds: tuple[NonNegativeInt, ...] = ()
    vary: dict[str, tuple[Any, ...]] = {}
    metric: str = "auprc"

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_of_seeds(cls, seeds: Any) -> Any:
        return tuple(range(int(seeds))) if isinstance(seeds, int | str) else seeds


class Retrain(Section):
    metric: Literal["brier", "auroc", "auprc", "log_loss"] = "brier"
    # Without it, the lag is estimated from the data.
    claims_lag_days: Days | None = None
    mlflow: str | None = None


class Spark(Section):
    master: str | None = None
    memory: str = "6g"
    conf: dict[str, str] = {}
    submit_args: tuple[str, ...] = ()


class Ray(Section):
    address: str | None = None
    workers: PositiveInt | None = None
    gpus: bool | None = None
    cpus_per_worker: PositiveInt | None = None


class Study(Section):
    name: str = Field("study", min_length=1)
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    source: Source
    cohort: Cohort
    features: Features = Features()
    shift: Shift | Literal["auto"] | None = None
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    tune: Tune | None = None
    compare: Compare | None = None
    retrain: Retrain = Retrain()
    spark: Spark = Spark()
    ray: Ray = Ray()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        design = self.cohort.design.kind
        if self.train.survival and design == "case_control":
            raise ValueError("a survival model needs follow-up times: use a landmark or horizon design")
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
        """The window over which shift is measured. Landmark histories grow from date to date, so theirs is fixed."""
        if self.cohort.design.kind != "landmark":
            return None
        return self.dated_shift.lookback_days if self.dated_shift else 365

    @property
    def training_seed(self) -> int:
        return self.seed if self.train.seed is None else self.train.seed

    def dump(self, *parts: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(parts) or None)
