"""Weights under which every prediction date has the same rate of the outcome.

Histories grow from the day that the data begins, so counts and recencies tell a model the date. It would learn a high
season followed by a low one as a trend, and carry that trend into the years in which it serves.
"""

from dataclasses import replace

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.task import Task

# Subjects with dates of their own are taken together by such periods.
_PERIOD_DAYS = 91
# Added to both counts, so that a date with a few cases does not give them great weights.
_PRIOR_CASES = 5


def with_even_dates(task: Task, shared_dates: bool) -> Task:
    """The training and validation cases of a date are weighted to the odds of all dates together."""

    def period_of(rows: Rows) -> np.ndarray:
        return rows["day"] // (1 if shared_dates else _PERIOD_DAYS)

    both = task.train + task.valid
    periods = task.group.distinct(period_of(both))
    weight = np.nan_to_num(both["fit_weight"].astype(float))
    place = periods.searchsorted(period_of(both))
    others, cases = task.group.sum(
        [np.bincount(place, weight * (both["label"] == each), len(periods)) for each in (0, 1)]
    )
    factors = (others * cases.sum() / max(others.sum(), 1) + _PRIOR_CASES) / (cases + _PRIOR_CASES)

    def evened(rows: Rows) -> Rows:
        factor = np.where(rows["label"] == 1, factors[periods.searchsorted(period_of(rows))], 1)
        return rows.assign(fit_weight=rows["fit_weight"].astype(float) * factor)

    return replace(task, train=evened(task.train), valid=evened(task.valid), _fits={})
