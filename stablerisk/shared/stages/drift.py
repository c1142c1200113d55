"""The stages that look at the whole population's codes, without labels: drift and the crosswalk."""

import datetime
from typing import Literal

from stablerisk.shared.stages.base import Request, Result
from stablerisk.shared.stages.ingest import Data
from stablerisk.shared.study.settings import Kind


class MovedCode(Result):
    feature: str
    description: str
    change: Literal["vanished", "fell", "rose", "appeared"]
    # Counts over three months on each side, and the ratio of their shares.
    before: float
    after: float
    ratio: float
    people_before: int
    people_after: int
    z: float
    q: float


class Change(Result):
    date: datetime.date
    score: float
    kinds: list[Literal["coding", "population"]]
    codes: list[MovedCode]
    # For the codes that moved most, a count for each of the result's months, and the people behind it.
    monthly_counts: dict[str, list[float]] = {}
    monthly_people: dict[str, list[int]] = {}


class DriftResult(Result):
    changes: list[Change] = []
    # Why no change could be looked for.
    note: str | None = None
    months: list[str] = []
    monthly_totals: list[float] = []
    # One for each month but the first.
    scores: list[float] = []
    alarm: float = 0.0


class DriftRequest(Request[DriftResult]):
    stage = "drift"
    engine = "spark"
    result_type = DriftResult
    products = ("monthly",)

    data: Data
    kinds: tuple[Kind, ...]
    code_length: int | None
    # The last day of care to count, and the last day on which an event may have become known.
    until: datetime.date
    as_of: datetime.date | None = None


class Move(Result):
    """From the crosswalk's date on, this share of a source code is read as the predecessor feature."""

    kind: str
    system: str
    code: str
    predecessor: str
    share: float
    evidence: float | None = None
    description: str = ""
    predecessor_description: str = ""
    # Where it comes from an earlier change of coding than the crosswalk's own.
    since: datetime.date | None = None


class CrosswalkResult(Result):
    date: datetime.date
    moves: list[Move]


class CrosswalkRequest(Request[CrosswalkResult]):
    stage = "crosswalk"
    engine = "spark"
    result_type = CrosswalkResult

    data: Data
    kinds: tuple[Kind, ...]
    code_length: int | None
    date: datetime.date
    # Nothing that happened, or became known, after this day is used.
    until: datetime.date
