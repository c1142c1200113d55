"""A study: everything that decides a result, validated and frozen."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from dateutil.relativedelta import relativedelta
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from stablerisk.shared.study.rules import Rule
from stablerisk.shared.study.section import Section
from stablerisk.shared.study.settings import Backbone, Features, Method, Train
from stablerisk.shared.study.source import Source

# A subject's draw, from 0 to 1, puts it in `train`, then `valid`, then on the testing side.
TRAIN_BELOW, FITTING_BELOW = 0.6, 0.8
Day = date
Days = Annotated[int, Field(ge=0, le=40_000)]
PositiveDays = Annotated[int, Field(ge=1, le=40_000)]
MatchKey = Literal["sex", "birth_year", "visits", "month", "first_age", "record_years"]


class Landmark(Section):
    kind: Literal["landmark"]
    horizon_days: PositiveDays
    dates: tuple[date, ...] = ()
    every_months: PositiveInt | None = None
    start: date | None = None
    index: Rule | None = None
    offset_days: Days = 0

    @model_validator(mode="after")
    def _one_kind_of_date(self) -> Self:
        if bool(self.dates or self.every_months) == bool(self.index):
            raise ValueError("a landmark design takes `dates` or `every_months`, or else an `index`")
        return self

    def calendar(self, data_start: date, until: date) -> list[date]:
        """`every_months` rolls on from the last of `dates`, else from `start`, else from a year into the data."""
        days = set(self.dates)
        if self.every_months:
            first = max(days, default=self.start or data_start.replace(day=1) + relativedelta(years=1))
            step = 0
            while (day := first + relativedelta(months=step)) <= until:
                days.add(day)
                step += self.every_months
        return sorted(days)


class CaseControl(Section):
    kind: Literal["case_control"]
    # 0 would put the outcome's own claim into the history.
    window_days: PositiveDays
    controls: PositiveInt = 1
    match_on: tuple[MatchKey, ...] = ("sex", "birth_year", "visits", "month")
    coarsen: dict[MatchKey, PositiveInt] = {}

    @model_validator(mode="after")
    def _coarsens_what_it_matches(self) -> Self:
        if stray := set(self.coarsen) - (set(self.match_on) - {"sex"}):
            raise ValueError(f"`coarsen` names {', '.join(sorted(stray))}, which is not a number in `match_on`")
        return self


class Horizon(Section):
    kind: Literal["horizon"]
    index: Rule
    index_at: Literal["last", "first"] = "last"
    horizon_days: PositiveDays
    min_lead_days: Days = 0
    mask_days: PositiveDays = 182
    min_follow_up_days: Days = 0
    match: Literal["none", "propensity"] = "none"


class Cohort(Section):
    outcome: Rule
    design: Annotated[Landmark | CaseControl | Horizon, Field(discriminator="kind")]
    require: tuple[Rule, ...] = ()
    exclude: tuple[Rule, ...] = ()
    exclude_ever: tuple[Rule, ...] = ()
    min_visits: NonNegativeInt = 1
    min_age: NonNegativeInt | None = None
    max_age: NonNegativeInt | None = None
    min_history_days: Days = 0
    folds: Annotated[int, Field(ge=2, le=100)] | None = None

    @model_validator(mode="after")
    def _landmark_ignores_the_future(self) -> Self:
        if self.exclude_ever and self.design.kind == "landmark":
            raise ValueError("`exclude_ever` lets later events decide who is eligible; a landmark study uses `exclude`")
        return self

    @property
    def horizon_days(self) -> int:
        return self.design.window_days if isinstance(self.design, CaseControl) else self.design.horizon_days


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
    claims_lag_days: Days = 0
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
