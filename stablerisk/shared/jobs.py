"""How a command hands work to an engine: a job file in the workspace, answered by progress and result files.

The same files serve an embedded engine, spark-submit and a Ray job, so no patient data travels with a submission.
"""

import errno
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.base import Request, Result
from stablerisk.shared.storage.access import writing_in
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.study.model import Ray, Spark

RequestType = TypeVar("RequestType", bound=Request[Any], covariant=True)
SCRATCH_VARIABLE = "STABLERISK_SCRATCH"
SPARK_VARIABLE = "STABLERISK_SPARK"
# Set for a Ray engine that is started early: a `ComingFit` as JSON, or nothing if a search or grid comes first.
WARM_UP_VARIABLE = "STABLERISK_WARM_UP"


class ProgressFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.last_written = 0.0

    def __call__(self, label: str, done: int = 0, total: int = 0) -> None:
        if time.monotonic() - self.last_written > 0.3 or not done:
            self.last_written = time.monotonic()
            write_json(UPath(self.path), {"label": label, "done": done, "total": total})


@dataclass(frozen=True)
class Job(Generic[RequestType]):
    """A request, with what does not decide its result: where to work, and on what resources."""

    request: RequestType
    workspace: UPath
    out: UPath
    spark: Spark = Spark()
    ray: Ray = Ray()
    progress: Callable[..., None] = lambda *_: None
    # The classes that the study names. A stored model may use no others.
    trusted: tuple[str, ...] = ()


# Holds one of `result`, `input_error` and `engine_error`.
Answer = dict[str, Any]
# Each kind of request that an engine answers, and the function that answers it.
Handlers = Mapping[type[Request[Any]], Callable[[Job[Any]], Result]]


def write_job(folder: UPath, job: Job[Any]) -> None:
    content = {
        "stage": job.request.stage,
        "request": job.request.model_dump(mode="json"),
        "workspace": str(job.workspace),
        "out": str(job.out),
        "spark": job.spark.model_dump(),
        "ray": job.ray.model_dump(),
        "trusted": job.trusted,
    }
    write_json(folder / "job.json", content)


def _cause(error: Exception) -> str:
    """An error's own message may quote a cell, so only its kind is passed on, unless the cause is a known one.

    >>> _cause(KeyError("731000013")), _cause(Exception("The current node timed out during startup."))
    ('KeyError', 'the machine was too busy for Ray to start, so run the command again')
    """
    known = {
        os.strerror(errno.ENOSPC): "the disk is full",
        "timed out during startup": "the machine was too busy for Ray to start, so run the command again",
    }
    return next((cause for sign, cause in known.items() if sign in str(error)), type(error).__name__)


def execute(job_folder: str, handlers: Handlers, progress: Callable[..., None] | None = None) -> Answer:
    """Run a job and answer in `result.json`. Only a failure to answer is left to raise."""
    folder = UPath(job_folder)
    content = read_json(folder / "job.json")
    request_type = next(each for each in handlers if each.stage == content["stage"])
    job = Job(
        request=request_type.model_validate(content["request"]),
        workspace=UPath(content["workspace"]),
        out=UPath(content["out"]),
        spark=Spark(**content["spark"]),
        ray=Ray(**content["ray"]),
        progress=progress or ProgressFile(str(folder / "progress.json")),
        trusted=tuple(content["trusted"]),
    )
    try:
        with writing_in(job.workspace):
            answer: Answer = {"result": handlers[request_type](job).model_dump(mode="json")}
    except InputError as error:
        answer = {"input_error": str(error)}
    except Exception as error:
        traceback.print_exc()
        answer = {"engine_error": _cause(error)}
    write_json(folder / "result.json", answer)
    return answer


def _end_when_withdrawn(folder: UPath) -> None:
    """A job on a cluster outlives a command that is stopped. That command, or the next, takes its file away."""
    while True:
        time.sleep(1)
        with suppress(OSError):
            if read_json(folder / "job.json") is None:
                os._exit(1)


def serve(handlers: Handlers, warm_up: Callable[[], None] = lambda: None) -> None:
    """Run the job named on the command line, or else each one named on standard input, after warming up."""
    os.umask(0o077)
    if len(sys.argv) > 1:
        threading.Thread(target=_end_when_withdrawn, args=[UPath(sys.argv[1])], daemon=True).start()
        execute(sys.argv[1], handlers)
        return
    waiting: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        with open(os.dup(0)) as lines:
            for line in lines:
                waiting.put(line.rstrip("\n"))
        # The command has finished or was killed. This process leads a group that holds the engine and nothing else.
        shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    warm_up()
    while True:
        execute(waiting.get(), handlers)
