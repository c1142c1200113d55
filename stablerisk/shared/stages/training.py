"""What a fit is given, and what the train stage is asked and answers."""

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
from stablerisk.shared.stages.scores import ScoreTable
from stablerisk.shared.study.model import Evaluate, Ray
from stablerisk.shared.study.settings import Features, Train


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
    history_days: int | None = None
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
