"""The `cohort` section of a study: who is predicted for, when, and what."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from dateutil.relativedelta import relativedelta
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from stablerisk.shared.study.implications import implies, needs_a_match
from stablerisk.shared.study.rules import AnyRule, Days, PaidAbove, PositiveDays, Rule, is_event, leaves, walk
from stablerisk.shared.study.section import Section

MatchKey = Literal["sex", "birth_year", "visits", "month", "first_age", "record_years"]
Role = Literal["outcome", "index", "require", "exclude", "exclude_ever"]
# A shorter record cannot tell a new condition from one that the subject arrived with.
HISTORY_FOR_A_FIRST_EVER = 365
Age = Annotated[int, Field(ge=0, le=150)]


class Landmark(Section):
    kind: Literal["landmark"]
    """Predicts on given dates from what was known then. Use this design for a model that goes into service."""
    horizon_days: PositiveDays
    """The days after the prediction date within which the outcome counts."""
    dates: tuple[date, ...] = ()
    """The prediction dates."""
    every_months: Annotated[int, Field(ge=1, le=1200)] | None = None
    """The months between prediction dates, which go on from the last of `dates` or from `start`."""
    start: date | None = None
    """The first of the dates of `every_months`. By default it is a year after the data begins."""
    index: Rule | None = None
    """An event, such as `admission`, that gives each subject a prediction date of their own."""
    offset_days: Days = 0
    """The days from the index event to the prediction date."""
    each: bool = False
    """Whether every index event gets a row, and not only a subject's first."""

    @model_validator(mode="after")
    def _one_kind_of_date(self) -> Self:
        if bool(self.dates or self.every_months) == bool(self.index):
            raise ValueError("a landmark design takes `dates` or `every_months`, or else an `index`")
        if not self.index and (self.each or self.offset_days):
            raise ValueError("`each` and `offset_days` need an `index`; with calendar dates, leave them out")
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
    """Matches each case with controls, as Lee, Yin and Zhang (2023) do. It ranks patients and gives no absolute
    risk."""
    # 0 would put the outcome's own claim into the history.
    window_days: PositiveDays
    """The days from the end of the history to the outcome, or to a control's last event."""
    controls: PositiveInt = 1
    """The most controls for each case."""
    match_on: tuple[MatchKey, ...] = ("sex", "birth_year", "visits", "month")
    """What a case and its controls must have in common."""
    coarsen: dict[MatchKey, PositiveInt] = {}
    """The width of the bands in which a number is matched, such as `{birth_year: 5}`."""

    @model_validator(mode="after")
    def _coarsens_what_it_matches(self) -> Self:
        if stray := set(self.coarsen) - (set(self.match_on) - {"sex"}):
            raise ValueError(f"`coarsen` names {', '.join(sorted(stray))}, which is not a number in `match_on`")
        return self


class Horizon(Section):
    kind: Literal["horizon"]
    """Follows subjects from an index event and hides the end of each record. It gives no absolute risk."""
    index: Rule
    """The event from which each subject is followed."""
    index_at: Literal["last", "first"] = "last"
    """Whether an index rule with a `count` is dated at its last match or its first."""
    horizon_days: PositiveDays
    """The days after the index within which the outcome counts."""
    min_lead_days: Days = 0
    """Subjects whose outcome comes sooner than this after the index are left out."""
    mask_days: PositiveDays = 182
    """The days before the outcome, or before the end of follow-up, that are hidden from the model."""
    min_follow_up_days: Days = 0
    """Subjects who were followed for fewer days after the index are left out."""
    match: Literal["none", "propensity"] = "none"
    """Whether cases and controls are matched one to one on a propensity score of their visits."""


class Table(Section):
    """The user's own rows: `subject_id`, `prediction_date` and, in place of an outcome, `label`."""

    kind: Literal["table"]
    """Takes the subjects and prediction dates from your own file."""
    file: str
    """A CSV or Parquet file with `subject_id`, `prediction_date` and perhaps `label`, or a MEDS label file."""
    horizon_days: PositiveDays
    """The days after the prediction date within which the outcome counts."""


