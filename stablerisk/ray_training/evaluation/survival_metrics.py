"""Metrics of a predicted cumulative incidence, with censoring and a competing risk, from sums over the workers."""

import numpy as np

from stablerisk.ray_training.evaluation.levels import Levels, totals
from stablerisk.ray_training.fitting.follow_up import FollowUp
from stablerisk.ray_training.fitting.group import ALONE, Group


def _pairs(risk: np.ndarray, time: np.ndarray, is_event: np.ndarray, group: Group) -> np.ndarray:
    """Of this worker's events with every row that outlasts them: the pairs that are in order, and all pairs."""
    moments = group.distinct(time[is_event])
    outlasted = np.searchsorted(moments, time, side="right") - is_event
    levels = Levels(-risk, [is_event], group)
    cells = (len(moments) + 1) * len(levels)
    ending = totals(outlasted * len(levels) + levels.of_rows, cells, np.ones(len(time)), group).reshape(-1, len(levels))
    outlasting = ending[:0:-1].cumsum(axis=0)[::-1]
    with_less_risk = levels.above(outlasting) + outlasting / 2
    moment = outlasted[is_event]
    return np.array([with_less_risk[moment, levels.of_rows[is_event]].sum(), outlasting.sum(axis=1)[moment].sum()])


def concordance(
    incidence: np.ndarray, grid: np.ndarray, time: np.ndarray, is_event: np.ndarray, group: Group = ALONE
) -> float:
    """Antolini's time-dependent C-index: how often a row has more risk, at its event, than one that outlasts it.

    `incidence` is [rows, grid]. Risk is read at the first grid point not before the event; equal risks count a half.
    """
    place = np.minimum(np.searchsorted(grid, time), len(grid) - 1)
    found = np.zeros(2)
    for point in group.distinct(place[is_event]):
        found += _pairs(incidence[:, point], time, is_event & (place == point), group)
    in_order, pairs = group.sum(found)
    return float(in_order / pairs) if pairs else float("nan")


def integrated_brier(
    incidence: np.ndarray,
    grid: np.ndarray,
    time: np.ndarray,
    is_event: np.ndarray,
    censored: np.ndarray,
    leaving_log_ratios: np.ndarray,
    group: Group = ALONE,
) -> float:
    """Graf's score, averaged over the grid. A competing event counts as known not to be the outcome."""
    errors = []
    for day, risk in zip(grid, incidence.T, strict=True):
        has_ended = time <= day
        followed = FollowUp(np.minimum(time, day + 1), censored & has_ended, np.zeros(len(time)), group)
        weight = ~followed.left / np.exp(followed.log_staying(leaving_log_ratios))
        errors.append(weight @ (risk - (is_event & has_ended)) ** 2)
    return float(np.trapezoid(group.sum(errors) / group.sum(len(time)), grid) / (grid[-1] - grid[0]))
