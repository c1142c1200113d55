"""Templates, and how pages write numbers."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from stablerisk.reporting import small_counts
from stablerisk.reporting.small_counts import Counts
from stablerisk.reporting.tables import attrition_table, rule_table
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.study.sentences import describe
from stablerisk.shared.version import __version__


def number(value: object, digits: int = 3, sign: str = "") -> str:
    if not isinstance(value, float):
        return "–" if value is None else str(value)
    return f"{value:{sign}.{digits}f}" if math.isfinite(value) else "–"


def interval(figure: Estimate | float | None, digits: int = 3, sign: str = "") -> str:
    if not isinstance(figure, Estimate):
        return number(figure, digits, sign)
    value = number(figure.value, digits, sign)
    if figure.low is None:
        return value
    return f"{value} ({number(figure.low, digits, sign)} to {number(figure.high, digits, sign)})"


def stacked(figure: Estimate | None, form: str, scale: int = 1) -> Markup:
    """A figure above its interval, for a table with many columns."""
    if figure is None or not math.isfinite(figure.value):
        return Markup("hidden" if figure is None else "–")
    value = format(scale * figure.value, form)
    if figure.low is None or figure.high is None:
        return Markup(value)
    return Markup(f'{value} <span class="range">{scale * figure.low:{form}} to {scale * figure.high:{form}}</span>')


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stablerisk.reporting"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count=Counts(),
        about=Counts(are_rounded=True),
        number=number,
        interval=interval,
        stacked=stacked,
        percent=percent,
        attrition_table=attrition_table,
        rule_table=rule_table,
        describe=describe,
    )
    environment.tests.update(showable=small_counts.can_show, showable_at_threshold=small_counts.can_show_at_threshold)
    environment.globals.update(version=__version__, is_small=is_small, fewest=FEWEST_PEOPLE, small_counts=small_counts)
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)
