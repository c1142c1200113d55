"""Showing counts so that no small one can be had by taking others from their total."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import nan
from typing import Self

from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.cohort import CohortResult, OutcomeRate, OutcomeRates, RateChange, SplitCounts
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.stages.evaluation import Metrics, TestDetails
from stablerisk.shared.stages.ingest import Quality

ROUNDED_TO = 20


def rounded(count: float) -> int:
    return ROUNDED_TO * round(count / ROUNDED_TO)


@dataclass(frozen=True)
class Counts:
    """Writes counts that add up to one another. If any of them is small, all are rounded.

    >>> show = Counts.among([1234, 7])
    >>> show(1241), show(1234), show(7), show(0)
    ('about 1,240', 'about 1,240', '<11', '0')
    """

    are_rounded: bool = False

    @classmethod
    def among(cls, counts: Iterable[float]) -> Self:
        return cls(is_small(*counts))

    def __call__(self, count: float) -> str:
        if is_small(count):
            return f"<{FEWEST_PEOPLE}"
        return f"about {rounded(count):,}" if self.are_rounded and count else f"{int(count):,}"


def _cells(split: SplitCounts, tested: Metrics | None) -> list[int]:
    without_outcome = split.rows - split.positives - split.censored
    cells = [split.positives, split.censored, without_outcome, split.women, split.rows - split.women]
    if tested:
        cells += [split.positives - tested.positives, split.rows - split.censored - tested.rows]
    return [abs(cell) for cell in [*cells, split.subjects, split.rows - split.subjects]]


def of_splits(cohort: CohortResult, metrics: Mapping[str, Metrics]) -> Counts:
    in_no_split = cohort.attrition[-1].rows - sum(split.rows for split in cohort.splits.values())
    cells = [cell for name, split in cohort.splits.items() for cell in _cells(split, metrics.get(name))]
    if matching := cohort.matching:
        cells += [matching.cases_without_control, matching.cases - matching.cases_without_control]
    return Counts.among([in_no_split, *cells])


def of_attrition(cohort: CohortResult) -> Counts:
    steps = cohort.attrition
    removed = [before.rows - after.rows for before, after in pairwise(steps)]
    removed += [before.subjects - after.subjects for before, after in pairwise(steps)]
    # The last steps are also totals of the splits, and of the cases.
    return Counts(is_small(*removed, steps[-1].subjects) or of_splits(cohort, {}).are_rounded)


def of_quality(quality: Quality) -> Counts:
    by_name = [quality.rejected_by_reason, quality.events_by_kind, quality.events_by_setting, quality.icd9_by_rule]
    cells = [count for counts in (*by_name, *quality.rows_by_month.values()) for count in counts.values()]
    without_setting = sum(quality.events_by_kind.values()) - sum(quality.events_by_setting.values())
    return Counts.among([*cells, without_setting, quality.rows_netted])


def monthly_codes(change: Change) -> dict[str, list[float]]:
    """The counts of the codes that moved most, with NaN for a month in which only a few people had one."""
    return {
        feature: [
            nan if is_small(people) else count
            for count, people in zip(counts, change.monthly_people[feature], strict=True)
        ]
        for feature, counts in change.monthly_counts.items()
    }


def can_show(metrics: Metrics) -> bool:
    return not is_small(metrics.positives, metrics.rows - metrics.positives)


def can_show_test(metrics: Metrics, details: TestDetails) -> bool:
    """Metrics count rows, and a few people can have many. There is a calibration bin only if the people are enough."""
    return can_show(metrics) and bool(details.calibration)


def outcome_rates(rates: OutcomeRates) -> list[OutcomeRate]:
    return [
        each for each in rates.rates if each.rate and not is_small(each.events, each.events / each.rate - each.events)
    ]


def rate_change(rates: OutcomeRates | None) -> RateChange | None:
    """The step in the outcome's rate, unless one side of it has only a few events."""
    if rates is None or rates.change is None:
        return None
    before = sum(each.events for each in rates.rates if each.date < rates.change.date)
    after = sum(each.events for each in rates.rates) - before
    return None if is_small(before, after) else rates.change


def can_show_at_threshold(metrics: Metrics) -> bool:
    """Precision, recall and the number of cases give away the cases found, those missed, and the false alarms."""
    found = metrics.recall.value * metrics.positives
    missed = metrics.positives - found
    false_alarms = (1 - metrics.accuracy.value) * metrics.rows - missed
    if metrics.precision.value:
        false_alarms = found / metrics.precision.value - found
    return can_show(metrics) and not is_small(round(found), round(missed), round(false_alarms))
