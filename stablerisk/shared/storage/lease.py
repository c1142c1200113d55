"""A lock on object storage: a file that is created only if absent, and renewed while its holder lives."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from upath import UPath

from stablerisk.shared.storage.files import read_json, remove, write_json

RENEW_SECONDS = 10
EXPIRE_SECONDS = 120


def _acquire(path: UPath, claim: dict[str, str], waiting: Callable[[str], None]) -> None:
    # Expiry is timed on the waiter's own clock, so machines need not agree on the time.
    seen = None
    since = time.monotonic()
    while True:
        try:
            path.fs.pipe_file(path.path, json.dumps(claim).encode(), mode="create")
            return
        except OSError as error:
            # s3fs passes on the store's refusal as a plain OSError.
            refused = any(code in str(error.__cause__) for code in ("PreconditionFailed", "ConditionalRequestConflict"))
            if not refused and not isinstance(error, FileExistsError):
                raise
            if (beat := read_json(path)) != seen:
                if seen is None:
                    waiting(beat.get("holder", "another command"))
                seen = beat
                since = time.monotonic()
            elif time.monotonic() - since > EXPIRE_SECONDS:
                remove(path)
            time.sleep(1)


@contextmanager
def lease(path: UPath, holder: str = "a command", waiting: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    owner = uuid.uuid4().hex
    claim = {"owner": owner, "holder": holder}
    released = threading.Event()
    _acquire(path, claim, waiting)

    def is_ours() -> bool:
        held = read_json(path)
        return isinstance(held, dict) and held["owner"] == owner

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            # A renewal that fails is tried a dozen more times before the lease runs out.
            with suppress(Exception):
                if is_ours():
                    write_json(path, claim | {"renewed": time.time()})

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        if is_ours():
            remove(path)
