"""Files on a local disk or on S3-compatible storage."""

import json
import os
import re
import stat
import uuid
from pathlib import Path
from typing import Any

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import credentials
from stablerisk.shared.storage.access import OF_A_GROUP, is_for_a_group


def is_local(path: UPath | str) -> bool:
    return "://" not in str(path)


def locate(place: str | Path) -> UPath:
    """A place to write that a user named, in full."""
    text = str(place)
    scheme = re.match(r"([a-zA-Z][a-zA-Z0-9+]+):/", text)
    if scheme is None:
        return UPath(Path(text).expanduser().resolve())
    if not text.startswith("s3://"):
        hint = " DBFS and volumes are folders under /dbfs and /Volumes." if scheme[1] == "dbfs" else ""
        raise InputError(f"Cannot write to {text}: give a plain folder or an s3:// prefix.{hint}")
    try:
        path = UPath(text)
        path.fs.invalidate_cache()
    except ImportError:
        raise InputError(f"{text} needs the [s3] extra.") from None
    credentials.resolved()
    return path


def make_private_folder(folder: UPath) -> None:
    """Folders that are missing are made for this user, or for the workspace's group. Others keep their modes."""
    if is_local(folder) and not folder.is_dir():
        make_private_folder(folder.parent)
        made = Path(str(folder))
        made.mkdir(mode=0o700, exist_ok=True)
        if is_for_a_group(made) and not made.stat().st_mode & stat.S_IWGRP:
            made.chmod(OF_A_GROUP | stat.S_IRWXU)


def write_bytes(path: UPath, content: bytes) -> None:
    """Readers see the old file or the new one, never a part. An object store's put is atomic already."""
    if not is_local(path):
        path.write_bytes(content)
        return
    make_private_folder(path.parent)
    draft = Path(f"{path}.{uuid.uuid4().hex}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            if is_for_a_group(Path(str(path))):
                draft.chmod(0o660)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(str(path))
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: UPath, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1, default=_plain).encode())


def read_bytes(path: UPath) -> bytes | None:
    """The file's content, or None if there is no such file."""
    # Other processes write these files, so a cached listing would be stale.
    path.fs.invalidate_cache()
    try:
        # An opened S3 file is tied to one version, and fails if it is replaced before it is read.
        return bytes(path.fs.cat_file(path.path))
    except FileNotFoundError:
        return None


def read_json(path: UPath) -> Any:
    content = read_bytes(path)
    return None if content is None else json.loads(content)


def remove(path: UPath) -> None:
    path.fs.invalidate_cache()
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
