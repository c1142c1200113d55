"""Finding a source's files."""

import fnmatch
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.fingerprints import remembered_digest
from stablerisk.shared.sources.headers import find_header, partition_of
from stablerisk.shared.sources.layouts import Layout, layouts_of, table_maps, year_in_name
from stablerisk.shared.sources.opening import faults_named, storage_of
from stablerisk.shared.storage.workspace import digest, stage_key
from stablerisk.shared.study.source import Source

# What tools leave beside a table, and notes.
_NEVER_DATA = re.compile(
    r"^(\.|~\$|_(success|started|committed|temporary|(common_|spark_)?metadata|delta_log|_macosx))|\.(json|ya?ml|md)$"
)
_OTHER_DATA = re.compile(
    r"\.(zip|xz|zst|lz4|7z|rar|tar|tgz|gz|bz2|xls[xmb]?|ods|dat|dta|sav|xpt|rds|rdata|feather|arrow|orc|avro|jsonl)$"
)


@dataclass(frozen=True)
class SourceFile:
    name: str
    path: str
    layout: str
    # Changes with the file's content, the settings that read it and the files that it is joined to.
    id: str
    digest: str
    # Whether the source has one of the layout's `companions`.
    has_companion: bool = False


class _Found(NamedTuple):
    name: str
    path: UPath
    digest: str


def _members(name: str, path: UPath) -> Iterator[tuple[str, UPath]]:
    if path.suffix.lower() != ".zip" or not path.is_file():
        yield name, path
        return
    with faults_named(name), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            yield name, path
            return
        members = [member.filename for member in zipfile.ZipFile(file).infolist() if not member.is_dir()]
    for member in members:
        if not any(_NEVER_DATA.search(part) for part in member.lower().split("/")):
            yield f"{name}/{member}", path / member


def list_files(root: UPath) -> dict[str, UPath]:
    """Files by their path under `root`. A Delta table counts as one file, and a zip archive as a folder."""
    root.fs.invalidate_cache()
    if not root.exists():
        raise InputError(f"source.path {root} does not exist.")
    if root.is_file() or (root / "_delta_log").exists():
        return dict(_members(root.name, root))
    found: dict[str, UPath] = {}
    folders = [root]
    while folders:
        for path in folders.pop().iterdir():
            if _NEVER_DATA.search(path.name.lower()):
                continue
            if not path.is_dir() or (path / "_delta_log").exists():
                found.update(_members(path.path[len(root.path) :].strip("/"), path))
            elif not (path / "workspace.json").exists():
                folders.append(path)
    return dict(sorted(found.items()))


def is_readable(path: UPath) -> bool:
    return storage_of(path) is not None


def _all_files(source: Source, extra: Mapping[str, UPath]) -> dict[str, UPath]:
    files = list_files(UPath(source.path)) if source.path else {}
    for table, root in extra.items():
        files |= {f"{table}/{name}": path for name, path in list_files(root).items()}
    return files


def _has_columns(name: str, path: UPath, layout: Layout, source: Source) -> bool:
    return not layout.missing(list(find_header(path, name, layout, source.encoding).all_columns))


def _layouts_for(name: str, path: UPath, source: Source, layouts: tuple[Layout, ...]) -> list[Layout]:
    named = [layout for layout in layouts if re.search(layout.pattern, name.lower())]
    if not named:
        return []
    if is_readable(path):
        if named[0].by_columns:
            return named[:1] if _has_columns(name, path, named[0], source) else []
    elif _OTHER_DATA.search(name.lower()):
        if named[0].by_columns:
            return []
        raise InputError(
            f"{name} cannot be read as it is. Unpack or save it as CSV (plain, .gz, .bz2, .xz or .zip) or Parquet, "
            "or list it under source.ignore."
        )
    elif path.suffix or not path.stat().st_size or not _has_columns(name, path, named[0], source):
        return []
    return named if source.format == "table" else named[:1]


def _why_not_read(path: UPath, source: Source) -> str:
    if is_readable(path):
        return f"not a table that the {source.format} reader uses"
    return "a truncated or corrupt zip archive" if path.suffix.lower() == ".zip" else "not a CSV, Parquet or SAS file"


def _choose(
    source: Source, files: dict[str, UPath], known: dict[str, Any]
) -> tuple[dict[Layout, dict[str, _Found]], dict[str, str]]:
    """Each layout's files by their content, and why the others are not read."""
    layouts = layouts_of(source)
    chosen: dict[Layout, dict[str, _Found]] = {layout: {} for layout in layouts}
    skipped = {}
    for name, path in files.items():
        if any(fnmatch.fnmatch(f"{name.lower()}/", f"{pattern.lower()}/*") for pattern in source.ignore):
            skipped[name] = "listed in source.ignore"
            continue
        matches = _layouts_for(name, path, source, layouts)
        if not matches:
            skipped[name] = _why_not_read(path, source)
        for layout in matches:
            found = _Found(name, path, remembered_digest(path, name, known))
            content = digest(found.digest, year_in_name(layout.name, name), partition_of(name))
            if (first := chosen[layout].setdefault(content, found)) != found:
                skipped[name] = f"a copy of {first.name}"
    return chosen, skipped


def _has_companion(layout: Layout, chosen: dict[Layout, dict[str, _Found]], source: Source) -> bool:
    return any(
        re.fullmatch(wanted, column)
        for name, wanted in layout.companions
        for other, files in chosen.items()
        if other.name == name
        for file in files.values()
        for column in find_header(file.path, file.name, other, source.encoding).columns
    )


def survey(
    source: Source, known: dict[str, Any], extra: Mapping[str, UPath] | None = None
) -> tuple[list[SourceFile], dict[str, str]]:
    """The files to read, and the reason for each one that is not read. `extra` gives tables a file or a folder."""
    chosen, skipped = _choose(source, _all_files(source, extra or {}), known)
    place = source.path or source.catalog or "the catalog"
    for layout, found in chosen.items():
        if layout.required and not found and source.format == "table":
            raise InputError(f"No file in {place} is named {table_maps(source)[layout.name].name}.")
        if layout.required and not found:
            raise InputError(f"No file in {place} holds the {layout.name} table of format {source.format}.")
    if not any(chosen.values()):
        raise InputError(f"No {source.format} files were found in {place}.")
    settings = digest(source.model_dump(mode="json", exclude={"path", "ignore"}))
    files = []
    for layout, found in chosen.items():
        joined = digest([sorted(others) for other, others in chosen.items() if other.name in layout.joins])
        has_companion = bool(found) and _has_companion(layout, chosen, source)
        for content, file in found.items():
            key = stage_key(settings, layout.name, file.name, content, joined, has_companion)
            files.append(SourceFile(file.name, str(file.path), layout.name, key, file.digest, has_companion))
    return sorted(files, key=lambda file: file.name), skipped
