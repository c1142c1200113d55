"""Weighted metrics of a binary prediction, and their bootstrap intervals."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import logit

from stablerisk.shared.logistic import fit_logistic

_CLIP = 1e-7


def _steps(totals: np.ndarray) -> np.ndarray:
    steps = totals.copy()
    steps[1:] -= totals[:-1]
    return steps


class _WithinDates:
    """AUROC over the pairs of rows that share a date. A date's own rate of the outcome earns a model nothing."""

    def __init__(self, label: np.ndarray, probability: np.ndarray, date: np.ndarray) -> None:
        self.order = np.lexsort((-probability, date))
        self.label = label[self.order].astype(float)
        new_date = np.append(True, np.diff(date[self.order]) != 0)
        self.ties = np.flatnonzero(new_date | np.append(True, np.diff(probability[self.order]) != 0))
        self.dates = np.flatnonzero(new_date[self.ties])

    def auroc(self, weight: np.ndarray) -> float:
        weight = weight[self.order]
        cases = np.add.reduceat(weight * self.label, self.ties)
        others = np.add.reduceat(weight * (1 - self.label), self.ties)
        date_cases = np.add.reduceat(cases, self.dates)
        date_others = np.add.reduceat(others, self.dates)
        above = others @ (cases.cumsum() - cases / 2)
        of_earlier_dates = date_others @ (date_cases.cumsum() - date_cases)
        return float((above - of_earlier_dates) / (date_cases @ date_others))


class Scored:
    """Labels and probabilities, sorted once so that each bootstrap replicate is only another set of weights."""

    def __init__(
        self, label: np.ndarray, probability: np.ndarray, threshold: float = 0.5, date: np.ndarray | None = None
    ) -> None:
        self.within_dates = None
        if date is not None and np.ptp(date) and np.isin(date[label > 0], date[label == 0]).any():
            self.within_dates = _WithinDates(label, probability, date)
        self.order = np.argsort(-probability, kind="stable")
        self.label = label[self.order].astype(float)
        probability = probability[self.order]
        self.tie_ends = np.append(np.flatnonzero(np.diff(probability)), len(label) - 1)
        self.cutoffs = probability[self.tie_ends]
        flagged = probability >= threshold
        clipped = np.clip(probability, _CLIP, 1 - _CLIP)
        log_loss = -np.log(np.where(self.label > 0, clipped, 1 - clipped))
        by_row = [flagged, flagged * self.label, flagged == self.label, (probability - self.label) ** 2, log_loss]
        self.by_row = np.array(by_row, float)

    def _curve(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true and the false positives at each cutoff."""
        true = np.cumsum(weight * self.label)[self.tie_ends]
        return true, np.cumsum(weight)[self.tie_ends] - true

    def metrics(self, weight: np.ndarray) -> dict[str, float]:
        ranked = weight[self.order]
        true, false = self._curve(ranked)
        flagged, found, right, squared_error, log_loss = self.by_row @ ranked
        total = true[-1] + false[-1]
        recalled = _steps(true)
        with np.errstate(invalid="ignore", divide="ignore"):
            pooled = _steps(false) @ (true - recalled / 2) / (true[-1] * false[-1])
            return {
                "auroc": self.within_dates.auroc(weight) if self.within_dates else pooled,
                "auroc_pooled": pooled,
                "auprc": recalled @ (true / np.maximum(true + false, 1e-300)) / true[-1],
                "accuracy": right / total,
                "precision": found / flagged if flagged else 0.0,
                "recall": found / true[-1],
                "brier": squared_error / total,
                "log_loss": log_loss / total,
            }

    def best_f1_threshold(self, weight: np.ndarray) -> float:
        true, false = self._curve(weight[self.order])
        return float(self.cutoffs[np.argmax(true / (true + false + true[-1]))])


def bootstrap_weights(weight: np.ndarray, units: np.ndarray, replicates: int, seed: int) -> Iterator[np.ndarray]:
    """Resample the units (subjects, or matched sets) with replacement."""
    unit, names = pd.factorize(units, sort=True)
    rng = np.random.default_rng(seed)
    for _ in range(replicates):
        yield weight * np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[unit]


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


def calibration(label: np.ndarray, probability: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    logits = logit(np.clip(probability, _CLIP, 1 - _CLIP))
    return {
        "observed": float(np.average(label, weights=weight)),
        "predicted": float(np.average(probability, weights=weight)),
        "calibration_intercept": calibration_line(logits, label, weight, slope=False)[0],
        "calibration_slope": calibration_line(logits, label, weight)[1],
    }


def net_benefit(label: np.ndarray, probability: np.ndarray, weight: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Vickers and Elkin (2006): true positives less false ones at the odds of each threshold, for each patient."""
    gains = [(weight * (probability >= cut)) @ (label - (1 - label) * cut / (1 - cut)) for cut in thresholds]
    return np.asarray(np.array(gains) / weight.sum())
