"""The Ray stages on one worker, in the test's own process."""

from typing import Any

from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.store import FileCheckpoint
from stablerisk.ray_training.stages import (
    cells,
    explanation,
    monitoring,
    reasons,
    score_effects,
    scoring,
)
from stablerisk.ray_training.stages.local import ON_WORKERS
from stablerisk.shared.jobs import Handlers, Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.contest import ContestRequest
from stablerisk.shared.stages.experiments import CompareRequest, CompareResult
from stablerisk.shared.stages.explanation import ExplainRequest
from stablerisk.shared.stages.monitoring import MonitorRequest
from stablerisk.shared.stages.score_effects import ScoreEffectsRequest
from stablerisk.shared.stages.scoring import ReasonsRequest, ScoreRequest
from stablerisk.shared.stages.training import TrainRequest
from stablerisk.shared.stages.validation import RecalibrateRequest, ValidateRequest


def _alone(job: Job[Any]) -> Result:
    return ON_WORKERS[type(job.request)](job, Context(checkpoint=FileCheckpoint(job.out / "checkpoints")))


def _compare(job: Job[CompareRequest]) -> CompareResult:
    for cell in job.request.cells:
        cells.fit_cell(cell, job.workspace, job.out, Context())
    return CompareResult(cells=len(job.request.cells))


WITHOUT_RAY: Handlers = {
    TrainRequest: _alone,
    ContestRequest: _alone,
    ValidateRequest: _alone,
    RecalibrateRequest: _alone,
    CompareRequest: _compare,
    ScoreRequest: scoring.run,
    MonitorRequest: monitoring.run,
    ScoreEffectsRequest: score_effects.run,
    ReasonsRequest: reasons.run,
    ExplainRequest: explanation.run,
}
