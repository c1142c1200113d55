"""The events of a bucket that each leaf of a rule matches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from stablerisk.shared.ragged import day_keys, starts_of_runs
from stablerisk.shared.study.rules import AnyRule, BySex, CodeSet, LabRule, Leaf, NamedEvent, PaidAbove, leaves

# For each code set and lab rule, whether it selects each code id.
Selections = Mapping[CodeSet | LabRule, np.ndarray]
_COLUMNS_OF_EVENTS = {"admission": ["setting", "claim_start"], "emergency_visit": ["setting"], "death": []}


@dataclass(frozen=True)
class Matches:
    """Sorted by subject and day."""

    keys: np.ndarray
    known: np.ndarray
    # -1 where no one code is meant.
    code_id: np.ndarray
    # A stay's first day, or an amount in cents.
    detail: np.ndarray


def columns_needed(rules: Iterable[AnyRule]) -> list[str]:
    """Of `events`, beyond those that are always read."""
    columns: set[str] = set()
    for leaf in (leaf for rule in rules for leaf in leaves(rule)):
        if isinstance(leaf, NamedEvent):
            columns.update(_COLUMNS_OF_EVENTS[leaf.event])
        elif isinstance(leaf, PaidAbove):
            columns.add("amount")
        else:
            columns.update(["setting", "admitted"] if leaf.setting else [])
            columns.update(["value", "comparator", "unit"] if isinstance(leaf, LabRule) else [])
            columns.update(["position"] if isinstance(leaf, CodeSet) and leaf.position else [])
    return sorted(columns)


def _is_abnormal(rule: LabRule, events: pl.DataFrame, sexes: pl.Series) -> pl.Expr:
    """A result such as `<15` is below 15, and is above nothing."""
    limit = rule.below if rule.above is None else rule.above
    threshold = pl.lit(limit) if not isinstance(limit, BySex) else _by_sex(limit, sexes.gather(events["subject"]))
    beyond = pl.col("value") - threshold if rule.below is None else threshold - pl.col("value")
    towards, away = (">", "<") if rule.below is None else ("<", ">")
    comparator = pl.col("comparator").cast(pl.String).fill_null("")
    is_past = ((beyond > 0) & ~comparator.str.starts_with(away)) | ((beyond == 0) & (comparator == towards))
    units = [unit or "" for unit in events["unit"].unique() if rule.takes_unit(unit)]
    return is_past & pl.col("unit").cast(pl.String).fill_null("").is_in(units)


def _by_sex(limit: BySex, sexes: pl.Series) -> pl.Expr:
    return pl.lit(sexes.replace_strict({"M": limit.male, "F": limit.female}, default=None, return_dtype=pl.Float64))


def _as_matches(events: pl.DataFrame, keep_repeats: bool = False) -> Matches:
    matches = Matches(
        keys=day_keys(events["subject"].to_numpy(), events["day"].to_numpy()),
        known=events["known"].to_numpy(),
        code_id=events["code_id"].to_numpy() if "code_id" in events.columns else np.full(len(events), -1),
        detail=events["detail"].to_numpy() if "detail" in events.columns else np.zeros(len(events), np.int8),
    )
    if keep_repeats:
        return matches
    differs = np.any([starts_of_runs(column) for column in vars(matches).values()], axis=0)
    return Matches(*(column[differs] for column in vars(matches).values()))


class MatchFinder:
    def __init__(self, events: pl.DataFrame, subjects: pl.DataFrame, selections: Selections) -> None:
        self._events = events
        self._subjects = subjects
        self._selections = selections
        # Most events have a code that no rule names, and each leaf then looks through the rest alone.
        named = np.any(list(selections.values()), axis=0)
        self._named = events.filter(named[events["code_id"].to_numpy()]) if selections else events.clear()
        self._found: dict[tuple[Leaf, bool], Matches] = {}

    def of(self, leaf: Leaf, as_outcome: bool = False) -> Matches:
        at_admission = as_outcome and isinstance(leaf, CodeSet) and leaf.setting == ("inpatient",)
        if (leaf, at_admission) not in self._found:
            self._found[leaf, at_admission] = self._find(leaf, at_admission)
        return self._found[leaf, at_admission]

    def _find(self, leaf: Leaf, at_admission: bool) -> Matches:
        if isinstance(leaf, PaidAbove):
            paid = self._events.drop_nulls("amount")
            cents = (pl.col("amount") * 100).round().cast(pl.Int64)
            return _as_matches(paid.select("subject", "day", "known", detail=cents), keep_repeats=True)
        if isinstance(leaf, NamedEvent):
            return _as_matches(self._happenings(leaf))
        events = self._named.filter(self._selections[leaf][self._named["code_id"].to_numpy()])
        if leaf.setting:
            events = events.filter(pl.col("setting").cast(pl.String).is_in(leaf.setting))
        if isinstance(leaf, LabRule):
            events = events.filter(_is_abnormal(leaf, events, self._subjects["sex"]))
        elif leaf.position:
            events = events.filter(pl.col("position") == 1)
        if at_admission:
            events = events.with_columns(day="admitted").sort("subject", "day")
        return _as_matches(events, keep_repeats=leaf.days_apart == 0)

    def _happenings(self, rule: NamedEvent) -> pl.DataFrame:
        if rule.event == "death":
            died = pl.col("death_date").to_physical()
            return self._subjects.with_row_index("subject").select("subject", day=died, known=died).drop_nulls()
        if rule.event == "emergency_visit":
            return self._events.filter(pl.col("setting") == "emergency").select("subject", "day", "known")
        inpatient = self._events.filter(pl.col("setting") == "inpatient")
        return inpatient.select("subject", "day", "known", detail="claim_start")
