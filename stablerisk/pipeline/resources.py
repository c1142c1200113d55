"""Whether this machine can hold what a study asks of an embedded Ray."""

import os

from stablerisk.pipeline.engine_commands import inside_ray_job
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.model import Study

# Each worker is a process with its own PyTorch, so more than this only fills the memory.
_WORKERS_A_CORE = 2


def require_workers_fit(study: Study) -> None:
    cores = os.cpu_count() or 1
    workers = study.ray.workers or 1
    if workers > _WORKERS_A_CORE * cores and not study.ray.address and not inside_ray_job():
        raise InputError(
            f"ray.workers is {workers}, and this machine has {cores} cores. Ask for {cores} or fewer, or name a "
            "cluster in ray.address."
        )
