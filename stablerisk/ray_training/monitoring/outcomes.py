"""Observed against expected events by calendar month, which needs no matured label."""

from datetime import date

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import gamma

from stablerisk.ray_training.monitoring.level import Found, Series, present_level
from stablerisk.ray_training.monitoring.tally import BIN_WIDTH, Tally
from stablerisk.shared.days import first_of_month, last_whole_month, month_number
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.monitoring import LEAST_COMPLETE, FollowedRows, Level, OutcomeMonth

# In a model's `about`: the month from which follow-up that had not matured set its level.
LEVEL_SINCE = "level_since"
# The pace of payment may differ from last year's, by this share of what is missing.
_PACE_DOUBT = 0.15
# A level that was set from a few months is set again when more months put it this far off.
_REFINED_BEYOND = 0.05
_REFINED_Z = 1.5


def around(log_ratio: float, error: float) -> Estimate:
    low, value, high = np.exp(log_ratio + 1.96 * error * np.array([-1, 0, 1]))
    return Estimate(value=value, low=low, high=high)


def ratio_of(observed: float, expected: float, overlap: float) -> Estimate:
    """With Jeffreys's interval."""
    low, high = gamma.ppf([0.025, 0.975], observed / overlap + 0.5) * overlap / expected
    return Estimate(value=observed / expected, low=low if observed else 0, high=high)


def overlap_of(tally: Tally) -> float:
    """The variance of a count over its mean: how many rows count one event."""
    return float(max(tally.by_month.squares.sum() / max(tally.by_month.observed.sum(), 1), 1))


def _hazards(bins: pd.DataFrame) -> np.ndarray:
    return np.asarray(np.logaddexp(0, BIN_WIDTH * bins.index.get_level_values("bin").to_numpy()))


def _timing(tally: Tally) -> float:
    """Observed over expected for a model that is right. It is above 1 if events come early in the horizon."""
    bins = tally.by_bin
    cases = bins.cases.sum()
    if not cases or not bins.others.sum():
        return 1.0
    weights = (bins.cases + bins.others).to_numpy()
    right = brentq(lambda log: weights @ -np.expm1(-np.exp(log) * _hazards(bins)) - cases, -40, 40)
    return float(tally.by_date.matured_events.sum() / tally.by_date.matured_expected.sum() / np.exp(right))


def completed_months(tally: Tally, followed: FollowedRows) -> pd.DataFrame:
    """Adds `completion`: of the events of the same month a year before, the share that was known a year ago."""
    months = tally.by_month
    before = months.reindex(months.index - 12).set_axis(months.index)
    is_recent = months.index > months.index.max() - 12
    has_triangle = is_recent & (before.people >= FEWEST_PEOPLE)
    completion = (before.known_a_year_ago / before.observed).where(has_triangle, 1.0)
    missing = (1 - completion).abs() / completion.clip(lower=LEAST_COMPLETE)
    doubt = missing / before.people.where(has_triangle, 1) + (_PACE_DOUBT * missing) ** 2
    is_complete = months.index <= last_whole_month(followed.complete_until)
    months = months.assign(
        expected=months.expected * _timing(tally),
        timing=_timing(tally),
        completion=completion,
        doubt=doubt,
        is_complete=is_complete,
    )
    return months[(months.expected > 0) & (completion >= LEAST_COMPLETE) & (is_complete | has_triangle)]


def _intercept_change(tally: Tally, log_ratio: float) -> float:
    """What multiplies the hazards of the last year's rows by the ratio, in the mean."""
    dates = tally.by_bin.index.get_level_values("date")
    bins = tally.by_bin[dates > dates.max() - 365]
    logits = BIN_WIDTH * bins.index.get_level_values("bin").to_numpy()
    wanted = bins.rows @ -np.expm1(-np.exp(log_ratio) * _hazards(bins))
    return float(brentq(lambda change: bins.rows @ expit(logits + change) - wanted, -60, 60))


def _level(tally: Tally, months: pd.DataFrame, found: Found, set_since: int | None) -> Level:
    people = int(months.people[months.index >= found.since].sum())
    is_young = set_since is not None and set_since == found.since
    is_rough = is_young and abs(found.log_ratio) > max(_REFINED_BEYOND, _REFINED_Z * found.error)
    return Level(
        since=first_of_month(found.since),
        until=first_of_month(int(months.index[-1])),
        ratio=around(found.log_ratio, found.error),
        people=people,
        is_off=found.is_off,
        needs_repair=(found.is_off or is_rough) and people >= FEWEST_PEOPLE,
        intercept_change=_intercept_change(tally, found.log_ratio),
    )


def level_despite_late_claims(
    series: Series, is_complete: np.ndarray, set_since: int | None
) -> tuple[Found, np.ndarray]:
    """With the months that it rests on. Slower payment looks like a fall, so only complete months may show one."""
    found = present_level(series, set_since)
    every_month = np.ones_like(is_complete)
    if found.log_ratio >= 0 or is_complete.all() or not is_complete.any():
        return found, every_month
    if set_since is not None and set_since > series.month[is_complete][-1]:
        return found._replace(is_off=False), every_month
    of_complete = present_level(series.where(is_complete), set_since)
    has_passed = of_complete.is_off and not found.is_off
    return (found, every_month) if has_passed else (of_complete, is_complete)


def outcomes(tally: Tally, followed: FollowedRows, level_since: object) -> tuple[list[OutcomeMonth], Level | None]:
    """`level_since` is the model's."""
    months = completed_months(tally, followed)
    if months.empty:
        return [], None
    overlap = overlap_of(tally)
    known = months.expected * months.completion
    columns = (months.index, months.observed / overlap, known / overlap, months.doubt)
    series = Series(*(np.asarray(column) for column in columns))
    set_since = month_number(date.fromisoformat(str(level_since))) if level_since else None
    found, is_used = level_despite_late_claims(series, months.is_complete.to_numpy(), set_since)
    listed = [
        OutcomeMonth(
            month=first_of_month(each.Index),
            observed=each.observed,
            people=each.people,
            expected=each.expected,
            season=found.season[each.Index % 12],
            completion=each.completion,
            ratio=ratio_of(each.observed, known[each.Index] * found.season[each.Index % 12], overlap),
        )
        for each in months.itertuples()
    ]
    return listed, _level(tally, months[is_used], found, set_since)
