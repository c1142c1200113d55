"""Seconds and peak memory of whatever this process and its children do in a block."""

import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil

# What each kind of process has in its command line.
_KINDS = {"-m stablerisk.spark_jobs": "Spark's driver", "pyspark.daemon": "Spark task", "RayTrainWorker": "Ray worker"}


def _gigabytes_now():
    """Resident memory: of all the processes, and of the largest of each kind."""
    found = Counter()
    own = psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            size = process.memory_info().rss / 2**30
            command = " ".join(process.cmdline())
            found["GB"] += size
            for mark, kind in _KINDS.items():
                if mark in command:
                    found[f"GB, {kind}"] = max(found[f"GB, {kind}"], size)
    return found


@contextmanager
def measured():
    """Yields a dict, which is filled in by the end of the block."""
    found = {}
    peaks = Counter()
    ended = threading.Event()

    def watch():
        while not ended.wait(0.5):
            peaks.__ior__(_gigabytes_now())

    watcher = threading.Thread(target=watch)
    started = time.perf_counter()
    before = psutil.cpu_times()
    watcher.start()
    try:
        yield found
    finally:
        found["seconds"] = time.perf_counter() - started
        idle = (psutil.cpu_times().idle - before.idle) / psutil.cpu_count()
        found["% of the cores busy"] = 100 * (1 - idle / found["seconds"])
        ended.set()
        watcher.join()
        found |= peaks


def show(name, figures):
    print(
        f"{name}: " + "; ".join(f"{value:,.{3 if abs(value) < 1 else 1}f} {key}" for key, value in figures.items()),
        flush=True,
    )
