"""The validate stage: a frozen model on another site's or period's rows."""

import datetime
from typing import ClassVar

from stablerisk.shared.stages.base import Request, Result
from stablerisk.shared.stages.cohort import CohortTables
from stablerisk.shared.stages.evaluation import GroupMetrics, Lead, Metrics, TestDetails
from stablerisk.shared.stages.scores import ScoreTable
from stablerisk.shared.study.model import Evaluate

UNKNOWN_CODES = "Codes unknown to the model"


class Spread(Result):
    mean: float
    sd: float


class Population(Result):
    """Labelled rows in aggregate. It is kept in a model's folder, so what rests on a few people is left out."""

    # A date that only a few people have is moved to the start, or the end, of its month.
    first_date: datetime.date
    last_date: datetime.date
    # Age, and the visits of the year up to a row's date.
    numbers: dict[str, Spread]
    # The outcome, each sex and age band, and the codes that the model does not know.
    shares: dict[str, float]
    # The share of rows with each code in the year up to their date. A code that is not listed has a lower one.
    codes: dict[str, float]
    least_code_share: float
    # By which a copy of the source is recognised. Each number is a sum over many people.
    sketch: list[int]


class Difference(Result):
    name: str
    is_share: bool
    # None for a code that is too rare to be listed on that side.
    fitted_on: float | None
    here: float | None
    # In pooled standard deviations. With a None, it is the least that the difference can be.
    standardised: float


class Differences(Result):
    fitted_from: datetime.date
    fitted_until: datetime.date
    overall: list[Difference]
    # The codes that differ most.
    codes: list[Difference]


class LocalRecalibration(Result):
    """Learned from the fitting subjects. Both models are judged on the testing subjects."""

    intercept: float
    slope: float
    learned_slope: bool
    before: Metrics
    after: Metrics
    lead: Lead


class ValidateResult(Result):
    metrics: Metrics
    details: TestDetails
    by_month: list[GroupMetrics]
    population: Population
    # Labelled rows that the model may have been fitted on.
    rows_left_out: int
    # None for a model whose folder does not describe its population.
    differences: Differences | None
    recalibration: LocalRecalibration | None
    warnings: list[str]


class ValidateRequest(Request[ValidateResult]):
    stage = "validate"
    engine = "ray"
    result_type = ValidateResult
    products: ClassVar[tuple[str, ...]] = ("predictions",)

    cohort: CohortTables
    # A copy in the workspace, in a folder that is named by its content.
    model: str
    evaluate: Evaluate
    scores: ScoreTable | None
    design: str
    shared_dates: bool
    seed: int
    simulated: bool
    # The source is where the model's own was.
    same_place: bool


class RecalibrateRequest(ValidateRequest):
    stage = "recalibrate"
    products = ("predictions", "model")
