"""Metrics of a predicted cumulative incidence, with censoring and a competing risk."""

import numpy as np

from stablerisk.ray_training.fitting.follow_up import FollowUp
from stablerisk.ray_training.fitting.group import Group


def concordance(incidence: np.ndarray, grid: np.ndarray, time: np.ndarray, is_event: np.ndarray) -> float:
    """Antolini's time-dependent C-index: how often a row has more risk, at its event, than one that outlasts it.

    `incidence` is [rows, grid]. Risk is read at the first grid point not before the event; equal risks count a half.
    """
    place = np.minimum(np.searchsorted(grid, time), len(grid) - 1)
    agreeing = pairs = 0.0
    for point in np.unique(place[is_event]):
        risk = incidence[:, point]
        here = np.flatnonzero(place == point)
        later = np.sort(risk[place > point])
        events = here[is_event[here]]
        agreeing += sum(np.searchsorted(later, risk[events], side).sum() for side in ("left", "right")) / 2
        pairs += len(later) * len(events)
        for moment in np.unique(time[events]):
            now = events[time[events] == moment]
            others = np.sort(risk[here[(time[here] > moment) | ((time[here] == moment) & ~is_event[here])]])
            agreeing += sum(np.searchsorted(others, risk[now], side).sum() for side in ("left", "right")) / 2
            pairs += len(others) * len(now)
    return agreeing / pairs if pairs else float("nan")


def integrated_brier(
    incidence: np.ndarray,
    grid: np.ndarray,
    time: np.ndarray,
    is_event: np.ndarray,
    censored: np.ndarray,
    leaving_log_ratios: np.ndarray,
) -> float:
    """Graf's score, averaged over the grid. A competing event counts as known not to be the outcome."""
    scores = []
    for day, risk in zip(grid, incidence.T, strict=True):
        has_ended = time <= day
        followed = FollowUp(np.minimum(time, day + 1), censored & has_ended, np.zeros(len(time)), Group())
        weight = ~followed.left / np.exp(followed.log_staying(leaving_log_ratios))
        scores.append(np.mean(weight * (risk - (is_event & has_ended)) ** 2))
    return float(np.trapezoid(scores, grid) / (grid[-1] - grid[0]))
