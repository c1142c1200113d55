"""Scores and accuracy by prediction date, and each group's figures, from a tally."""

import numpy as np
import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.monitoring.outcomes import around, ratio_of
from stablerisk.ray_training.monitoring.tally import BIN_WIDTH, Tally
from stablerisk.shared.days import date_of, first_of_month
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.monitoring import Accuracy, GroupHealth, Scores

_CHANGE_MONTHS = 6


def _quantile_bins(rows: pd.Series, shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.quantile(rows.index, shares, weights=rows, method="inverted_cdf"))


def _stability_index(before: pd.Series, after: pd.Series) -> float:
    edges = np.unique(_quantile_bins(before, np.arange(1, 10) / 10))
    counts = [np.bincount(edges.searchsorted(each.index), each, len(edges) + 1) + 0.5 for each in (before, after)]
    old, new = (each / each.sum() for each in counts)
    return float(max((new - old) @ np.log(new / old) - len(edges) * (1 / before.sum() + 1 / after.sum()), 0))


def scores_on(tally: Tally, day: int) -> Scores | None:
    if day not in tally.by_date.index or tally.by_date.people[day] < FEWEST_PEOPLE:
        return None
    sums = tally.by_date.loc[day]
    rows = tally.by_bin.rows[day]
    earlier = min(tally.by_date.index, key=lambda other: abs(day - 365 - other))
    return Scores(
        date=date_of(day),
        people=sums.people,
        mean=sums.risk / sums.rows,
        percentiles=expit(BIN_WIDTH * _quantile_bins(rows, np.array([0.1, 0.5, 0.9]))).tolist(),
        shift=_stability_index(tally.by_bin.rows[earlier], rows) if earlier < day else None,
        visits=sums.visits / sums.rows,
        unknown_share=sums.unknown / max(sums.codes, 1),
    )


def binned_auroc(cases: np.ndarray, others: np.ndarray, people: tuple[int, int]) -> Estimate:
    """From each class's weight in rising bins of risk, with DeLong's interval for so many people of each class.

    >>> binned_auroc(np.array([1, 3]), np.array([3, 1]), (100, 100)).value
    0.75
    """
    cases = cases / cases.sum()
    others = others / others.sum()
    beats = others.cumsum() - others / 2
    is_beaten = 1 - cases.cumsum() + cases / 2
    auroc = cases @ beats
    error = np.sqrt(cases @ (beats - auroc) ** 2 / people[0] + others @ (is_beaten - auroc) ** 2 / people[1])
    return Estimate(value=auroc, low=max(auroc - 1.96 * error, 0), high=min(auroc + 1.96 * error, 1))


def accuracy_on(tally: Tally, day: int) -> Accuracy | None:
    if day not in tally.by_date.index or not tally.by_date.others[day]:
        return None
    people = tally.by_date.loc[day]
    bins = tally.by_bin.loc[day]
    weights = bins.cases + bins.others
    tested = (people.tested_cases, people.tested_others)
    by_class = (bins.tested_cases.to_numpy(), bins.tested_others.to_numpy())
    return Accuracy(
        date=date_of(day),
        cases=people.cases,
        others=people.others,
        observed=bins.cases.sum() / weights.sum(),
        predicted=np.average(expit(BIN_WIDTH * bins.index.to_numpy()), weights=weights),
        auroc=binned_auroc(*by_class, tested) if min(tested) >= FEWEST_PEOPLE else None,
    )


def _change(own: pd.DataFrame, everyone: pd.DataFrame, overlap: float) -> Estimate | None:
    """Seasons and late claims are the same for the group and the rest, so they cancel."""
    is_recent = own.index > own.index[-1] - _CHANGE_MONTHS
    rest = everyone[own.columns] - own
    cells = pd.DataFrame([side[when].sum() for when in (is_recent, ~is_recent) for side in (own, rest)])
    if cells.people.min() < FEWEST_PEOPLE:
        return None
    log_ratio = np.log(cells.observed / cells.expected) @ np.array([1, -1, -1, 1])
    return around(log_ratio, np.sqrt((overlap / cells.observed).sum()))


def group_health(
    key: tuple[str, str], own: Tally, everyone: Tally, months: pd.DataFrame, overlap: float
) -> GroupHealth:
    """`months` are everyone's, completed."""
    counts = own.by_month[["observed", "expected", "people"]].reindex(months.index, fill_value=0)
    counts["expected"] *= months.timing * months.completion
    year = counts.iloc[-12:].sum()
    dates = everyone.by_date
    change = (
        _change(counts, months.assign(expected=months.expected * months.completion), overlap) if len(months) else None
    )
    return GroupHealth(
        by=key[0],
        group=key[1],
        scores=scores_on(own, dates.index.max()),
        accuracy=accuracy_on(own, dates.index[dates.others > 0].max()),
        people_with_outcome=year.people,
        ratio=ratio_of(year.observed, year.expected, overlap) if year.expected else None,
        change=change,
        changed_since=first_of_month(int(months.index[-1]) - _CHANGE_MONTHS + 1) if change else None,
    )
