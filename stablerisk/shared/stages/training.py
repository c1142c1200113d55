"""What the Ray stages are asked and answer: train, contest, tune, compare, score and explain."""

import datetime
from typing import Any, Literal, Self

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.cohort import CohortTables
from stablerisk.shared.stages.drift import CrosswalkResult, Move
from stablerisk.shared.stages.evaluation import (
    CodeShift,
    GroupMetrics,
    Lead,
    Metrics,
    OutcomeDrift,
    SplitStatistics,
    TestDetails,
)
from stablerisk.shared.stages.monitoring import FollowedRows, Level
from stablerisk.shared.stages.scores import ScoreTable
from stablerisk.shared.storage.workspace import stage_key
from stablerisk.shared.study.model import Evaluate, Range, Ray
from stablerisk.shared.study.settings import Features, Train

Challenger = Literal["recalibrated", "retrained", "updated"]
REASONS = ("reason_1", "reason_2", "reason_3")


class PretrainingCohort(Input):
    cohort: CohortTables
    horizon_days: int
    shared_dates: bool


class Population(Input):
    """The eligible population before and after the shift, of whom one subject in `one_in` is read."""

    cohort: CohortTables
    one_in: int


class Fit(Input):
    """Everything that decides a fitted model. `train` has its seed filled in and names no file."""

    cohort: CohortTables
    features: Features
    # If not, `features.kinds` holds those of the source, and the cohort may lack some.
    kinds_are_stated: bool = True
    train: Train
    design: str
    horizon_days: int
    # The window over which shift is measured.
    lookback_days: int | None
    has_shift: bool
    # The rows lie on a calendar of dates that subjects share.
    shared_dates: bool
    # The design has as many controls as cases.
    balanced: bool
    crosswalk: CrosswalkResult | None = None
    population: Population | None = None
    pretraining: PretrainingCohort | None = None
    # A digest of the code of the user's own classes.
    plugin_code: str | None = None

    def with_settings(self, settings: dict[str, Any]) -> Self:
        """With values under dotted keys such as `train.weights.latent`."""
        content = self.model_dump(mode="json")
        for key, value in settings.items():
            *sections, name = key.split(".")
            section = content
            for each in sections:
                section = section[each]
            section[name] = value
        return self.model_validate(content)


class ComingFit(Input):
    """Enough of a fit to start its workers ahead of it."""

    ray: Ray
    neural: bool


class AutoStep(Result):
    remedy: str
    kept: bool
    why: str


class AutoChoice(Result):
    chosen: str
    why: str
    steps: list[AutoStep] = []


class Candidate(Result):
    name: str
    share: float
    # On the rows that the shares were chosen on.
    log_loss: float


class Selection(Result):
    """What `train.backbone: auto` fitted, and the slope that it put on the blend's log odds."""

    candidates: list[Candidate]
    slope: float


class Gains(Result):
    """The model's lead over plain boosting, in two parts that add up to it."""

    # The unadapted model less boosting, and the model less the unadapted one. None where the two are one model.
    backbone: Lead | None
    adaptation: Lead | None


class Weighting(Result):
    """How the rows' weights were learned. A discriminator's weights have no target, gaps or steps."""

    # The eligible population on the last day to adapt in, or the cohort's own `adapt` rows.
    target: Literal["population", "adapt"] | None = None
    target_people: int = 0
    # The gap to the target at each step, as a multiple of what sampling noise alone would give.
    gaps: list[float] = []
    steps: int | None = None
    # Why every weight is 1, as a clause.
    why_equal: str | None = None


class Member(Result):
    backbone: str
    share: float
    # Labelled training rows that it never saw, because boosting takes only so many of a class.
    rows_left_out: int = 0


class Pretrained(Result):
    rows: int
    finetuned: bool


class Recalibration(Result):
    """The prediction dates whose labels set the model's level."""

    first_date: datetime.date
    last_date: datetime.date
    slope: bool


class Procedure(Result):
    """What was done to fit a model, for its card."""

    method: str
    members: list[Member]
    training_rows: int
    vocabulary_size: int
    # Whether the weights for censoring depend on the record, and not on the date alone.
    censoring_modelled: bool
    pretrained: Pretrained | None = None
    selection: Selection | None = None
    auto: AutoChoice | None = None
    weighting: Weighting | None = None
    crosswalk: list[Move] | None = None
    recalibration: Recalibration | None = None


class TrainResult(Result):
    procedure: Procedure
    # Every split that has both classes among its matured labels.
    metrics: dict[str, Metrics]
    threshold: float
    tests: dict[str, TestDetails]
    # By test split, if there are baselines.
    gains: dict[str, Gains] = {}
    by_month: list[GroupMetrics]
    statistics: dict[str, SplitStatistics]
    outcome_drift: OutcomeDrift | None
    code_shift: CodeShift | None
    workers: int
    device: str


class TrainRequest(Request[TrainResult]):
    stage = "train"
    engine = "ray"
    result_type = TrainResult
    products = ("model", "predictions")

    fit: Fit
    evaluate: Evaluate
    scores: ScoreTable | None = None
    # The study's own seed, which the bootstrap uses.
    seed: int
    baselines: bool
    simulated: bool
    # Workers draw their own batches, so their number changes the model a little.
    workers: int | None


class RecentContest(Result):
    """On the testing subjects' follow-up between two days, matured or not. No model's level counts."""

    first_day: datetime.date
    last_day: datetime.date
    # `updated` is the retrained model, fine-tuned on the fitting subjects' follow-up between the same days.
    challenger: Literal["retrained", "updated"]
    # Over the model in service, in standard errors of the log loss.
    lead: float
    has_won: bool


