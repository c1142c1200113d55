"""How sentences, pages and the terminal write numbers."""

import math
from collections.abc import Callable

from stablerisk.shared.stages.evaluation import Estimate

MISSING = "–"
# A comparison shows these only in its CSV files, unless it compares by one.
MINOR_METRICS = ("accuracy", "precision", "recall", "brier", "log_loss")


def number(value: object, digits: int = 3, sign: str = "") -> str:
    if not isinstance(value, float):
        return MISSING if value is None else str(value)
    return f"{value:{sign}z.{digits}f}" if math.isfinite(value) else MISSING


def percent(share: float, digits: int | None = None) -> str:
    """By default with two significant digits.

    >>> percent(0.401), percent(0.087), percent(0.0042), percent(0.401, 1)
    ('40%', '8.7%', '0.42%', '40.1%')
    """
    if digits is None:
        digits = 0 if abs(share) >= 0.0995 or not share else 1 if abs(share) >= 0.00995 else 2
    return f"{share:.{digits}%}" if math.isfinite(share) else MISSING


def risk(share: float) -> str:
    """With enough digits to set a predicted risk beside an observed one.

    >>> risk(0.1023), risk(0.0042)
    ('10.2%', '0.42%')
    """
    return percent(share, 1 if share >= 0.00995 else 2)


def bounds(figure: Estimate) -> tuple[float, float]:
    """A figure that has no interval could be anything."""
    return -math.inf if figure.low is None else figure.low, math.inf if figure.high is None else figure.high


def with_interval(figure: Estimate, write: Callable[[float], str]) -> str:
    """
    >>> with_interval(Estimate(value=0.25, low=0.2, high=0.31), percent), with_interval(Estimate(value=0.25), percent)
    ('25% (20% to 31%)', '25%')
    """
    if figure.low is None or figure.high is None:
        return write(figure.value)
    return f"{write(figure.value)} ({write(figure.low)} to {write(figure.high)})"


def interval(figure: Estimate | float | None, digits: int = 3, sign: str = "") -> str:
    if not isinstance(figure, Estimate):
        return number(figure, digits, sign)
    return with_interval(figure, lambda value: number(value, digits, sign))


def percent_interval(figure: Estimate) -> str:
    return with_interval(figure, percent)
