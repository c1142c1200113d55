"""Metrics of a predicted cumulative incidence, with censoring and a competing risk."""

import numpy as np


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


def still_followed(time: np.ndarray, censored: np.ndarray, at: np.ndarray, before: bool = False) -> np.ndarray:
    """Kaplan-Meier's chance of not being censored by each of `at`, or `before` it. On one day, events come first."""
    moments, lost = np.unique(time[censored], return_counts=True)
    later = len(time) - np.searchsorted(np.sort(time), moments, side="right")
    curve = np.append(1, np.cumprod(later / (later + lost)))
    return np.asarray(curve[np.searchsorted(moments, at, side="left" if before else "right")])


def integrated_brier(
    incidence: np.ndarray, grid: np.ndarray, time: np.ndarray, is_event: np.ndarray, censored: np.ndarray
) -> float:
    """Graf's score, averaged over the grid. A competing event counts as known not to be the outcome."""
    if_ended = ~censored / np.maximum(still_followed(time, censored, time, before=True), 1e-12)
    if_going = 1 / np.maximum(still_followed(time, censored, grid), 1e-12)
    scores = [
        np.mean(np.where(time <= day, if_ended * (risk - is_event) ** 2, going * risk**2))
        for day, going, risk in zip(grid, if_going, incidence.T, strict=True)
    ]
    return float(np.trapezoid(scores, grid) / (grid[-1] - grid[0]))
