"""Intervals for the level and the slope of a model's risks, from its metrics alone.

They take rows to be independent, so they are somewhat narrow where a subject has many rows.
"""

from math import exp, sqrt
from statistics import NormalDist

from stablerisk.reporting.figures import bounds
from stablerisk.shared.stages.evaluation import Estimate, Metrics

Z = 1.96


def observed_over_predicted(metrics: Metrics) -> Estimate:
    """With the binomial error of the observed share, on the log scale."""
    ratio = metrics.observed / metrics.predicted
    margin = exp(Z * sqrt((1 - metrics.observed) / metrics.positives))
    return Estimate(value=ratio, low=ratio / margin, high=ratio * margin)


def _separation(auroc: float) -> float:
    return NormalDist().inv_cdf(min(max(auroc, 0.001), 0.999))


def slope(metrics: Metrics) -> Estimate:
    """The slope is in proportion to the distance between the classes' log odds, whose error the AUROC's gives."""
    auroc = metrics.auroc_pooled
    if not auroc.value > 0.5 or not metrics.calibration_slope > 0:
        return Estimate(value=metrics.calibration_slope)
    low, high = (metrics.calibration_slope * _separation(end) / _separation(auroc.value) for end in bounds(auroc))
    return Estimate(value=metrics.calibration_slope, low=low, high=high)
