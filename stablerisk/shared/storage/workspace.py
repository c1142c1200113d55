"""The workspace: where each stage's output lives, and the keys that say whether it is current."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from upath import UPath

from stablerisk import __version__
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import is_local, read_json, write_json
from stablerisk.shared.storage.lease import lease

FORMAT = 1
DONE = "done.json"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def stage_key(*parts: Any) -> str:
    return digest(__version__, *parts)


@cache
def _lock_for(path: str) -> FileLock:
    return FileLock(path, mode=0o600)


class Workspace:
    def __init__(self, root: str | Path) -> None:
        self.root = UPath(Path(root).expanduser().resolve() if is_local(str(root)) else str(root))
        marker = read_json(self.root / "workspace.json") if not self.root.is_file() else {}
        if marker is None:
            self._create()
        elif "format" not in marker:
            raise InputError(f"{self.root} is not a workspace folder.")
        elif marker["format"] > FORMAT:
            raise InputError(f"{self.root} was written by a later stablerisk (format {marker['format']}). Upgrade.")

    def _create(self) -> None:
        if is_local(self.root):
            try:
                self.root.mkdir(parents=True, exist_ok=True)
                os.chmod(str(self.root), 0o700)
            except (PermissionError, NotADirectoryError) as error:
                raise InputError(f"Cannot make the workspace {self.root}: {error.strerror}.") from None
        write_json(self.root / "workspace.json", {"format": FORMAT})

    def folder(self, stage: str, key: str) -> UPath:
        return self.root / stage / key

    @property
    def logs(self) -> Path:
        """Logs are appended to, which object stores cannot do, so a remote workspace logs to the user's home."""
        home = Path.home() / ".local/state/stablerisk" / digest(str(self.root))
        folder = (Path(str(self.root)) if is_local(self.root) else home) / "logs"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One command at a time. The system frees a local lock when its holder is killed; a remote lease runs out."""
        with _lock_for(str(self.root / ".lock")) if is_local(self.root) else lease(self.root / ".lease"):
            yield