class Cohort(Section):
    outcome: Rule | None = None
    """What is predicted. Only a `table` design whose file has labels can do without it."""
    design: Annotated[Landmark | CaseControl | Horizon | Table, Field(discriminator="kind")]
    """How prediction dates are chosen and rows are labelled."""
    require: tuple[Rule, ...] = ()
    """Rules that a subject must have met, by what was known on the prediction date."""
    exclude: tuple[Rule, ...] = ()
    """Rules that a subject must not have met, by what was known on the prediction date."""
    exclude_ever: tuple[Rule, ...] = ()
    """Rules that a subject must never meet. Only `case_control` and `horizon` designs may look ahead so."""
    min_visits: NonNegativeInt = 1
    """The fewest visits known on the prediction date. For a `table` design the default is 0."""
    min_age: Age | None = None
    """The youngest age on the prediction date, in completed years."""
    max_age: Age | None = None
    """The oldest age on the prediction date, in completed years."""
    min_history_days: Days | None = None
    """The days of follow-up needed before the date. A landmark study needs 365 by default, or its washout if that is
    shorter, and none for `death`."""
    washout_days: Days | None = None
    """Whoever had the outcome in these days is left out. By default that is all of history, but 0 days for `admission`,
    `emergency_visit` and `paid_above`, which recur."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """The number of cross-validation folds for `compare`, drawn by subject or by matched set."""

    @model_validator(mode="before")
    @classmethod
    def _own_rows_need_no_visit(cls, written: Any) -> Any:
        design = written.get("design") if isinstance(written, dict) else None
        if isinstance(design, Table) or (isinstance(design, dict) and design.get("kind") == "table"):
            return {"min_visits": 0, **written}
        return written

    @field_validator("require", "exclude", "exclude_ever", mode="before")
    @classmethod
    def _one_rule_is_a_list(cls, written: Any) -> Any:
        return (written,) if isinstance(written, str | dict) else written

    @property
    def horizon_days(self) -> int:
        return self.design.window_days if isinstance(self.design, CaseControl) else self.design.horizon_days

    @property
    def index(self) -> AnyRule | None:
        return self.design.index if isinstance(self.design, Landmark | Horizon) else None

    @property
    def rules(self) -> list[tuple[Role, AnyRule]]:
        by_role: dict[Role, tuple[AnyRule | None, ...]] = {
            "outcome": (self.outcome,),
            "index": (self.index,),
            "require": self.require,
            "exclude": self.exclude,
            "exclude_ever": self.exclude_ever,
        }
        return [(role, rule) for role, rules in by_role.items() for rule in rules if rule]

    @property
    def washout(self) -> int | None:
        """The days up to a row's date in which a match of the outcome leaves it out. None is all of history."""
        if self.washout_days is not None:
            return self.washout_days
        if self.outcome is None:
            return 0
        # No one who has a row has died, so death beside an admission does not make that a first-ever one.
        living = [leaf for leaf in leaves(self.outcome) if not is_event(leaf, "death")]
        recurs = [isinstance(leaf, PaidAbove) or is_event(leaf, "admission", "emergency_visit") for leaf in living]
        return 0 if recurs and all(recurs) else None

    @property
    def history_days(self) -> int:
        """The days of follow-up that a row needs before its date."""
        if self.min_history_days is not None:
            return self.min_history_days
        if not isinstance(self.design, Landmark) or self.outcome is None:
            return 0
        if all(is_event(leaf, "death") for leaf in leaves(self.outcome)):
            return 0
        return HISTORY_FOR_A_FIRST_EVER if self.washout is None else min(self.washout, HISTORY_FOR_A_FIRST_EVER)

    @model_validator(mode="after")
    def _suits_the_design(self) -> Self:
        kind = self.design.kind
        if self.outcome is None and kind != "table":
            raise ValueError("`outcome` is missing; only a `table` design, whose file has labels, can do without")
        if self.outcome is None and self.washout_days:
            raise ValueError("`washout_days` needs an `outcome` to look for")
        if isinstance(self.outcome, PaidAbove) and self.washout_days:
            raise ValueError(
                "`paid_above` is a total over the horizon, which has no earlier match: drop `washout_days`"
            )
        if self.exclude_ever and kind in ("landmark", "table"):
            raise ValueError(f"`exclude_ever` lets later events decide who is eligible; a {kind} study uses `exclude`")
        if self.washout is not None and kind in ("case_control", "horizon"):
            raise ValueError(
                f"a {kind} design is for a first-ever outcome: for `washout_days`, or an outcome that recurs, "
                "use a landmark design"
            )
        return self

    @model_validator(mode="after")
    def _rules_suit_their_roles(self) -> Self:
        for role, rule in self.rules:
            if role not in ("require", "exclude") and any(each.last_days for each in walk(rule)):
                raise ValueError(f"`last_days` counts back from a row's date, so `{role}` cannot have it: leave it out")
            if any(isinstance(leaf, PaidAbove) and (role != "outcome" or leaf is not rule) for leaf in leaves(rule)):
                raise ValueError("`paid_above` can only be the whole of `outcome`")
            if role in ("index", "require") and any(is_event(leaf, "death") for leaf in leaves(rule)):
                raise ValueError(f"rows are of the living, so `{role}` cannot be `death`: make it the `outcome`")
        return self

    @model_validator(mode="after")
    def _someone_is_eligible(self) -> Self:
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            raise ValueError("`min_age` is above `max_age`, so no one is eligible: swap them")
        for role, rule in self.rules:
            if role not in ("index", "require"):
                continue
            if any(implies(rule, excluded) for excluded in (*self.exclude, *self.exclude_ever)):
                raise ValueError(f"whoever meets `{role}` is also excluded: drop or narrow one of the two rules")
            if self._washes_out(role, rule):
                raise ValueError(
                    f"whoever meets `{role}` has had the outcome, and is left out for that. For an outcome that "
                    "recurs, set `washout_days: 0` in a landmark design; otherwise change one of the two rules"
                )
        if self.outcome and any(implies(self.outcome, excluded) for excluded in self.exclude_ever):
            raise ValueError("`exclude_ever` leaves out everyone who has the outcome: use `exclude`")
        return self

    def _washes_out(self, role: Role, rule: AnyRule) -> bool:
        if self.outcome is None or self.washout == 0:
            return False
        if role == "index" and isinstance(self.design, Landmark) and self.washout is not None:
            return self.design.offset_days < self.washout and needs_a_match(rule, leaves(self.outcome))
        return needs_a_match(rule, leaves(self.outcome), self.washout)
