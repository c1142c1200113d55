"""The workspace: where each stage's output lives, and the keys that say whether it is current."""

import hashlib
import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.access import MARKER, workspace_umask, writing_in
from stablerisk.shared.storage.files import is_local, locate, make_private_folder, read_json, write_json
from stablerisk.shared.storage.lease import lease
from stablerisk.shared.version import __version__

FORMAT = 2
DONE = "done.json"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def stage_key(*values: object) -> str:
    return digest(__version__, *values)


@cache
def _lock_for(path: str, mode: int) -> FileLock:
    return FileLock(path, mode=mode)


class Workspace:
    """A folder that was there already keeps its mode and its other files. `access` says whom our own are for."""

    def __init__(self, root: str | Path) -> None:
        self.root = locate(root)
        try:
            if read_json(self.root / MARKER) is None:
                self.mark_current()
            stored_format = self.format
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"Cannot use {self.root} as the workspace: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.root} is not a workspace folder: its {MARKER} is not ours.") from None
        if stored_format > FORMAT:
            raise InputError(f"{self.root} was written by a later stablerisk (format {stored_format}). Upgrade.")

    @property
    def format(self) -> int:
        return int(read_json(self.root / MARKER)["format"])

    def mark_current(self) -> None:
        write_json(self.root / MARKER, {"format": FORMAT})

    def folder(self, stage: str, key: str) -> UPath:
        make_private_folder(self.root / stage)
        return self.root / stage / key

    @property
    def logs(self) -> Path:
        """Logs are appended to, which object stores cannot do, so a remote workspace logs to the user's home."""
        home = Path.home() / ".local/state/stablerisk" / digest(str(self.root))
        folder = (Path(str(self.root)) if is_local(self.root) else home) / "logs"
        make_private_folder(UPath(folder))
        return folder

    @contextmanager
    def locked(self, command: str = "a command", waiting: Callable[[str], None] = lambda _: None) -> Iterator[None]:
        """One command at a time. If another has the workspace, `waiting` is told which."""
        started = datetime.now().strftime("%Y-%m-%d %H:%M")
        holder = f"{command} (process {os.getpid()} on {socket.gethostname()}, started {started})"
        with (
            self._locked_on_disk(holder, waiting)
            if is_local(self.root)
            else lease(self.root / ".lease", holder, waiting),
            writing_in(self.root),
        ):
            yield

    @contextmanager
    def _locked_on_disk(self, holder: str, waiting: Callable[[str], None]) -> Iterator[None]:
        """The system frees this lock when its holder is killed."""
        lock = _lock_for(str(self.root / ".lock"), 0o666 & ~workspace_umask(self.root))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            waiting(read_json(self.root / ".holder.json") or "another command")
            lock.acquire()
        try:
            write_json(self.root / ".holder.json", holder)
            yield
        finally:
            lock.release()
