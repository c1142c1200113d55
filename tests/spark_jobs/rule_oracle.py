"""The days on which a rule fires for one subject, in plain Python, from the words of docs/cohorts.md.

Rules are the mappings that a study file holds. Nothing here is shared with the product.
"""

import re
from dataclasses import dataclass, replace

from tests.spark_jobs.random_records import DRUG, MATCHES, Claim, Subject

NEVER = 10**6


@dataclass(frozen=True)
class View:
    """What a rule may see of a subject: matches dated in (after, until], among the claims known by `known_by`."""

    subject: Subject
    known_by: int = NEVER
    after: int = -NEVER
    until: int = NEVER
    as_outcome: bool = False

    @property
    def claims(self) -> list[Claim]:
        return [claim for claim in self.subject.claims if claim.known <= self.known_by]


def leaves(rule):
    parts = rule.get("any") or rule.get("all")
    return [leaf for part in parts for leaf in leaves(part)] if parts else [rule]


def stays(claims):
    joined = []
    for start, end in sorted((claim.start, claim.day) for claim in claims if claim.setting == "inpatient"):
        if joined and start <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return joined


def _is_beyond(rule, claim, sex):
    """Whether the result is certain to be beyond the threshold."""
    if claim.result is None or claim.unit.lower() != rule["unit"]:
        return False
    comparator, number = re.fullmatch(r"([<>]?=?)(\d+)", claim.result).groups()
    limit = rule.get("above", rule.get("below"))
    if isinstance(limit, dict):
        limit = limit["male" if sex == "M" else "female"]
    value = int(number)
    possible = {"<": (-NEVER, value - 0.01), "<=": (-NEVER, value), ">": (value + 0.01, NEVER), ">=": (value, NEVER)}
    least, most = possible.get(comparator, (value, value))
    return least > limit if "above" in rule else most < limit


def _times_matched(rule, claim, sex):
    if claim.setting not in rule.get("setting", [claim.setting]):
        return 0
    if "lab" in rule:
        return int(_is_beyond(rule, claim, sex))
    wanted = {DRUG} if "ndc" in rule else set().union(*(MATCHES[written] for written in rule["icd10"]))
    return sum(code in wanted for code in claim.codes[: 1 if "position" in rule else None])


def matches(leaf, view):
    claims = view.claims
    death = view.subject.death
    if leaf.get("event") == "death":
        days = [death] if death is not None and death <= view.known_by else []
    elif leaf.get("event") == "admission":
        days = [start if view.as_outcome else end for start, end in stays(claims)]
    elif leaf.get("event") == "emergency_visit":
        days = {claim.day for claim in claims if claim.setting == "emergency"}
    elif "paid_above" in leaf:
        days = []
    else:
        days = [claim.day for claim in claims for _ in range(_times_matched(leaf, claim, view.subject.sex))]
        if view.as_outcome and leaf.get("setting") == ["inpatient"]:
            days = [next(start for start, end in stays(claims) if start <= day <= end) for day in days]
    return sorted(day for day in days if view.after < day <= view.until)


def _base_days(rule, view):
    if "any" in rule:
        return sorted({day for part in rule["any"] for day in firing_days(part, view)})
    if "all" in rule:
        fired = [firing_days(part, view) for part in rule["all"]]
        reach = rule.get("within_days", NEVER)
        days = sorted(set().union(*fired))
        return [day for day in days if all(any(day - reach <= then <= day for then in part) for part in fired)]
    return matches(rule, view)


def chains(rule, view):
    """The first and last day of every chain that meets the rule, found by trying them all."""
    if "last_days" in rule:
        view = replace(view, after=max(view.after, view.known_by - rule["last_days"]))
    days = _base_days(rule, view)
    ends = {(place, place) for place in range(len(days))}
    for _ in range(rule.get("count", 1) - 1):
        ends = {
            (first, following)
            for first, last in ends
            for following in range(last + 1, len(days))
            if days[following] - days[last] >= rule.get("days_apart", 1)
        }
    reach = rule.get("within_days", NEVER)
    return {(days[first], days[last]) for first, last in ends if days[last] - days[first] <= reach}


def firing_days(rule, view):
    return sorted({last for _, last in chains(rule, view)})
