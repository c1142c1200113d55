"""The stages that watch a model in service: the volume of claims, and the model against the follow-up so far."""

import datetime
from typing import Literal

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.cohort import CohortTables
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.ingest import Data

# Enough for three earlier years of each season.
YEARS_WATCHED = 4
# A row's recent care, in which visits and unknown codes are counted.
RECENT_DAYS = 90
# Less of a month than this says more about the pace of payment than about care.
LEAST_COMPLETE = 0.4
# A new model whose mean risk differs by this factor from the last one's upsets any fixed cut-off.
MATERIAL_CHANGE = 1.1


class Volume(Result):
    """A count for each of the result's months."""

    by: Literal["file", "setting"]
    name: str
    claims: list[int]
    # Those of them that were known a year before the as-of date.
    known_a_year_ago: list[int]


class VolumeResult(Result):
    months: list[datetime.date]
    # Enrolled in the middle of each month; 0 without enrolment.
    members: list[int]
    series: list[Volume]


class VolumeRequest(Request[VolumeResult]):
    stage = "volume"
    engine = "spark"
    result_type = VolumeResult

    data: Data
    # The kind of file, by the file's id.
    file_kinds: dict[str, str]
    first_day: datetime.date
    last_day: datetime.date
    known_by: datetime.date


class FollowedRows(Input):
    """A monitoring cohort, whose rows are followed to `last_day`, past the days whose claims are complete."""

    cohort: CohortTables
    rows: int
    shared_dates: bool
    last_day: datetime.date
    complete_until: datetime.date


class OutcomeMonth(Result):
    month: datetime.date
    # Of rows. Where horizons overlap, one person's event counts for several.
    observed: int
    people: int
    # By the model, before `season` and `completion` are allowed for.
    expected: float
    season: float
    # The share of the month's events that should be known by now.
    completion: float
    ratio: Estimate


class Level(Result):
    """Observed over expected events from `since` to the month `until`, allowing for season and late claims."""

    since: datetime.date
    until: datetime.date
    ratio: Estimate
    people: int
    # Beyond chance, at a threshold for years of monthly looks.
    is_off: bool
    # Whether a retraining run should move the model's intercept, and by how much.
    needs_repair: bool
    intercept_change: float


class Scores(Result):
    """Of the rows of a prediction date. Where subjects have dates of their own, it stands for a quarter."""

    date: datetime.date
    people: int
    mean: float
    # The 10th, 50th and 90th percentiles.
    percentiles: list[float]
    # The population stability index against the date nearest to a year earlier, less what chance would give.
    shift: float | None
    visits: float
    unknown_share: float


class Accuracy(Result):
    """Of a prediction date whose horizon has ended. The AUROC is that of the testing subjects."""

    date: datetime.date
    cases: int
    others: int
    observed: float
    predicted: float
    auroc: Estimate | None


class GroupHealth(Result):
    by: str
    group: str
    scores: Scores | None
    accuracy: Accuracy | None
    # Over the last twelve months.
    people_with_outcome: int
    ratio: Estimate | None
    # The group's ratio over everyone else's, in the last six months over the months before.
    change: Estimate | None
    changed_since: datetime.date | None


class MonitorResult(Result):
    months: list[OutcomeMonth] = []
    level: Level | None = None
    scores: list[Scores] = []
    accuracy: list[Accuracy] = []
    groups: list[GroupHealth] = []


class MonitorRequest(Request[MonitorResult]):
    stage = "monitor"
    engine = "ray"
    result_type = MonitorResult

    followed: FollowedRows
    model: str
    model_edits: str | None
    by: tuple[str, ...]
