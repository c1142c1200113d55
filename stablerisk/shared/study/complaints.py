"""Plain messages for what is wrong in a study, each under the dotted key that the user typed."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stablerisk.shared.errors import suggestion
from stablerisk.shared.study.model import Study

MAX_COMPLAINTS = 20


def complaints(error: ValidationError) -> list[str]:
    # The branches of a union often make the same complaint.
    return list(dict.fromkeys(_complaints(error.errors())))[:MAX_COMPLAINTS]


def _complaints(problems: list[ErrorDetails]) -> Iterator[str]:
    for problem in problems:
        steps = [str(step) for step in problem["loc"]]
        if steps[-1:] == ["literal['auto']"] and isinstance(problem["input"], dict):
            continue
        if problem["type"] == "too_short" and len(problems) > 1:
            continue
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            keys = _typed_keys(steps[:-1])
            parent = next((key for key in reversed(keys) if not key.isdigit()), "")
            yield f"{'.'.join([*keys, steps[-1]])}: unknown key. {suggestion(steps[-1], _children()[parent])}"
        else:
            fault = "is blank. Fill it in." if problem["input"] is None else problem["msg"]
            yield f"{'.'.join(_typed_keys(steps)) or 'study'}: {fault.removeprefix('Value error, ')}"


def _typed_keys(steps: list[str]) -> list[str]:
    """Pydantic adds a step for the branch of a union that it tried. Users never typed those.

    >>> _typed_keys(["cohort", "design", "landmark", "index", "<codes>", "icd9", "0"])
    ['cohort', 'design', 'index', 'icd9', '0']
    """
    return [
        step
        for before, step in pairwise(["", *steps])
        if before != "design" and (step in _children() or step.isdigit())
    ]


@cache
def _children() -> dict[str, set[str]]:
    """For each key of a study, the keys that may stand under it; '' is the top level."""
    schema = Study.model_json_schema()
    definitions = schema["$defs"]

    def keys_under(node: Any) -> set[str]:
        if isinstance(node, list):
            return set().union(*map(keys_under, node))
        if not isinstance(node, dict):
            return set()
        if "$ref" in node:
            return keys_under(definitions[node["$ref"].rpartition("/")[2]])
        return set(node["properties"]) if "properties" in node else keys_under(list(node.values()))

    found = {"": set(schema["properties"])}
    for section in (schema, *definitions.values()):
        for key, node in section.get("properties", {}).items():
            found.setdefault(key, set()).update(keys_under(node))
    return found
