"""Reading a study from a YAML file or a dict, with overrides."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.study.complaints import complaints
from stablerisk.shared.study.model import Study
from stablerisk.shared.study.parsing import MAX_DEPTH, parse_yaml, too_deep
from stablerisk.shared.study.section import Section

Overrides = Iterable[str] | Mapping[str, Any]
# A study as it was written, before validation.
Document = dict[str, Any]
_PATH_KEYS = ("source.path", "cohort.design.file", "train.crosswalk", "train.pretrain.study")


def load_study(path: str | Path | UPath | Mapping[str, Any], overrides: Overrides = ()) -> Study:
    """Read a study from a YAML file, or from a dict of the same keys.

    Paths are relative to the file, or for a dict to the current folder.
    `overrides` are `key=value` texts, as for `--set`, or a mapping of dotted keys to values.
    """
    if isinstance(path, Mapping):
        return _build(path, overrides, UPath.cwd())
    try:
        file = UPath(path)
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the study file {path}: {error}") from None
    document = parse_yaml(text, file.name)
    if not isinstance(document, dict):
        raise InputError(f"{file.name} does not hold a study. `stablerisk init` writes one.")
    return _build(document, overrides, file.resolve().parent)


def with_overrides(study: Study, overrides: Overrides) -> Study:
    # The source may hold the caller's data frames, which no dump survives.
    document = study.model_dump(mode="json", exclude={"source"}) | {"source": _as_written(study.source)}
    return _build(document, overrides, UPath.cwd())


def _as_written(value: object) -> object:
    if isinstance(value, Section):
        return {name: _as_written(getattr(value, name)) for name in value.model_fields_set}
    return [_as_written(each) for each in value] if isinstance(value, tuple) else value


def _build(written: Mapping[str, Any], overrides: Overrides, folder: UPath) -> Study:
    document = _copied(written, [])
    for key, value in _pairs(overrides):
        _override(document, key, _copied(value, key.split(".")))
    for key in _PATH_KEYS:
        _resolve_path(document, key, folder)
    features = document.get("features")
    if isinstance(features, dict) and isinstance(features.get("tables"), list):
        for table in features["tables"]:
            _resolve_path(table, "file", folder)
    try:
        return Study.model_validate(document, context={"folder": folder})
    except ValidationError as error:
        raise InputError("\n  ".join(["The study is not valid:", *complaints(error)])) from None


def _copied(value: Any, keys: list[str]) -> Any:
    """New containers around the same values, so that an override changes neither an alias nor the caller's dict."""
    if len(keys) > MAX_DEPTH:
        raise too_deep(keys)
    if isinstance(value, Mapping):
        return {key: _copied(each, [*keys, str(key)]) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(each, [*keys, ""]) for each in value]
    return value


def _override(document: Document, key: str, value: object) -> None:
    *parents, last = key.split(".")
    node = document
    for parent in parents:
        held = node.get(parent)
        if isinstance(held, list):
            raise InputError(f"Cannot set {key}: {parent} is a list, so set it whole.")
        if not isinstance(held, dict):
            is_named_rule = parent in ("outcome", "index") and isinstance(held, str)
            node[parent] = {"set": held} if is_named_rule else {}
        node = node[parent]
    node[last] = value


def _resolve_path(document: Document, key: str, folder: UPath) -> None:
    *parents, last = key.split(".")
    holder: Any = document
    for parent in parents:
        holder = holder.get(parent) if isinstance(holder, dict) else None
    written = holder.get(last) if isinstance(holder, dict) else None
    if not written or not isinstance(written, str | int | Path | UPath):
        return
    if "://" in str(written):
        holder[last] = str(written)
        return
    typed = Path(str(written)).expanduser()
    holder[last] = str((typed if typed.is_absolute() else folder / str(typed)).resolve())


def _pairs(overrides: Overrides) -> Iterator[tuple[str, object]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not '{text}'.")
        yield key.strip(), parse_yaml(value, f"The value of --set {key}")
