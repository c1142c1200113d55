"""The days on which a rule fires, for many askers at once. An asker is a cohort row, or a subject."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stablerisk.shared.ragged import FIRST_DAY, LAST_DAY, between, day_keys, days_of, owners_of, starts_of_runs
from stablerisk.shared.study.rules import AllOf, AnyOf, AnyRule, Leaf, PaidAbove, is_event, leaves
from stablerisk.spark_jobs.cohort.matches import MatchFinder

# The day of what does not happen.
NEVER = LAST_DAY
# Each asker gets a copy of the matches in its view, so askers are taken a number at a time.
_ASKERS_AT_ONCE = 50_000


@dataclass(frozen=True)
class View:
    """What each asker sees: its subject's events with a day in (after, until], that were known by `known_by`."""

    subject: np.ndarray
    after: np.ndarray
    until: np.ndarray
    known_by: np.ndarray
    # An outcome counts a stay on its first day, and all else on its last.
    as_outcome: bool = False

    @classmethod
    def of(
        cls,
        subject: np.ndarray,
        after: Any = FIRST_DAY,
        until: Any = LAST_DAY,
        known_by: Any = LAST_DAY,
        as_outcome: bool = False,
    ) -> "View":
        first, last, known = (
            np.broadcast_to(np.clip(days, FIRST_DAY, LAST_DAY), subject.shape) for days in (after, until, known_by)
        )
        return cls(subject, first, last, known, as_outcome)

    def in_chunks(self) -> Iterator["View"]:
        for first in range(0, max(len(self.subject), 1), _ASKERS_AT_ONCE):
            some = slice(first, first + _ASKERS_AT_ONCE)
            yield View(self.subject[some], self.after[some], self.until[some], self.known_by[some], self.as_outcome)


def _stays(finder: MatchFinder, leaf: Leaf, view: View) -> np.ndarray:
    """Joined from the claims that each asker knows of, so that a later claim changes no earlier answer."""
    claims = finder.of(leaf)
    asker, places = between(claims.keys, view.subject, FIRST_DAY, LAST_DAY)
    is_known = claims.known[places] <= view.known_by[asker]
    asker = asker[is_known]
    places = places[is_known]
    starts = day_keys(asker, claims.detail[places])
    order = np.argsort(starts, kind="stable")
    starts = starts[order]
    ends = np.maximum.accumulate(day_keys(asker, days_of(claims.keys[places]))[order])
    opens = starts > np.append(-2, ends[:-1]) + 1
    stays = starts[opens] if view.as_outcome else ends[np.roll(opens, -1)]
    asker = owners_of(stays)
    return stays[(days_of(stays) > view.after[asker]) & (days_of(stays) <= view.until[asker])]


def _past_total(finder: MatchFinder, rule: PaidAbove, view: View) -> np.ndarray:
    """The days on which the amounts in view add up to more than the limit, if they still do at the end."""
    paid = finder.of(rule)
    asker, places = between(paid.keys, view.subject, view.after, view.until)
    cents = paid.detail[places] * (paid.known[places] <= view.known_by[asker])
    totals = np.bincount(asker, cents, len(view.subject))
    running = np.cumsum(cents) - (np.cumsum(totals) - totals)[asker]
    keys = day_keys(asker, days_of(paid.keys[places]))
    ends_day = np.roll(starts_of_runs(keys), -1)
    limit = round(100 * rule.paid_above)
    return keys[ends_day & (running > limit) & (totals[asker] > limit)]


def matches_in_view(finder: MatchFinder, leaf: Leaf, view: View) -> np.ndarray:
    """Sorted keys of asker and day, one for each match."""
    if is_event(leaf, "admission"):
        return _stays(finder, leaf, view)
    matches = finder.of(leaf, view.as_outcome)
    asker, places = between(matches.keys, view.subject, view.after, view.until)
    is_known = matches.known[places] <= view.known_by[asker]
    keys = day_keys(asker[is_known], days_of(matches.keys[places[is_known]]))
    return _distinct(keys) if is_event(leaf, "emergency_visit") else keys


def _distinct(keys: np.ndarray) -> np.ndarray:
    return keys[starts_of_runs(keys)]


def chain_ends(keys: np.ndarray, count: int, days_apart: int, within_days: int | None) -> np.ndarray:
    """The days that end a chain. Going back by the shortest steps finds the shortest chain that ends on each.

    >>> days = day_keys(np.zeros(4, int), np.array([0, 10, 30, 400]))
    >>> days_of(chain_ends(days, count=2, days_apart=30, within_days=365)).tolist()
    [30]
    """
    if count == 1:
        return _distinct(keys)
    places = np.arange(len(keys))
    before = np.searchsorted(keys, keys - days_apart, side="right") - 1 if days_apart else places - 1
    before = np.append(before, -1)
    for _ in range(count - 1):
        places = before[places]
    is_chain = (places >= 0) & (owners_of(keys[places]) == owners_of(keys))
    if within_days is not None:
        is_chain &= keys - keys[places] <= within_days
    return _distinct(keys[is_chain])


def _has_fired(fired: np.ndarray, keys: np.ndarray, within_days: int | None) -> np.ndarray:
    latest = np.append(-1, fired)[np.searchsorted(fired, keys, side="right")]
    is_own = owners_of(latest) == owners_of(keys)
    return is_own if within_days is None else is_own & (keys - latest <= within_days)


def _firing(finder: MatchFinder, rule: AnyRule, view: View) -> np.ndarray:
    if rule.last_days:
        view = replace(view, after=np.maximum(view.after, view.until - rule.last_days))
    if isinstance(rule, PaidAbove):
        return _past_total(finder, rule, view)
    if isinstance(rule, AnyOf | AllOf):
        parts = [_firing(finder, part, view) for part in rule.parts]
        days = _distinct(np.sort(np.concatenate(parts)))
        if isinstance(rule, AllOf):
            days = days[np.all([_has_fired(part, days, rule.within_days) for part in parts], axis=0)]
    else:
        days = matches_in_view(finder, rule, view)
    return chain_ends(days, rule.count, rule.days_apart, rule.within_days)


def firing_days(finder: MatchFinder, rule: AnyRule, view: View) -> tuple[np.ndarray, np.ndarray]:
    """Each asker and day on which the rule fires."""
    chunks = (_firing(finder, rule, chunk) for chunk in view.in_chunks())
    keys = np.concatenate(
        [found + day_keys(np.array([n * _ASKERS_AT_ONCE]), FIRST_DAY) for n, found in enumerate(chunks)]
    )
    return owners_of(keys), days_of(keys)


def _first_days(keys: np.ndarray, askers: int) -> np.ndarray:
    firsts = keys[starts_of_runs(owners_of(keys))]
    days = np.full(askers, NEVER, np.int32)
    days[owners_of(firsts)] = days_of(firsts)
    return days


def first_firing(finder: MatchFinder, rule: AnyRule, view: View) -> np.ndarray:
    """For each asker, the first day on which the rule fires, or NEVER."""
    return np.concatenate([_first_days(_firing(finder, rule, each), len(each.subject)) for each in view.in_chunks()])


def first_match(finder: MatchFinder, rule: AnyRule, view: View) -> np.ndarray:
    """For each asker, the first day on which any leaf of the rule matches, or NEVER."""

    def of_leaf(leaf: Leaf) -> np.ndarray:
        chunks = view.in_chunks()
        return np.concatenate([_first_days(matches_in_view(finder, leaf, each), len(each.subject)) for each in chunks])

    return np.asarray(np.min([of_leaf(leaf) for leaf in leaves(rule)], axis=0))
