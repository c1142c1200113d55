"""Weighted metrics of a binary prediction, from sums over the workers, and the weights of their bootstrap.

A weight is a number for each of this worker's rows, or a table of replicates by rows, which gives a figure for each.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import expit, logit, pdtr

from stablerisk.ray_training.evaluation.levels import Levels, totals
from stablerisk.ray_training.fitting.group import ALONE, Group
from stablerisk.shared.logistic import fit_logistic

_CLIP = 1e-7
_TINY = 1e-300
# Calibration is fitted on the mean log odds of each class in steps of this width.
_LOG_ODDS_STEP = 0.01
# Poisson's distribution with a mean of 1, by 16 random bits.
_POISSON = np.searchsorted(pdtr(np.arange(10), 1), (np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)


def _auroc(levels: Levels, cases: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Over the pairs of rows that share a date."""
    in_order = np.vecdot(others, levels.above(cases) + cases / 2)
    return np.asarray(in_order / np.vecdot(levels.by_date(cases), levels.by_date(others)))[()]


class Scored:
    """Labels and probabilities, ranked once so that each bootstrap replicate is only another set of weights.

    Only the cases' scores need levels: the other rows between two of them rank alike against every case. With `date`,
    AUROC compares rows within a date, so that a date's own rate of the outcome earns a model nothing.
    """

    def __init__(
        self,
        label: np.ndarray,
        probability: np.ndarray,
        threshold: float = 0.5,
        date: np.ndarray | None = None,
        group: Group = ALONE,
    ) -> None:
        self.group = group
        self.is_case = label > 0
        self.pooled = Levels(probability, [self.is_case], group)
        self.within_dates = None
        if date is not None and len(group.distinct(date)) > 1:
            levels = Levels(probability, [self.is_case], group, date)
            cases, others = map(levels.by_date, levels.by_class(self.is_case, np.ones(len(label))))
            self.within_dates = levels if cases @ others else None
        flagged = probability >= threshold
        clipped = np.clip(probability, _CLIP, 1 - _CLIP)
        log_loss = -np.log(np.where(self.is_case, clipped, 1 - clipped))
        error = (probability - self.is_case) ** 2
        self.by_row = np.array([flagged, flagged & self.is_case, flagged == self.is_case, error, log_loss], float)

    def metrics(self, weight: np.ndarray) -> dict[str, np.ndarray]:
        cases, others = self.pooled.by_class(self.is_case, weight)
        flagged, found, right, squared_error, log_loss = self.group.sum(self.by_row @ weight.T)
        true = cases.cumsum(axis=-1)
        precision = true / np.maximum(true + others.cumsum(axis=-1), _TINY)
        all_cases = cases.sum(axis=-1)
        total = all_cases + others.sum(axis=-1)
        dated = self.within_dates
        with np.errstate(invalid="ignore", divide="ignore"):
            pooled = _auroc(self.pooled, cases, others)
            return {
                "auroc": _auroc(dated, *dated.by_class(self.is_case, weight)) if dated else pooled,
                "auroc_pooled": pooled,
                "auprc": np.vecdot(cases, precision) / all_cases,
                "accuracy": right / total,
                "precision": found / np.maximum(flagged, _TINY),
                "recall": found / all_cases,
                "brier": squared_error / total,
                "log_loss": log_loss / total,
            }

    def best_f1_threshold(self, weight: np.ndarray) -> float:
        true, false = (each.cumsum()[::2] for each in self.pooled.by_class(self.is_case, weight))
        return float(self.pooled.scores[::2][np.argmax(true / (true + false + true[-1]))])


def bootstrap_weights(
    weight: np.ndarray, units: np.ndarray, replicates: int, seed: int, at_once: int = 1
) -> Iterator[np.ndarray]:
    """Tables of `at_once` replicates by rows, in which each unit (a subject or matched set) is drawn a Poisson number
    of times. The number is a hash of the unit, so workers that share one agree on it without talking.
    """
    hashes = pd.util.hash_array(units)
    multipliers = np.random.default_rng(seed).integers(2**64, size=replicates, dtype=np.uint64) | np.uint64(1)
    for first in range(0, replicates, at_once):
        bits = np.multiply.outer(multipliers[first : first + at_once], hashes) >> np.uint64(48)
        yield weight * _POISSON[bits.view(np.int64)]


def calibration_line(
    logits: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    slope: bool = True,
    add_up: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> tuple[float, float]:
    """The intercept and slope of a logistic regression on the log odds; the slope stays 1 unless asked for.

    `add_up` sums over the workers, where each holds some of the rows.
    """
    design = np.column_stack([np.ones(len(logits)), logits][: 1 + slope])
    change = fit_logistic(design, label, weight, logits, add_up)
    return float(change[0]), float(1 + change[1]) if slope else 1.0


def _calibration(label: np.ndarray, weight: np.ndarray, logits: np.ndarray, risk: np.ndarray) -> list[float]:
    """From each cell's sums."""
    used = weight > 0
    cells = logits[used] / weight[used], label[used], weight[used]
    with np.errstate(invalid="ignore"):
        rates = [weight @ label / weight.sum(), risk.sum() / weight.sum()]
    return [*rates, calibration_line(*cells, slope=False)[0], calibration_line(*cells)[1]]


def calibration(
    label: np.ndarray, probability: np.ndarray, weight: np.ndarray, group: Group = ALONE
) -> dict[str, np.ndarray]:
    logits = logit(np.clip(probability, _CLIP, 1 - _CLIP))
    cell = 2 * np.floor(logits / _LOG_ODDS_STEP).astype(np.int64) + (label > 0)
    cells = group.distinct(cell)
    place = np.searchsorted(cells, cell)
    sums = (totals(place, len(cells), np.atleast_2d(weight) * each, group) for each in (1, logits, expit(logits)))
    found = np.array([_calibration(cells % 2, *replicate) for replicate in zip(*sums, strict=True)])
    names = ["observed", "predicted", "calibration_intercept", "calibration_slope"]
    return dict(zip(names, found.T if weight.ndim > 1 else found[0], strict=True))


def net_benefit(
    label: np.ndarray, probability: np.ndarray, weight: np.ndarray, thresholds: np.ndarray, group: Group = ALONE
) -> np.ndarray:
    """Vickers and Elkin (2006): true positives less false ones at the odds of each threshold, for each patient."""
    gains = [(weight * (probability >= cut)) @ (label - (1 - label) * cut / (1 - cut)) for cut in thresholds]
    return np.asarray(group.sum(gains) / group.sum(weight.sum()))