class ContestResult(Result):
    """The winner, if there is one, is in the stage's `model` folder."""

    winner: Challenger | None
    # Why it won or why none did, as a clause: "the retrained model had a better brier".
    reason: str
    # The version that a recalibrated winner was made from.
    recalibrates: str | None = None
    # By `in service`, `recalibrated` and `retrained`, each at its own threshold. Empty if the events were too few.
    metrics: dict[str, Metrics] = {}
    thresholds: dict[str, float] = {}
    # Each challenger less the model in service.
    leads: dict[str, Lead] = {}
    # Of a challenger that won, on the rows of its `metrics`.
    details: TestDetails | None = None
    # How the retrained challenger was fitted.
    procedure: Procedure | None = None
    # False if too few labels were older than the judged ones, so that models were judged on other subjects alone.
    judged_on_later_dates: bool = False
    # After the verdict, the winner's intercept is set from the latest whole years, the judged date included.
    recalibration: Recalibration | None = None
    # What the follow-up so far then showed of the winner, if that moved its intercept.
    level: Level | None = None
    recent: RecentContest | None = None
    # The winner's mean risk on the latest rows, over that of the model in service.
    risk_ratio: float | None = None
    warnings: list[str] = []


class Monitoring(Input):
    """What a contest takes over from the monitoring that came before it."""

    followed: FollowedRows
    # Of the model in service.
    level: Level | None
    # Missing claims, or an outcome that is no longer coded, look like a fall in risk.
    data_is_in_doubt: bool

    @property
    def needs_repair(self) -> bool:
        return self.level is not None and self.level.needs_repair


class ContestRequest(Request[ContestResult]):
    stage = "contest"
    engine = "ray"
    result_type = ContestResult

    fit: Fit
    as_of: datetime.date
    judged_from: datetime.date
    # The folder of the model in service, and a digest of what a person may have edited there.
    in_service: str | None
    in_service_edits: str | None
    metric: Literal["brier", "auroc", "auprc", "log_loss"]
    seed: int
    simulated: bool
    # Each line of models owns its folders, so that pruning one leaves the others whole.
    line: str
    evaluate: Evaluate = Evaluate()
    scores: ScoreTable | None = None
    monitoring: Monitoring | None = None
    crosswalk_is_edited: bool = False


class Trial(Result):
    settings: dict[str, Any]
    loss: float
    finished: bool


class TuneResult(Result):
    best: dict[str, Any]
    loss: float
    trials: list[Trial]


class TuneRequest(Request[TuneResult]):
    stage = "tune"
    engine = "ray"
    result_type = TuneResult

    fit: Fit
    space: dict[str, tuple[Any, ...] | Range]
    trials: int
    seed: int
    # In a retraining run, the search keeps off the dates that the contest judges on.
    judged_from: datetime.date | None = None


class Cell(Input):
    """One fit of a grid."""

    fit: Fit
    fold: int | None
    by: tuple[str, ...]
    bootstrap: int

    @property
    def file_name(self) -> str:
        return f"{stage_key('cell', self.model_dump(mode='json'))}.json"


# By metric: the figure itself, and then its value in each bootstrap resample. All cells draw a patient alike.
Resamples = dict[str, list[float]]


class CellResult(Result):
    metrics: dict[str, Metrics]
    # `test_post` if the cohort has one, else `test_pre`. `resamples` and `groups` are of this split.
    tested_split: str
    too_few_people: bool
    resamples: Resamples
    # By a name such as `sex=F`.
    groups: dict[str, Resamples]
    statistics: dict[str, SplitStatistics]
    procedure: Procedure
    code_shift: CodeShift | None


class CompareResult(Result):
    cells: int


class CompareRequest(Request[CompareResult]):
    """Each cell leaves its own `CellResult` in the stage's folder, so a grid that was stopped goes on from there."""

    stage = "compare"
    engine = "ray"
    result_type = CompareResult

    cells: tuple[Cell, ...]


class ScoreResult(Result):
    rows: int
    unseen_share: float


class ScoreRequest(Request[ScoreResult]):
    stage = "score"
    engine = "ray"
    result_type = ScoreResult
    products = ("predictions",)

    cohort: CohortTables
    rows: int
    model: str
    model_edits: str | None


class ReasonsResult(Result):
    rows: int


class ReasonsRequest(Request[ReasonsResult]):
    """The main reasons of each row whose risk is at least `least_risk`."""

    stage = "reasons"
    engine = "ray"
    result_type = ReasonsResult
    products = ("reasons",)

    scored: ScoreRequest
    least_risk: float


class Factor(Result):
    feature: str
    description: str
    group: Literal["all", "F", "M"]
    importance: float
    patients: int


class Contribution(Result):
    feature: str
    description: str
    days_before: int
    contribution: float


class SubjectExplanation(Result):
    probability: float
    entries: list[Contribution]


class ExplainResult(Result):
    # Whether contributions add up to the log odds. If not, they come from taking codes away.
    exact: bool
    contribution: Literal["total", "mean"]
    factors: list[Factor]
    # The sample that the factors' `patients` are among.
    patients: int
    subject: SubjectExplanation | None = None


class ExplainRequest(Request[ExplainResult]):
    stage = "explain"
    engine = "ray"
    result_type = ExplainResult

    cohort: CohortTables
    subjects: int
    model: str
    model_edits: str | None
    # A code's total contribution to a patient, or its mean over the visits that have it.
    contribution: Literal["total", "mean"]
    subject: str | None = None
    # Without a subject, show the tested case with the highest score.
    example_case: bool = False
