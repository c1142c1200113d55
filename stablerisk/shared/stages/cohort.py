"""The cohort stage: who is predicted for on which date, with their labels, splits and weights."""

import datetime
from typing import Literal

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.ingest import Data
from stablerisk.shared.stages.own_numbers import StoredNumbers
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.model import Shift
from stablerisk.shared.study.settings import Kind

Purpose = Literal["study", "retraining", "scoring", "monitoring", "population"]


class AttritionStep(Result):
    step: str
    rows: int
    subjects: int


class SplitCounts(Result):
    rows: int
    subjects: int
    positives: int
    censored: int
    women: int
    # Sums over the rows, of age and of visits.
    years: int
    visits: int
    # The labels that fitting may know.
    usable_positives: int
    usable_negatives: int


class Balance(Result):
    """A covariate's standardised mean difference, before and after matching."""

    covariate: str
    before: float | None
    after: float | None


class Matching(Result):
    cases: int
    cases_without_control: int
    balance: list[Balance] = []


class YearMatches(Result):
    year: int
    # `icd9`, `icd10`, or `other` for every other system and for events without a code.
    version: Literal["icd9", "icd10", "other"]
    subjects: int


class RuleMatches(Result):
    """The subjects of the whole source with an event that some part of a rule matches."""

    role: Literal["outcome", "index", "require", "exclude", "exclude_ever"]
    name: str
    by_year: list[YearMatches]


class OutcomeRate(Result):
    date: datetime.date
    events: int
    rate: float


class RateChange(Result):
    date: datetime.date
    before: float
    after: float
    p: float


class OutcomeRates(Result):
    rates: list[OutcomeRate]
    change: RateChange | None


class CohortResult(Result):
    attrition: list[AttritionStep]
    splits: dict[str, SplitCounts]
    matching: Matching | None
    rule_matches: list[RuleMatches]
    # None for the designs that choose their cases, whose rates say nothing.
    outcome_rates: OutcomeRates | None
    # The first date of `test_post`, where it is the latest matured rows and no `shift` dates it.
    judged_from: datetime.date | None


class Span(Input):
    """What the source's records cover."""

    start: datetime.date
    end: datetime.date
    complete: datetime.date
    lag_days: int
    has_paid_dates: bool
    has_enrolment: bool
    enrolment_believed_until: datetime.date

    def complete_until(self, as_of: datetime.date | None = None) -> datetime.date:
        """The last day whose claims had arrived by `as_of`. Only paid dates show what an earlier day lacked."""
        if as_of is None:
            return self.complete
        return min(self.complete, as_of - datetime.timedelta(days=self.lag_days if self.has_paid_dates else 0))


class CohortRequest(Request[CohortResult]):
    stage = "cohort"
    engine = "spark"
    result_type = CohortResult
    products = ("cohort", "code_counts")

    data: Data
    span: Span
    cohort: Cohort
    seed: int
    shift: Shift | None
    kinds: tuple[Kind, ...]
    code_length: int | None
    lookback_days: int | None
    purpose: Purpose = "study"
    # Nothing that became known later is seen.
    as_of: datetime.date | None = None
    # A survival model of a horizon design predicts at the index.
    survival: bool = False
    # The content of the file that a `table` design names.
    rows_digest: str | None = None


class CohortTables(Input):
    """What a Ray stage reads: a cohort's rows, and its subjects' events of some kinds."""

    folder: str
    data: Data
    kinds: tuple[Kind, ...]
    own_numbers: StoredNumbers | None = None
