"""The NAFLD paper's Monte Carlo check: does its labelling make a covariate with no effect look like a risk factor?"""

import numpy as np
import pandas as pd
import scipy

_HORIZON_YEARS = 10
_YEARLY_HAZARD = 0.01
_YEARLY_LOSS = 0.08


def rejection_rate(outcome_ratio: float, censoring_ratio: float, runs: int = 2000, patients: int = 2000) -> float:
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


def table() -> pd.DataFrame:
    cases = {
        "No effect (type I error)": (1.0, 1.0),
        "No effect, but the exposed are lost 1.5 times as fast (type I error)": (1.0, 1.5),
        "Hazard ratio 1.5 (power)": (1.5, 1.0),
    }
    return pd.DataFrame(
        {"case": name, "share of runs with p < 0.05": rejection_rate(*ratios)} for name, ratios in cases.items()
    )
