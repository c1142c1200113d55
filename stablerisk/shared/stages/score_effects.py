"""The stage that says what each change in the codes did to a model's scores."""

import datetime

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.cohort import CohortTables


class Probe(Input):
    """The days on which to score around a change, and the codes that moved."""

    change: datetime.date
    before: datetime.date
    after: datetime.date
    # The same two days of the year before.
    usual_before: datetime.date
    usual_after: datetime.date
    features: tuple[str, ...]

    @property
    def days(self) -> list[datetime.date]:
        return [self.before, self.after, self.usual_before, self.usual_after]


class ScoreStep(Result):
    """Everyone's scores on one day and on a later one."""

    before: datetime.date
    after: datetime.date
    mean_before: float
    mean_after: float
    # The shares of people above the cut-off that picks the study's capacity on the first day.
    flagged_before: float
    flagged_after: float
    # Of recent codes.
    unknown_before: float
    unknown_after: float

    @property
    def ratio(self) -> float:
        return self.mean_after / self.mean_before


class ScoreEffect(Result):
    change: datetime.date
    # None where too few people could be scored.
    step: ScoreStep | None
    a_year_earlier: ScoreStep | None
    # What each moved code multiplies its holders' odds by. A code that the model does not read is left out.
    odds_ratios: dict[str, float]
    in_words: str = ""


class ScoreEffectsResult(Result):
    effects: list[ScoreEffect]


class ScoreEffectsRequest(Request[ScoreEffectsResult]):
    stage = "score_effects"
    engine = "ray"
    result_type = ScoreEffectsResult

    cohort: CohortTables
    rows: int
    model: str
    model_edits: str | None
    probes: tuple[Probe, ...]
    # A day stands for the rows of so many days up to it.
    period_days: int
    capacity: float
