"""Applying a design's rules in order, and counting who is left after each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from stablerisk.shared.ragged import FIRST_DAY, starts_of_runs
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.rules import AnyRule
from stablerisk.shared.study.sentences import name_in_words, rule_in_words
from stablerisk.shared.wording import counted
from stablerisk.spark_jobs.cohort.rules import NEVER, View, first_firing, first_match
from stablerisk.spark_jobs.cohort.timelines import Timelines

# The rows and the subjects left after each step, by its turn and its label.
Attrition = dict[tuple[int, str], np.ndarray]


class Funnel:
    """Rows, sorted by `subject`, that have passed every step so far. Each step looks at those alone."""

    def __init__(self, rows: pl.DataFrame, everyone: str) -> None:
        self.rows = rows
        self.attrition: Attrition = {}
        self._count(everyone)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.rows[column].to_numpy()

    def _count(self, label: str) -> None:
        subjects = np.count_nonzero(starts_of_runs(self["subject"]))
        self.attrition[len(self.attrition), label] = np.array([len(self.rows), subjects])

    def add(self, **columns: Any) -> None:
        self.rows = self.rows.with_columns(**columns)

    def keep(self, label: str, passes: np.ndarray | pl.Series | pl.Expr) -> None:
        """An unknown answer fails the step."""
        self.rows = self.rows.filter(passes)
        self._count(label)


def name_of(rule: AnyRule) -> str:
    return rule.name or rule_in_words(rule)


def apply_study_rules(
    funnel: Funnel,
    timelines: Timelines,
    cohort: Cohort,
    day: str,
    moment: str,
    history_start: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> None:
    """The study's own rules, judged on the column `day`, which the labels call `moment`."""

    def is_met(rule: AnyRule) -> np.ndarray:
        known_by = funnel["inputs_until" if "inputs_until" in funnel.rows.columns else day]
        view = View.of(funnel["subject"], until=funnel[day], known_by=np.minimum(known_by, timelines.known_by))
        return np.asarray(first_firing(timelines.finder, rule, view) != NEVER)

    if cohort.min_age is not None:
        funnel.keep(f"aged {cohort.min_age} or more", timelines.age(funnel["subject"], funnel[day]) >= cohort.min_age)
    if cohort.max_age is not None:
        funnel.keep(f"aged {cohort.max_age} or less", timelines.age(funnel["subject"], funnel[day]) <= cohort.max_age)
    if days := cohort.history_days:
        history = funnel[day] - history_start(funnel["subject"], funnel[day])
        funnel.keep(f"{counted(days, 'day')} of history or more", history >= days)
    for rule in cohort.require:
        funnel.keep(f"with {name_in_words(name_of(rule))} by {moment}", is_met(rule))
    for rule in cohort.exclude:
        funnel.keep(f"without {name_in_words(name_of(rule))} by {moment}", ~is_met(rule))
    for rule in cohort.exclude_ever:
        ever = first_firing(timelines.finder, rule, View.of(funnel["subject"], known_by=timelines.known_by))
        funnel.keep(f"never with {name_in_words(name_of(rule))}", ever == NEVER)


def require_visits(funnel: Funnel, timelines: Timelines, cohort: Cohort) -> None:
    known_by = funnel["inputs_until" if "inputs_until" in funnel.rows.columns else "day"]
    funnel.add(visits=timelines.visits.count(funnel["subject"], known_by))
    if cohort.min_visits:
        funnel.keep(f"{counted(cohort.min_visits, 'visit')} or more", pl.col("visits") >= cohort.min_visits)


def wash_out(funnel: Funnel, timelines: Timelines, cohort: Cohort) -> None:
    """Anyone with a first sign of the outcome is out, or a model would learn to spot those who have it already."""
    washout = cohort.washout
    if cohort.outcome is None or washout == 0:
        return
    day = funnel["day"]
    view = View.of(funnel["subject"], after=day - washout if washout else FIRST_DAY, until=day, known_by=day)
    label = f"no outcome in the {washout} days up to the date" if washout else "no outcome by the date"
    funnel.keep(label, first_match(timelines.finder, cohort.outcome, view) == NEVER)
