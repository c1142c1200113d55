"""Whether a study's rules can mean, on this source, what they say."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

import polars as pl

from stablerisk.shared.codes import icd, patterns
from stablerisk.shared.codes.built_in import BUILT_IN, built_in_codes
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.ingest import Quality
from stablerisk.shared.study.code_lists import PREFIX_SYSTEMS, is_one_of, some
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.rules import (
    AllOf,
    AnyOf,
    AnyRule,
    CodeSet,
    LabRule,
    Leaf,
    PaidAbove,
    is_event,
    leaves,
    unit_key,
)
from stablerisk.shared.study.sentences import rule_in_words
from stablerisk.shared.study.source import Setting

# Below this share of a source's ICD codes, a version is taken for stray claims.
REAL_SHARE = 0.01
_VERSIONS = (("icd9", "icd10"), ("icd9_procedure", "icd10_procedure"))
_MOST_LISTED = 40


def check_rules(
    cohort: Cohort, codes: pl.DataFrame, quality: Quality, lab_units: pl.DataFrame, has_positions: bool
) -> list[str]:
    """Refuses rules that would mislead, and returns a sentence for each that has codes which matched nothing.

    `codes` is the table of that name, and `lab_units` has the number of `events` for each lab `code` and `unit`.
    """
    codes = codes.group_by("kind", "system", "code").agg(pl.col("events").sum())
    problems = []
    notes: list[str] = []
    for role, rule in cohort.rules:
        # Any one exclusion is enough, so they are alternatives.
        alternatives = [each for other, each in cohort.rules if other == role and role.startswith("exclude")]
        found = list(_one_version(rule, codes, _code_sets(*alternatives)))
        for leaf in leaves(rule):
            found += _not_shown(leaf, quality, has_positions)
            found += _several_systems(leaf, codes) if isinstance(leaf, CodeSet) else []
            found += _mixed_units(leaf, lab_units) if isinstance(leaf, LabRule) else []
            notes += _notes(leaf, codes, quality, lab_units)
        if not found and not _has_matches(rule, codes, quality):
            if role in ("index", "require"):
                found.append("nothing in the source matches it. Look at its codes, and at the source's code systems.")
            # Its rows are still right, and training refuses them for having one class.
            if role == "outcome":
                notes.append("No one in the source has the outcome, so no model can be trained.")
        problems += [f"  cohort {role}, {_name(rule)}: {problem}" for problem in dict.fromkeys(found)]
    if problems:
        raise InputError("The rules do not suit this source:\n" + "\n".join(problems))
    return list(dict.fromkeys(notes))


def _name(rule: AnyRule) -> str:
    return rule.name or rule_in_words(rule)


def _not_shown(leaf: Leaf, quality: Quality, has_positions: bool) -> list[str]:
    if isinstance(leaf, PaidAbove):
        return [] if quality.has_amounts else ["the source has no amounts paid. A table source names them by `amount`."]
    if is_event(leaf, "death"):
        return [] if quality.has_deaths else ["the source has no deaths. A table source names them by `death`."]
    if isinstance(leaf, CodeSet | LabRule):
        wanted = leaf.setting
    else:
        wanted = ("inpatient",) if leaf.event == "admission" else ("emergency",)
    problems = []
    held = {setting for setting in get_args(Setting) if quality.events_by_setting.get(setting)}
    # One route of a phenotype may well be of a setting that this source lacks.
    if wanted and held.isdisjoint(wanted) and not (held and isinstance(leaf, CodeSet | LabRule)):
        problems.append(f"the source shows no {' or '.join(wanted)} care. A table source names it by `setting`.")
    if isinstance(leaf, CodeSet) and leaf.position and not has_positions:
        problems.append("the source does not say which code of a claim is primary. Leave out `position`.")
    return problems


def _has_matches(rule: AnyRule, codes: pl.DataFrame, quality: Quality) -> bool:
    if isinstance(rule, AnyOf | AllOf):
        found = [_has_matches(part, codes, quality) for part in rule.parts]
        return any(found) if isinstance(rule, AnyOf) else all(found)
    if isinstance(rule, CodeSet | LabRule):
        return _has_setting(rule, quality) and bool(rule.selects(codes).any())
    return True


def _has_setting(rule: CodeSet | LabRule, quality: Quality) -> bool:
    return not rule.setting or any(quality.events_by_setting.get(setting) for setting in rule.setting)


def _code_sets(*rules: AnyRule) -> tuple[CodeSet, ...]:
    return tuple(leaf for rule in rules for leaf in leaves(rule) if isinstance(leaf, CodeSet))


def _one_version(rule: AnyRule, codes: pl.DataFrame, beside: tuple[CodeSet, ...]) -> Iterator[str]:
    """Code sets that are silent on an ICD version of the source, where no alternative `beside` them speaks for it."""
    if isinstance(rule, AnyOf | AllOf):
        if isinstance(rule, AnyOf):
            beside += _code_sets(rule)
        for part in rule.parts:
            yield from _one_version(part, codes, beside)
    if not isinstance(rule, CodeSet):
        return
    for keys in _VERSIONS:
        events = {key: int(_in_system(codes, key)["events"].sum()) for key in keys}
        for written, other in (keys, keys[::-1]):
            # A neighbour with codes in both versions is another route, and does not stand in for this one.
            alternatives = [each for each in beside if not _speaks_of(each, written, codes)]
            spoken = any(_speaks_of(each, other, codes) for each in (rule, *alternatives))
            if _lists(rule, written, codes) and not spoken and events[other] > REAL_SHARE * sum(events.values()):
                title = patterns.TITLES[PREFIX_SYSTEMS[other]]
                yield (
                    f"it has no {title} code, yet {events[other] / sum(events.values()):.0%} of the source's are in "
                    f"that version, where it would miss everyone.{_candidates(rule, written, other)} "
                    f"Add `{other}`, or write `{other}: []` if there is no such code."
                )


def _in_system(codes: pl.DataFrame, key: str) -> pl.DataFrame:
    return codes.filter(pl.col("system") == PREFIX_SYSTEMS[key])


def _lists(rule: CodeSet, key: str, codes: pl.DataFrame) -> bool:
    if getattr(rule, key) or not rule.codes:
        return bool(getattr(rule, key))
    return not _in_system(codes, key).filter(is_one_of(rule.codes)).is_empty()


def _speaks_of(rule: CodeSet, key: str, codes: pl.DataFrame) -> bool:
    system = PREFIX_SYSTEMS[key]
    return rule.mentions(key) or bool(rule.codes and _listed_matches(rule, system)) or _lists(rule, key, codes)


def _listed_matches(rule: CodeSet, system: str) -> list[str]:
    listed = patterns.listed(system).to_frame("code").with_columns(system=pl.lit(system))
    return listed.filter(rule.selects(listed))["code"].to_list()


def _candidates(rule: CodeSet, written: str, other: str) -> str:
    if written not in _VERSIONS[0]:
        return ""
    own = set(_listed_matches(rule, PREFIX_SYSTEMS[written]))
    found = {pair[written == "icd9"] for pair in icd.equivalents() if pair[written != "icd9"] in own}
    names = [icd.dotted(PREFIX_SYSTEMS[other], code) for code in icd.fewest_prefixes(PREFIX_SYSTEMS[other], found)]
    return f" The GEM's candidates, for a clinician to review, are {some(names, _MOST_LISTED)}." if names else ""


def _several_systems(rule: CodeSet, codes: pl.DataFrame) -> list[str]:
    if not rule.codes:
        return []
    found = codes.filter(is_one_of(rule.codes)).unique(["system", "code"])
    problems = []
    for code in rule.codes if found["system"].n_unique() > 1 else ():
        systems = sorted(set(found.filter(is_one_of((code,)))["system"]))
        if len(systems) > 1:
            choices = " or ".join(f"{system}:{code}" for system in systems)
            problems.append(f"{code} is a code of several systems in the source. Write {choices}.")
    return problems


def _units(rule: LabRule, lab_units: pl.DataFrame) -> Counter[str]:
    """The results in each unit, under its commonest spelling. Results without a unit are under ''."""
    results = lab_units.filter(rule.selects(lab_units.with_columns(kind=pl.lit("lab"))))
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for unit, events in results.sort("events", "unit", descending=True).select("unit", "events").rows():
        counts[spellings.setdefault(unit_key(unit), unit or "")] += events
    return counts


def _mixed_units(rule: LabRule, lab_units: pl.DataFrame) -> list[str]:
    counts = _units(rule, lab_units)
    units = [unit for unit, _ in counts.most_common() if unit]
    if rule.unit is None and len(units) > 1:
        return [f"its results are in {some(units)}. Give it a `unit`, with one rule for each under `any`."]
    return []


def _notes(leaf: Leaf, codes: pl.DataFrame, quality: Quality, lab_units: pl.DataFrame) -> Iterator[str]:
    if not isinstance(leaf, CodeSet | LabRule):
        return
    if not _has_setting(leaf, quality):
        yield f"The source shows no {' or '.join(leaf.setting)} care, so nothing matched {rule_in_words(leaf)}."
    if not leaf.selects(codes).any() and _given(leaf):
        yield f"No code of {leaf.name or 'a rule'} is in the source."
    elif unmatched := _unmatched(leaf, codes):
        yield f"These codes of {leaf.name or 'a rule'} matched nothing: {some(unmatched, _MOST_LISTED)}."
    if isinstance(leaf, CodeSet) and leaf.without:
        yield f"The excluded codes of {_name(leaf)} never match, but do not cancel another code on the same claim."
    if isinstance(leaf, LabRule):
        others = [unit or "no unit" for unit in _units(leaf, lab_units) if not leaf.takes_unit(unit)]
        if others:
            yield f"The rule on test {some(list(leaf.lab))} in {leaf.unit} does not see results in {some(others)}."


def _given(rule: CodeSet | LabRule) -> frozenset[str]:
    """The codes of the built-in set that a rule was made from. Few sources have all of a published set's codes."""
    own = set(rule.lab) if isinstance(rule, LabRule) else {*rule.icd9, *rule.icd10}
    given = built_in_codes(rule.name) if rule.name in BUILT_IN else frozenset()
    return given if given <= own else frozenset()


def _unmatched(rule: CodeSet | LabRule, codes: pl.DataFrame) -> list[str]:
    """The codes that the user wrote and the source lacks."""
    held = codes.filter(rule.selects(codes))
    given = _given(rule)
    if isinstance(rule, LabRule):
        tests = set(held["code"].str.to_lowercase())
        return [code for code in rule.lab if code.strip().lower() not in tests and code not in given]
    unmatched = [code for code in rule.codes if held.filter(is_one_of((code,))).is_empty()]
    for key, system in PREFIX_SYSTEMS.items():
        own = [pattern for pattern in getattr(rule, key) if pattern not in given]
        missing = patterns.matching_nothing(_in_system(held, key)["code"], own)
        unmatched += [patterns.as_written(system, pattern) for pattern in missing]
    return unmatched
