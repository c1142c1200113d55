"""YAML as a study file uses it: values stay as typed, and no document grows beyond reason."""

from collections.abc import Hashable
from typing import Any

import yaml

from stablerisk.shared.errors import InputError

MAX_DEPTH = 40
MAX_VALUES = 200_000


def too_deep(keys: list[str]) -> InputError:
    return InputError(f"{_named(keys)} is nested more than {MAX_DEPTH} levels deep.")


def _named(keys: list[str]) -> str:
    return ".".join([key for key in keys if key][:3]) or "The document"


class _AsTyped(yaml.SafeLoader):
    """Leaves every scalar but null as text, so that `070.20` and `042` stay codes; the study's types do the rest."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.keys: list[str] = []
        # How many values each finished node holds once its aliases are written out.
        self.sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.keys.append(index.value if isinstance(index, yaml.ScalarNode) else "")
        if len(self.keys) > MAX_DEPTH:
            raise too_deep(self.keys)
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and node not in self.sizes:
            raise InputError(f"{_named(self.keys)} holds an alias of itself.")
        if not is_alias:
            self._measure(node)
        self.keys.pop()
        return node

    def _measure(self, node: yaml.Node) -> None:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [child for pair in node.value for child in pair]
        self.sizes[node] = 1 + sum(self.sizes[child] for child in children)
        if self.sizes[node] > MAX_VALUES:
            raise InputError(f"{_named(self.keys)} holds over {MAX_VALUES:,} values, counting those of its aliases.")


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen: set[Hashable] = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise InputError(f"The key '{key.value}' is given twice (line {key.start_mark.line + 1}).")
            seen.add(key.value)


def parse_yaml(text: str, origin: str) -> object:
    """
    >>> parse_yaml("{<<: {icd9: [042], count: 1}, count: 2}", "example")
    {'icd9': ['042'], 'count': '2'}
    """
    try:
        return yaml.load(text, _AsTyped)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None
