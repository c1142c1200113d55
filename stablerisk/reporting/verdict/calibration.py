"""The level and the slope of a model's risks, with intervals that are scaled from those of the bootstrap."""

from dataclasses import dataclass
from math import exp, sqrt
from statistics import NormalDist, fmean
from typing import Self

from stablerisk.reporting.figures import bounds, risk
from stablerisk.reporting.verdict.evidence import Tested
from stablerisk.shared.stages.evaluation import Estimate, Metrics

Z = 1.96


@dataclass(frozen=True)
class Level:
    observed: float
    predicted: float
    cases: int

    @classmethod
    def of(cls, *parts: Metrics) -> Self:
        rows = [part.rows for part in parts]
        observed = fmean([part.observed for part in parts], rows)
        predicted = fmean([part.predicted for part in parts], rows)
        return cls(observed, predicted, sum(part.positives for part in parts))

    def ratio(self, whole: Tested) -> Estimate:
        """Observed over predicted, for a part of a test. Its error is the whole's, grown as its cases are fewer."""
        ratio = self.observed / self.predicted
        of_whole = whole.details.observed_over_predicted
        margin = exp(Z * of_whole.error / of_whole.value * sqrt(whole.metrics.positives / self.cases))
        return Estimate(value=ratio, low=ratio / margin, high=ratio * margin)

    def __str__(self) -> str:
        return f"{risk(self.predicted)} predicted, {risk(self.observed)} observed"


def _separation(auroc: float) -> float:
    return NormalDist().inv_cdf(min(max(auroc, 0.001), 0.999))


def slope(metrics: Metrics) -> Estimate:
    """The slope is in proportion to the distance between the classes' log odds, whose error the AUROC's gives."""
    auroc = metrics.auroc_pooled
    if not auroc.value > 0.5 or not metrics.calibration_slope > 0:
        return Estimate(value=metrics.calibration_slope)
    low, high = (metrics.calibration_slope * _separation(end) / _separation(auroc.value) for end in bounds(auroc))
    return Estimate(value=metrics.calibration_slope, low=low, high=high)
