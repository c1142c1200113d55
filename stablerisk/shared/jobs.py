"""How the front door hands work to an engine: a job file in the workspace, answered by progress and result files.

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
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.study.model import Study

Summary = dict[str, Any]
SCRATCH_VARIABLE = "STABLERISK_SCRATCH"


class ProgressFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.last_written = 0.0

    def __call__(self, label: str, done: int = 0, total: int = 0) -> None:
        if time.monotonic() - self.last_written > 0.3 or not done:
            self.last_written = time.monotonic()
            write_json(UPath(self.path), {"label": label, "done": done, "total": total})


@dataclass(frozen=True)
class Job:
    stage: str
    study: Study
    out: UPath
    args: dict[str, Any]
    progress: Callable[..., None]

    def input(self, name: str) -> UPath:
        return UPath(self.args[name])


def execute(job_folder: str, handler: Callable[[Job], Summary]) -> None:
    """Run a job and answer in `result.json`. Only a failure to answer is left to raise."""
    folder = UPath(job_folder)
    spec = read_json(folder / "job.json")
    progress = ProgressFile(str(folder / "progress.json"))
    job = Job(spec["stage"], Study.model_validate(spec["study"]), UPath(spec["out"]), spec["args"], progress)
    try:
        result: Summary = {"summary": handler(job)}
    except InputError as error:
        result = {"input_error": str(error)}
    except Exception as error:
        traceback.print_exc()
        full = os.strerror(errno.ENOSPC) in str(error)
        result = {"engine_error": "the disk is full" if full else type(error).__name__}
    write_json(folder / "result.json", result)


def _end_when_withdrawn(folder: UPath) -> None:
    """A job on a cluster outlives a command that is stopped. That command, or the next, takes its file away."""
    while True:
        time.sleep(1)
        with suppress(OSError):
            if read_json(folder / "job.json") is None:
                os._exit(1)


def serve(handler: Callable[[Job], Summary]) -> None:
    """Run the job named on the command line, or else each one named on standard input."""
    os.umask(0o077)
    if len(sys.argv) > 1:
        threading.Thread(target=_end_when_withdrawn, args=[UPath(sys.argv[1])], daemon=True).start()
        execute(sys.argv[1], handler)
        return
    waiting: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        with open(os.dup(0)) as lines:
            for line in lines:
                waiting.put(line.rstrip("\n"))
        # The front door has finished or was killed. This process leads a group that holds the engine and nothing else.
        shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        execute(waiting.get(), handler)
