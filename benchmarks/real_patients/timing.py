"""A command's clock time and CPU time. On a busy machine only the second means anything."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil


def _of_ended_children() -> float:
    return sum(os.times()[2:4])


def run_timed(command: list[str | Path], record: Path) -> None:
    """Its output goes beside the record. Ray does not wait for its workers, so their times are read as they run."""
    started = time.perf_counter()
    before = _of_ended_children()
    seen: dict[psutil.Process, float] = {}
    with record.with_suffix(".log").open("w") as log, psutil.Popen(command, stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in (process, *process.children(recursive=True)):
                    seen[each] = sum(each.cpu_times()[:2])
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    used = max(_of_ended_children() - before, sum(seen.values()))
    record.write_text(json.dumps({"seconds": time.perf_counter() - started, "CPU seconds": used}))
