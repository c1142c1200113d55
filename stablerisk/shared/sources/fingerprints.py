"""Telling whether a file has changed."""

import os
from typing import Any

import xxhash
from upath import UPath

from stablerisk.shared.sources.opening import archive_of, faults_named, open_bytes
from stablerisk.shared.storage.files import is_local

_READ_BYTES = 2**20


def stamp(path: UPath) -> tuple[int, ...]:
    """Changes whenever a local file is written, even with the bytes that it had."""
    if not is_local(path) or path.is_dir():
        return ()
    status = os.stat(str(archive_of(path) or path))
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_digest(path: UPath, name: str) -> str:
    if path.is_dir():
        from stablerisk.shared.sources.delta_tables import open_delta

        with open_delta(path, name) as table:
            return f"{table.metadata().id}@{table.version()}"
    archive = archive_of(path)
    with faults_named(name):
        if not is_local(path):
            path.fs.invalidate_cache()
            return f"{path.fs.checksum((archive or path).path)}{path.path.removeprefix((archive or path).path)}"
        hashed = xxhash.xxh3_128()
        with open_bytes(path) if archive else open(str(path), "rb", buffering=0) as file:
            while chunk := file.read(_READ_BYTES):
                hashed.update(chunk)
        return hashed.hexdigest()


def remembered_digest(path: UPath, name: str, known: dict[str, Any]) -> str:
    """`known` remembers digests, so a local file is read again only if it was touched."""
    with faults_named(name):
        now = list(stamp(path))
    if not now:
        return content_digest(path, name)
    entry = known.get(str(path), {})
    if entry.get("stamp") != now or "xxh3" not in entry:
        known[str(path)] = {"stamp": now, "xxh3": content_digest(path, name)}
    return str(known[str(path)]["xxh3"])
