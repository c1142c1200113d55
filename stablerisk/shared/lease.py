"""A lock on object storage: a file that is created only if absent, and renewed while its holder lives."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from upath import UPath

from stablerisk.shared.storage import read_json, remove, write_json

RENEW_SECONDS, EXPIRE_SECONDS = 10, 120


def _acquire(path: UPath) -> None:
    # Expiry is timed on the waiter's own clock, so machines need not agree on the time.
    seen, since = None, time.monotonic()
    while True:
        try:
            path.fs.pipe_file(path.path, str(time.time()).encode(), mode="create")
            return
        except FileExistsError:
            if (beat := read_json(path)) != seen:
                seen, since = beat, time.monotonic()
            elif time.monotonic() - since > EXPIRE_SECONDS:
                remove(path)
            time.sleep(1)


@contextmanager
def lease(path: UPath) -> Iterator[None]:
    _acquire(path)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            write_json(path, time.time())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        remove(path)
