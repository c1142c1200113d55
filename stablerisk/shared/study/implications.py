"""What meeting one rule says of another, so that a study that cannot have rows is refused before it runs.

These answer yes only where that is certain.
"""

from stablerisk.shared.study.rules import AllOf, AnyOf, AnyRule, CodeSet, LabRule, Leaf, NamedEvent, leaves

_TIMING = {"name", "count", "days_apart", "within_days", "last_days"}


def _lists_all_codes(wide: CodeSet, narrow: CodeSet) -> bool:
    if wide.without not in (None, narrow.without) or not set(narrow.codes) <= set(wide.codes):
        return False
    for system, patterns in narrow.patterns.items():
        held = set(wide.patterns[system])
        for pattern in patterns:
            prefixes = [] if "-" in pattern else [pattern[:length] for length in range(1, len(pattern))]
            if held.isdisjoint([pattern, *prefixes]):
                return False
    return True


def _covers(wide: Leaf, narrow: Leaf) -> bool:
    """Whether every event that `narrow` matches is a match of `wide`."""
    if isinstance(wide, CodeSet) and isinstance(narrow, CodeSet):
        in_setting = not wide.setting or set(narrow.setting or [None]) <= set(wide.setting)
        return in_setting and wide.position in (None, narrow.position) and _lists_all_codes(wide, narrow)
    if isinstance(wide, LabRule | NamedEvent):
        return wide.model_dump(exclude=_TIMING) == narrow.model_dump(exclude=_TIMING)
    return False


def needs_a_match(rule: AnyRule, of: list[Leaf], in_last_days: int | None = None) -> bool:
    """Whether no one can meet `rule` without a match of one of the leaves, in the last so many days if given."""
    if in_last_days is not None and rule.last_days is not None and rule.last_days <= in_last_days:
        in_last_days = None
    if isinstance(rule, AnyOf):
        return all(needs_a_match(part, of, in_last_days) for part in rule.parts)
    if isinstance(rule, AllOf):
        return any(needs_a_match(part, of, in_last_days) for part in rule.parts)
    return in_last_days is None and any(_covers(leaf, rule) for leaf in of)


def implies(rule: AnyRule, other: AnyRule) -> bool:
    """Whether everyone who meets `rule` on a day also meets `other` on it."""
    if rule.model_dump(exclude={"name"}) == other.model_dump(exclude={"name"}):
        return True
    if other.count > 1 or isinstance(other, AllOf):
        return False
    if isinstance(other, AnyOf):
        return other.last_days is None and any(implies(rule, part) for part in other.parts)
    return needs_a_match(rule, leaves(other), other.last_days)
