"""Running a job on Spark or Ray. Each engine is a child process, so its settings and its noise stay its own."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from upath import UPath

from stablerisk.pipeline import engine_commands
from stablerisk.shared.errors import EngineError, InputError
from stablerisk.shared.jobs import SCRATCH_VARIABLE, WARM_UP_VARIABLE, Answer, Job, execute, write_job
from stablerisk.shared.stages.base import Engine, Result
from stablerisk.shared.stages.training import ComingFit
from stablerisk.shared.storage.files import is_local, read_json, remove, write_bytes
from stablerisk.shared.storage.workspace import Workspace
from stablerisk.shared.study.model import Spark, Study

_MODULES = {"spark": "stablerisk.spark_jobs", "ray": "stablerisk.ray_training"}
# This folder is emptied, and a workspace may be one that holds the user's own `jobs`.
_JOBS = ".stablerisk-jobs"


class _Child:
    """A process with a private scratch folder. An embedded engine ends itself when its standard input closes."""

    def __init__(self, launch: Callable[[Path], tuple[list[str], dict[str, str]]], log: Path, serves: bool) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="sr"))
        self.serves = serves
        try:
            command, environment = launch(self.scratch)
        except InputError:
            shutil.rmtree(self.scratch)
            raise
        environment |= {"TMPDIR": str(self.scratch), SCRATCH_VARIABLE: str(self.scratch), "PYTHONUNBUFFERED": "1"}
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                text=True,
                start_new_session=serves,
                umask=0o077,
            )

    def send(self, line: str) -> None:
        with suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)  # noqa: T201

    def stop(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        if not self.serves:
            self.process.terminate()
        self.process.wait()
        if self.serves:
            # An engine whose driver was killed has not ended the group that it led.
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        shutil.rmtree(self.scratch, ignore_errors=True)


class Engines:
    """Starts each engine when a stage first needs it."""

    def __init__(self, keep_idle: bool = False) -> None:
        self.keep_idle = keep_idle
        self._running: dict[Engine, _Child] = {}

    def run(self, job: Job[Any], workspace: Workspace) -> Result:
        request = job.request
        remove(workspace.root / _JOBS)
        folder = workspace.folder(_JOBS, f"{request.stage}-{uuid.uuid4().hex[:8]}")
        # Spark's settings may hold credentials, and reach it by its command line or environment.
        write_job(folder, replace(job, spark=Spark()))
        log = workspace.logs / f"{request.engine}.log"
        try:
            answer = self.execute(job, folder, log)
        finally:
            remove(folder)
        if "input_error" in answer:
            raise InputError(answer["input_error"])
        if "engine_error" in answer:
            cause = answer["engine_error"]
            kept = log if is_local(workspace.root) else _copied(log, workspace.root / "logs" / f"{folder.name}.log")
            raise EngineError(f"The {request.stage} stage failed: {cause}. The engine's log is {kept}.")
        return request.result_type.model_validate(answer["result"])

    def execute(self, job: Job[Any], folder: UPath, log: Path) -> Answer:
        engine = job.request.engine
        if engine == "spark" and callers_session() is not None:
            from stablerisk.spark_jobs.dispatch import HANDLERS

            return execute(str(folder), HANDLERS, job.progress)
        child = self._child_for(job, str(folder), log)
        try:
            answer = _await_answer(child, folder, job.progress)
        except BaseException:
            self._running.pop(engine, child).stop()
            raise
        if not child.serves:
            child.process.wait()
            child.stop()
        elif "engine_error" in answer:
            self._running.pop(engine).stop()
        return answer

    def warm_up_ray(self, study: Study, workspace: Workspace) -> None:
        """Start an embedded Ray now, so that it is ready when Spark is done."""
        if study.ray.address or not find_spec("ray"):
            return
        coming = ComingFit(ray=study.ray, neural=study.train.neural).model_dump_json()
        warm = {WARM_UP_VARIABLE: "" if study.tune or study.compare else coming}
        log = workspace.logs / "ray.log"
        self._embedded("ray", lambda scratch: engine_commands.ray_environment(scratch) | warm, log)

    def _child_for(self, job: Job[Any], folder: str, log: Path) -> _Child:
        under_spark_submit = "PYSPARK_GATEWAY_PORT" in os.environ
        if job.request.engine == "spark":
            if job.spark.master and not under_spark_submit:
                return _Child(partial(engine_commands.spark_submit, job.spark, folder), log, serves=False)
            child = self._embedded("spark", partial(engine_commands.spark_environment, settings=job.spark), log)
        else:
            if job.ray.address and not engine_commands.inside_ray_job():
                return _Child(partial(engine_commands.ray_submit, job.ray, folder, job.trusted), log, serves=False)
            # An idle Spark holds memory that training needs. Under spark-submit it cannot be started a second time.
            if "spark" in self._running and not self.keep_idle and not under_spark_submit:
                self._running.pop("spark").stop()
            child = self._embedded("ray", engine_commands.ray_environment, log)
        child.send(folder)
        return child

    def _embedded(self, engine: Engine, environment: Callable[[Path], dict[str, str]], log: Path) -> _Child:
        if engine not in self._running:
            command = [sys.executable, "-P", "-m", _MODULES[engine]]
            self._running[engine] = _Child(lambda scratch: (command, environment(scratch)), log, serves=True)
        return self._running[engine]

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].stop()


def _copied(log: Path, place: UPath) -> UPath | Path:
    """This machine may be a pod or a cluster's node, whose disk will not last."""
    try:
        write_bytes(place, log.read_bytes())
    except OSError:
        return log
    return place


def callers_session() -> Any:
    """The SparkSession that the calling program has started, if any. Stages then run in it."""
    sql = sys.modules.get("pyspark.sql")
    return sql.SparkSession.getActiveSession() if sql else None


def _await_answer(child: _Child, folder: UPath, progress: Callable[..., None]) -> Answer:
    while True:
        ended = child.process.poll() is not None
        if result := read_json(folder / "result.json"):
            return dict(result)
        if ended:
            return {"engine_error": f"the engine stopped with status {child.process.returncode}"}
        if state := read_json(folder / "progress.json"):
            progress(**state)
        time.sleep(0.03 if is_local(folder) else 1)


_kept: list[Engines] = []


@contextmanager
def keep_engines(engines: Engines | None = None) -> Iterator[Engines]:
    """Keep the embedded engines running from one command to the next, until the block ends."""
    _kept.append(engines or Engines(keep_idle=True))
    try:
        yield _kept[-1]
    finally:
        _kept.pop().close()


@contextmanager
def engines_for_command() -> Iterator[Engines]:
    if _kept:
        yield _kept[-1]
        return
    with keep_engines(Engines()) as engines:
        yield engines
