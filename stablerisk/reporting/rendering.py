"""The templates' environment: what they may call, and the few filters that write markup."""

import math
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup, escape

from stablerisk.reporting import figures, model_words, small_counts, tables
from stablerisk.reporting.small_counts import Counts
from stablerisk.shared.codes.features import feature_in_words
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.study.sentences import describe, outcome_in_brief, who_in_brief
from stablerisk.shared.version import __version__
from stablerisk.shared.wording import capitalised, counted, group_name, joined


def stacked(figure: Estimate | None, form: str) -> Markup:
    """A figure above its interval, for a table with many columns."""
    if figure is None or not math.isfinite(figure.value):
        return Markup("hidden" if figure is None else figures.MISSING)
    value = format(figure.value, form)
    if figure.low is None or figure.high is None:
        return Markup(value)
    return Markup(f'{value} <span class="range">{figure.low:{form}} to {figure.high:{form}}</span>')


def with_code(message: str) -> Markup:
    """
    >>> str(with_code("Run `retrain` on <it>."))
    'Run <code>retrain</code> on &lt;it&gt;.'
    """
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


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
        number=figures.number,
        interval=figures.interval,
        percent=figures.percent,
        risk=figures.risk,
        percent_interval=figures.percent_interval,
        month=lambda day: f"{day:%B %Y}",
        stacked=stacked,
        with_code=with_code,
        capitalised=capitalised,
        counted=counted,
        joined=joined,
        describe=describe,
        who=who_in_brief,
        outcome=outcome_in_brief,
        feature=lambda name: capitalised(feature_in_words(name)),
    )
    environment.tests.update(showable=small_counts.can_show, showable_at_threshold=small_counts.can_show_at_threshold)
    environment.globals.update(
        version=__version__,
        is_small=is_small,
        fewest=FEWEST_PEOPLE,
        small_counts=small_counts,
        tables=tables,
        words=model_words,
        group_name=group_name,
    )
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)
