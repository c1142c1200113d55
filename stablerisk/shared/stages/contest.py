"""What the contest of a retraining run is asked, and answers."""

import datetime
from typing import Literal

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.evaluation import (
    Lead,
    Metrics,
    TestDetails,
)
from stablerisk.shared.stages.monitoring import FollowedRows, Level
from stablerisk.shared.stages.scores import ScoreTable
from stablerisk.shared.stages.training import Fit, Procedure, Recalibration
from stablerisk.shared.study.model import Evaluate

Challenger = Literal["recalibrated", "retrained", "updated"]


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
