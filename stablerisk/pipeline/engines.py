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
from pathlib import Path
from typing import Any, Literal

from upath import UPath

from stablerisk.pipeline import engine_commands
from stablerisk.shared.errors import EngineError, InputError
from stablerisk.shared.jobs import SCRATCH_VARIABLE, Summary
from stablerisk.shared.storage.files import is_local, read_json, remove, write_json
from stablerisk.shared.storage.workspace import Workspace
from stablerisk.shared.study.model import Study

Engine = Literal["spark", "ray"]
_MODULES = {"spark": "stablerisk.spark_jobs", "ray": "stablerisk.ray_training"}
# This folder is emptied, and a workspace may be one that holds the user's own `jobs`.
_JOBS = ".stablerisk-jobs"


class _Child:
    """A process with a private scratch folder. An embedded engine ends itself when its standard input closes."""

    def __init__(self, launch: Callable[[Path], tuple[list[str], dict[str, str]]], log: Path, serves: bool) -> None:
        self.scratch, self.log, self.serves = Path(tempfile.mkdtemp(prefix="sr")), log, serves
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
        self._running: dict[str, _Child] = {}

    def run(
        self,
        engine: Engine,
        workspace: Workspace,
        stage: str,
        study: Study,
        out: UPath,
        args: dict[str, Any],
        progress: Callable[..., None],
    ) -> Summary:
        remove(workspace.root / _JOBS)
        folder = workspace.folder(_JOBS, f"{stage}-{uuid.uuid4().hex[:8]}")
        # A cluster's settings may hold credentials, and reach it by its own command line.
        parts: dict[str, Any] = study.dump() | ({"spark": {}} if study.spark.master or engine == "ray" else {})
        write_json(folder / "job.json", {"stage": stage, "study": parts, "out": str(out), "args": args})
        log = workspace.logs / f"{engine}.log"
        try:
            result = self.execute(engine, study, folder, log, progress)
        finally:
            remove(folder)
        if "input_error" in result:
            raise InputError(result["input_error"])
        if "engine_error" in result:
            raise EngineError(f"The {stage} stage failed: {result['engine_error']}. The engine's log is {log}.")
        return dict(result["summary"])

    def execute(self, engine: Engine, study: Study, folder: UPath, log: Path, progress: Callable[..., None]) -> Summary:
        child = self._start(engine, study, str(folder), log)
        try:
            result = _await_result(child, folder, progress)
        except BaseException:
            self._running.pop(engine, child).stop()
            raise
        if not child.serves:
            child.process.wait()
            child.stop()
        elif "engine_error" in result:
            self._running.pop(engine).stop()
        return result

    def _start(self, engine: Engine, study: Study, job: str, log: Path) -> _Child:
        if engine == "spark" and study.spark.master and "PYSPARK_GATEWAY_PORT" not in os.environ:
            return _Child(lambda scratch: engine_commands.spark_submit(study, job, scratch), log, serves=False)
        if engine == "ray" and study.ray.address and not engine_commands.inside_ray_job():
            return _Child(lambda _: engine_commands.ray_submit(study.ray, job), log, serves=False)
        if engine not in self._running:
            # An idle Spark holds gigabytes. Under spark-submit it cannot be started a second time.
            if not self.keep_idle and "PYSPARK_GATEWAY_PORT" not in os.environ:
                self.close()
            environment = engine_commands.spark_environment if engine == "spark" else engine_commands.ray_environment
            command = [sys.executable, "-P", "-m", _MODULES[engine]]
            self._running[engine] = _Child(lambda scratch: (command, environment(scratch)), log, serves=True)
        self._running[engine].send(job)
        return self._running[engine]

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].stop()


def _await_result(child: _Child, folder: UPath, progress: Callable[..., None]) -> Summary:
    while True:
        ended = child.process.poll() is not None
        if result := read_json(folder / "result.json"):
            return dict(result)
        if ended:
            return {"engine_error": f"the engine stopped with status {child.process.returncode}"}
        if state := read_json(folder / "progress.json"):
            progress(**state)
        time.sleep(0.1 if is_local(folder) else 1)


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
