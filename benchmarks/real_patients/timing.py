"""Clock and CPU time. On a busy machine only the second means anything."""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path


def _cpu_seconds() -> float:
    """Of this process and its children that have ended."""
    return sum(os.times()[:4])


@contextmanager
def timed(record: Path):
    started = time.perf_counter()
    used = _cpu_seconds()
    yield
    record.write_text(json.dumps({"seconds": time.perf_counter() - started, "CPU seconds": _cpu_seconds() - used}))
