"""What a search and a grid are asked, and answer."""

import datetime
from typing import Any

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.evaluation import (
    CodeShift,
    Metrics,
    SplitStatistics,
)
from stablerisk.shared.stages.training import Fit, Procedure
from stablerisk.shared.storage.workspace import stage_key
from stablerisk.shared.study.model import Range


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
