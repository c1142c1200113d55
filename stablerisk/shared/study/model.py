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
    # What `explain` ranks by: a code's total contribution to a patient, or its mean over the visits that have it.
    contribution: Literal["total", "mean"] = "total"
    scores: tuple[Score, ...] = ()
    # The share of patients that a team can act on.
    capacity: float = 0.05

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
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be below `high`, and above 0 on a log scale")
        return self


class Tune(Section):
    trials: Annotated[int, Field(ge=1, le=100_000)] = 20
    space: dict[str, tuple[Any, ...] | Range] = {}


class Compare(Section):
    outcomes: tuple[Rule, ...] = ()
    windows: tuple[PositiveDays, ...] = ()
    backbones: tuple[Annotated[str, AfterValidator(lambda name: known_backbone(name, AUTO))], ...] = ()
    methods: tuple[Method, ...] = ()
    seeds: Annotated[tuple[Seed, ...], Field(max_length=MAX_SEEDS)] = ()
    vary: dict[str, tuple[Any, ...]] = {}
    metric: str = "auprc"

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
    # Without it, the lag is estimated from the data.
    claims_lag_days: Days | None = None
    mlflow: str | None = None
    # A winner waits for `approve`.
    approval: bool = False


class Spark(Section):
    master: str | None = None
    memory: str = "6g"
    conf: dict[str, str] = {}
    submit_args: tuple[str, ...] = ()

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
    workers: PositiveInt | None = None
    gpus: bool | None = None
    cpus_per_worker: PositiveInt | None = None


class Study(Section):
    name: str = Field("study", min_length=1)
    seed: Seed = 0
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
