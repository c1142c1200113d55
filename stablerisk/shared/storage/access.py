"""Who may open what is added to a workspace: its user alone, or the group of a workspace folder with mode 2770."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from upath import UPath

MARKER = "workspace.json"
_FOR_THE_USER = 0o077
_FOR_THE_GROUP = 0o007
# With the set-group-id bit, whatever is made in a folder belongs to the folder's group.
OF_A_GROUP = stat.S_ISGID | stat.S_IRWXG


def _has_a_group_s_mode(folder: Path) -> bool:
    with suppress(OSError):
        return folder.stat().st_mode & OF_A_GROUP == OF_A_GROUP
    return False


def is_for_a_group(path: Path) -> bool:
    """Of a file or folder to be made. A new workspace inside a group's folder is still for its user alone."""
    return any(
        path == folder / MARKER or (folder / MARKER).exists() for folder in takewhile(_has_a_group_s_mode, path.parents)
    )


def workspace_umask(root: UPath) -> int:
    return _FOR_THE_GROUP if is_for_a_group(Path(str(root / MARKER))) else _FOR_THE_USER


def current_umask() -> int:
    mask = os.umask(_FOR_THE_USER)
    os.umask(mask)
    return mask


@contextmanager
def writing_in(root: UPath) -> Iterator[None]:
    """Libraries make files in the workspace too, and only the umask tells them for whom."""
    before = os.umask(workspace_umask(root))
    try:
        yield
    finally:
        os.umask(before)
