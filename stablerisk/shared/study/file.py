"""Reading a study from YAML, with overrides and plain messages for what is wrong in it."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from upath import UPath

from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.study.model import Study

Overrides = Iterable[str] | Mapping[str, Any]
_PATH_KEYS = (("source", "path"), ("train", "crosswalk"), ("train", "pretrain", "study"))


class _AsTyped(yaml.SafeLoader):
    """Leaves every scalar but null as text, so that `070.20` and `042` stay codes; the study's types do the rest."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise InputError(f"The key '{key.value}' is given twice (line {key.start_mark.line + 1}).")
        return super().construct_mapping(node, deep)


def load_study(path: str | Path | UPath, overrides: Overrides = ()) -> Study:
    """Read a study file. `overrides` are `key=value` texts, as for `--set`, or a mapping of dotted keys to values."""
    path = UPath(path)
    try:
        raw = _parse(path.read_text(encoding="utf-8-sig"), path.name)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the study file {path}: {error}") from None
    if not isinstance(raw, dict):
        raise InputError(f"{path.name} does not hold a study. `stablerisk init` writes one.")
    return _build(raw, overrides, path.resolve().parent)


def with_overrides(study: Study, overrides: Overrides) -> Study:
    return _build(study.dump(), overrides, UPath.cwd())


def _parse(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _AsTyped)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def _build(raw: dict[str, Any], overrides: Overrides, folder: UPath) -> Study:
    for key, value in _pairs(overrides):
        *parents, last = key.split(".")
        node = raw
        for parent in parents:
            if isinstance(node.get(parent), list):
                raise InputError(f"Cannot set {key}: {parent} is a list, so set it whole.")
            if not isinstance(node.get(parent), dict):
                named_rule = parent in ("outcome", "index") and node.get(parent)
                node[parent] = {"set": node[parent]} if named_rule else {}
            node = node[parent]
        node[last] = copy.deepcopy(value)
    for *parents, last in _PATH_KEYS:
        holder: Any = raw
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and holder.get(last) and "://" not in str(holder[last]):
            typed = Path(str(holder[last])).expanduser()
            holder[last] = str((typed if typed.is_absolute() else folder / str(typed)).resolve())
    try:
        return Study.model_validate(raw)
    except ValidationError as error:
        raise InputError("The study is not valid:\n" + "\n".join(_complaints(error))) from None


def _pairs(overrides: Overrides) -> Iterator[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not '{text}'.")
        yield key.strip(), _parse(value, f"The value of --set {key}")


def _complaints(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        steps = [str(step) for step in problem["loc"]]
        if steps[-1:] == ["literal['auto']"] and isinstance(problem["input"], dict):
            continue
        if problem["type"] == "too_short" and len(error.errors()) > 1:
            continue
        # Pydantic adds a step for the branch of a union that it tried; users never typed those.
        keys = [step for step in steps[:-1] if step in _siblings() or step.isdigit()]
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            known = _siblings().get(keys[-1] if keys and not keys[-1].isdigit() else (keys[-2:-1] or [""])[0], set())
            yield f"  {'.'.join([*keys, steps[-1]])}: unknown key. {suggestion(steps[-1], known)}"
            continue
        keys += [step for step in steps[-1:] if step.isidentifier() and step.islower() and step not in _DESIGNS]
        yield f"  {'.'.join(keys) or 'study'}: {problem['msg'].removeprefix('Value error, ')}"


_DESIGNS = ("landmark", "case_control", "horizon")


@cache
def _siblings() -> dict[str, set[str]]:
    """For each key of a study, the keys that may stand under it; '' is the top level."""
    schema = Study.model_json_schema()
    definitions = schema["$defs"]

    def keys_under(node: Any) -> set[str]:
        if isinstance(node, list):
            return set().union(*map(keys_under, node))
        if not isinstance(node, dict):
            return set()
        if "$ref" in node:
            return set(definitions[node["$ref"].rpartition("/")[2]].get("properties", ()))
        return keys_under(list(node.values()))

    found = {"": set(schema["properties"])}
    for section in (schema, *definitions.values()):
        for key, node in section.get("properties", {}).items():
            found.setdefault(key, set()).update(keys_under(node))
    return found
