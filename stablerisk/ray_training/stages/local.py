"""The stages that run on a group of workers."""

from collections.abc import Callable
from typing import Any

from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages import contest, training, validation
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.contest import ContestRequest
from stablerisk.shared.stages.training import TrainRequest
from stablerisk.shared.stages.validation import RecalibrateRequest, ValidateRequest

ON_WORKERS: dict[type, Callable[[Job[Any], Context], Result]] = {
    TrainRequest: training.run,
    ContestRequest: contest.run,
    ValidateRequest: validation.run,
    RecalibrateRequest: validation.run,
}
