"""Finding a source's files, and telling whether each has changed."""

import fnmatch
import hashlib
import re
from dataclasses import dataclass
from typing import Any

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import read_header
from stablerisk.shared.sources.layouts import Layout, layouts_of, year_in_name
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import is_local
from stablerisk.shared.storage.workspace import digest, stage_key
from stablerisk.shared.study.source import Source

_DATA_FILE = re.compile(r"\.((csv|tsv|txt)(\.gz|\.bz2)?|parquet|sas7bdat)$")
_UNREADABLE = re.compile(r"\.(zip|xz|zst|7z|xlsx?|gz|bz2|dat)$")


@dataclass(frozen=True)
class SourceFile:
    name: str
    path: str
    layout: str
    # Changes with the file's content, the settings that read it and the files that it is joined to.
    id: str


def list_files(root: UPath) -> dict[str, UPath]:
    """Data files by their path under `root`. A Delta table counts as one file."""
    root.fs.invalidate_cache()
    if not root.exists():
        raise InputError(f"source.path {root} does not exist.")
    if root.is_file() or (root / "_delta_log").exists():
        return {root.name: root}
    found, folders = {}, [root]
    while folders:
        for path in folders.pop().iterdir():
            name = path.path[len(root.path) :].strip("/")
            if path.name.startswith((".", "~$")) or (path.name.startswith("_") and (path.is_dir() or not path.suffix)):
                continue
            if not path.is_dir():
                if path.suffix.lower() not in (".json", ".yaml", ".yml", ".md"):
                    found[name] = path
            elif (path / "_delta_log").exists():
                found[name] = path
            elif not (path / "workspace.json").exists():
                folders.append(path)
    return dict(sorted(found.items()))


def is_readable(path: UPath) -> bool:
    return bool(_DATA_FILE.search(path.name.lower())) or path.is_dir()


def _layouts_for(name: str, path: UPath, source: Source) -> list[Layout]:
    named = [layout for layout in layouts_of(source) if re.search(layout.pattern, name.lower())]
    readable = is_readable(path)
    if named and named[0].by_columns:
        return [named[0]] if readable and read_header(path, name, named[0], source.encoding, quiet=True) else []
    if named and not readable and _UNREADABLE.search(name.lower()):
        raise InputError(
            f"{name} cannot be read as it is. Unpack or save it as CSV (plain, .gz or .bz2) or Parquet, "
            "or list it under source.ignore."
        )
    return [] if not readable else named if source.format == "table" else named[:1]


def _fingerprint(path: UPath, known: dict[str, Any]) -> str:
    """A digest of the content. `known` remembers digests, so a local file is read again only if it was touched."""
    if path.is_dir():
        table = tables.open_table(path)
        return digest(table.metadata().id, table.version())
    if not is_local(path):
        return str(path.fs.checksum(path.path))
    status: Any = path.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if known.get(str(path), {}).get("stamp") != stamp:
        with open(str(path), "rb") as file:
            known[str(path)] = {"stamp": stamp, "digest": hashlib.file_digest(file, "sha1").hexdigest()}
    return str(known[str(path)]["digest"])


def survey(source: Source, known: dict[str, Any]) -> tuple[list[SourceFile], dict[str, str]]:
    """The files to read, and the reason for each one that is not read."""
    skipped: dict[str, str] = {}
    chosen: dict[tuple[Layout, str], tuple[str, UPath]] = {}
    for name, path in list_files(UPath(source.path)).items():
        if any(fnmatch.fnmatch(name.lower(), pattern.lower()) for pattern in source.ignore):
            skipped[name] = "listed in source.ignore"
            continue
        layouts = _layouts_for(name, path, source)
        if not layouts:
            skipped[name] = f"not a table that the {source.format} reader uses"
        for layout in layouts:
            year = year_in_name(layout.name, name)
            first, _ = chosen.setdefault((layout, digest(_fingerprint(path, known), year)), (name, path))
            if first != name:
                skipped[name] = f"a copy of {first}"
    for layout in layouts_of(source):
        if layout.required and not any(found == layout for found, _ in chosen):
            raise InputError(f"No file in {source.path} holds the {layout.name} table of format {source.format}.")
    if not chosen:
        raise InputError(f"No {source.format} files were found in {source.path}.")
    settings = source.model_dump(mode="json", exclude={"path", "ignore"})
    files = []
    for (layout, content), (name, path) in chosen.items():
        joined = sorted(other for kind, other in chosen if kind.name in layout.joins)
        files.append(SourceFile(name, str(path), layout.name, stage_key(settings, layout.name, name, content, joined)))
    return files, skipped
