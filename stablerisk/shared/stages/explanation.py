"""What the explain stage is asked, and answers."""

from typing import Literal

from stablerisk.shared.stages.base import Request, Result
from stablerisk.shared.stages.cohort import CohortTables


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
