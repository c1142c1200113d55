"""The `cohort` part of a study: who is predicted for, when, and what."""

from datetime import date
from typing import Annotated, Literal, Self

from dateutil.relativedelta import relativedelta
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from stablerisk.shared.study.rules import Rule
from stablerisk.shared.study.section import Section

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
