"""The Monte Carlo check of Li et al. (2023): does their labelling make a harmless covariate a risk factor?"""

import numpy as np
import scipy

from stablerisk.recipes.parts import Finding, Shown
from stablerisk.recipes.tables import with_interval
from stablerisk.shared.stages.evaluation import Estimate

_RUNS = 2000
_HORIZON_YEARS = 10
_YEARLY_HAZARD = 0.01
_YEARLY_LOSS = 0.08


def rejection_rate(outcome_ratio: float, censoring_ratio: float, runs: int = _RUNS, patients: int = 2000) -> float:
    """The share of runs with p < 0.05, when exposure multiplies the two hazards by these ratios."""
    rng = np.random.default_rng(0)
    exposed = np.arange(patients) < patients / 2
    outcome = rng.exponential(size=(runs, patients)) / (_YEARLY_HAZARD * outcome_ratio**exposed)
    lost = rng.exponential(size=(runs, patients)) / (_YEARLY_LOSS * censoring_ratio**exposed)
    positive = outcome <= np.minimum(lost, _HORIZON_YEARS)
    negative = np.minimum(outcome, lost) > _HORIZON_YEARS
    cells = np.array([(label & group).sum(axis=1) for label in (positive, negative) for group in (exposed, ~exposed)])
    # The Wald test of a logistic regression on one binary covariate.
    z = np.log(cells[0] * cells[3] / (cells[1] * cells[2])) / np.sqrt((1 / cells).sum(axis=0))
    return float((np.abs(z) > scipy.stats.norm.isf(0.025)).mean())


def _rate_in_words(outcome_ratio: float, censoring_ratio: float) -> str:
    rate = rejection_rate(outcome_ratio, censoring_ratio)
    low, high = scipy.stats.binomtest(round(rate * _RUNS), _RUNS).proportion_ci()
    return with_interval(Estimate(value=rate, low=low, high=high), ".1%")


def shown() -> Shown:
    unequal = "The same, if the exposed are lost to follow-up 1.5 times as fast"
    yield Finding("Type I error of the labelling, at the 5% level", "controlled", _rate_in_words(1, 1))
    yield Finding(unequal, "not in the paper", _rate_in_words(1, 1.5))
