"""The few inputs that raise a model's risks most, for a reader who will not open the whole explanation."""

from dataclasses import dataclass
from math import exp

from stablerisk.reporting.small_counts import ROUNDED_TO
from stablerisk.shared.codes.number_names import CARE, is_number, origin, subject_of
from stablerisk.shared.stages.explanation import ExplainResult, Factor
from stablerisk.shared.wording import capitalised

# A rarer factor can be strong and still move almost no one. A commoner one sets no one apart.
_LEAST_SHARE = 0.01
_MOST_SHARE = 0.9
_LEAST_ODDS_RATIO = 1.02
_MOST_OF_RECORD = 10


@dataclass(frozen=True)
class RiskFactor:
    name: str
    # The model's odds with it over those without, as a geometric mean over the patients who have it.
    odds_ratio: float
    # Of patients, to a whole percent.
    share: float
    is_use_of_care: bool


def _is_use_of_care(factor: Factor) -> bool:
    return is_number(factor.feature) and origin(factor.feature) == CARE


def _is_main(factor: Factor, patients: int) -> bool:
    # A number's count is rounded down, so those without it may be fewer than they seem.
    most = min(_MOST_SHARE * patients, patients - 2 * ROUNDED_TO)
    is_telling = _LEAST_SHARE * patients <= factor.patients <= most
    return factor.group == "all" and is_telling and exp(factor.importance) >= _LEAST_ODDS_RATIO


def main_risk_factors(explained: ExplainResult) -> list[RiskFactor]:
    """Those of the record, and then the strongest window of each measure of care, in the order of `explain`."""
    # It needs pandas, which most commands do without.
    from stablerisk.shared.codes.features import feature_in_words

    main = [factor for factor in explained.factors if _is_main(factor, explained.patients)]
    of_record = [factor for factor in main if not _is_use_of_care(factor)]
    of_care: dict[str, Factor] = {}
    for factor in filter(_is_use_of_care, main):
        of_care.setdefault(subject_of(factor.feature), factor)
    return [
        RiskFactor(
            name=capitalised(feature_in_words(factor.feature)),
            odds_ratio=exp(factor.importance),
            share=round(factor.patients / explained.patients, 2),
            is_use_of_care=_is_use_of_care(factor),
        )
        for factor in (*of_record[:_MOST_OF_RECORD], *of_care.values())
    ]
