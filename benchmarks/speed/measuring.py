"""Seconds and peak memory of whatever this process and its children do in a block."""

import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil


def _gigabytes_now():
    """Resident memory: of all the processes, and of the largest of each kind."""
    found, own = Counter(), psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            size, command = process.memory_info().rss / 2**30, " ".join(process.cmdline())
            found["GB"] += size
            for mark, kind in (("-m stablerisk.spark_jobs", "Spark's Python driver"), ("RayTrainWorker", "Ray worker")):
                if mark in command:
                    found[f"GB, {kind}"] = max(found[f"GB, {kind}"], size)
    return found


@contextmanager
def measured():
    """Yields a dict, which is filled in by the end of the block."""
    found, peaks, ended = {}, Counter(), threading.Event()

    def watch():
        while not ended.wait(0.5):
            peaks.__ior__(_gigabytes_now())

    watcher, started = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        yield found
    finally:
        found["seconds"] = time.perf_counter() - started
        ended.set()
        watcher.join()
        found |= peaks


def show(name, figures):
    print(
        f"{name}: " + "; ".join(f"{value:,.{3 if abs(value) < 1 else 1}f} {key}" for key, value in figures.items()),
        flush=True,
    )
