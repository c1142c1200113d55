"""The few inputs that raise a model's risks most, for a reader who will not open the whole explanation."""

from dataclasses import dataclass
from math import exp

from stablerisk.reporting.figures import percent
from stablerisk.reporting.small_counts import ROUNDED_TO
from stablerisk.shared.codes.number_names import CARE, is_number, origin
from stablerisk.shared.stages.training import ExplainResult, Factor
from stablerisk.shared.wording import capitalised

# A factor of a few patients can be strong and still move almost no one.
_LEAST_SHARE = 0.01
_LEAST_ODDS_RATIO = 1.02
_MOST_OF_RECORD = 10
_MOST_OF_CARE = 4


@dataclass(frozen=True)
class RiskFactor:
    name: str
    # The model's odds with it over those without, as a geometric mean over the patients who have it.
    odds_ratio: float
    # The share of patients who have it, in words.
    held_by: str
    is_use_of_care: bool


def _risk_factor(factor: Factor, patients: int) -> RiskFactor:
    # It needs pandas, which most commands do without.
    from stablerisk.shared.codes.features import feature_in_words

    # A number's count is rounded down, so those without it may be fewer than they seem.
    lack_it = patients - factor.patients
    held_by = "nearly all" if lack_it < 2 * ROUNDED_TO else percent(factor.patients / patients, 0)
    is_use_of_care = is_number(factor.feature) and origin(factor.feature) == CARE
    return RiskFactor(capitalised(feature_in_words(factor.feature)), exp(factor.importance), held_by, is_use_of_care)


def main_risk_factors(explained: ExplainResult) -> list[RiskFactor]:
    """Those of the record and then those of the use of care, each in the order of `explain`."""
    common = [
        _risk_factor(factor, explained.patients)
        for factor in explained.factors
        if factor.group == "all" and factor.patients >= _LEAST_SHARE * explained.patients
    ]
    raising = [factor for factor in common if factor.odds_ratio >= _LEAST_ODDS_RATIO]
    of_record = [factor for factor in raising if not factor.is_use_of_care]
    of_care = [factor for factor in raising if factor.is_use_of_care]
    return of_record[:_MOST_OF_RECORD] + of_care[:_MOST_OF_CARE]
