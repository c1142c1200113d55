"""What scoring and a work list's reasons are asked, and answer."""

from stablerisk.shared.stages.base import Request, Result
from stablerisk.shared.stages.cohort import CohortTables

REASONS = ("reason_1", "reason_2", "reason_3")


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
