"""Templates, and the rules by which pages show numbers."""

import math
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, select_autoescape

from stablerisk import __version__

SMALL = 10


def is_small(*counts: float) -> bool:
    return any(0 < each <= SMALL for each in counts)


def count(value: float, *complements: float) -> str:
    """Hidden if it is from 1 to 10, or if it would give away such a count when taken from a total."""
    return f"<{SMALL + 1}" if is_small(value) else "hidden" if is_small(*complements) else f"{int(value):,}"


def number(value: Any, digits: int = 3, sign: str = "") -> str:
    if not isinstance(value, float):
        return "–" if value is None else str(value)
    return f"{value:{sign}.{digits}f}" if math.isfinite(value) else "–"


def interval(found: dict[str, float], name: str, sign: str = "") -> str:
    digits = 4 if name == "brier" else 3
    value, low, high = (number(found.get(key), digits, sign) for key in (name, f"{name}_low", f"{name}_high"))
    return f"{value} ({low} to {high})" if f"{name}_low" in found else value


def can_show(found: dict[str, float]) -> bool:
    return not is_small(found["positives"], found["rows"] - found["positives"])


def attrition_table(steps: list[dict[str, Any]]) -> pd.DataFrame:
    """If any rule removes from 1 to 10, what is left is rounded, or subtraction would show the hidden count."""
    table = pd.DataFrame(steps)
    shown = {"Rule": table.step}
    for name in ("subjects",) if table.rows.equals(table.subjects) else ("rows", "subjects"):
        removed = -table[name].diff().fillna(0)
        rounded = is_small(*removed)
        about = [
            count(left) if not rounded or left <= SMALL else f"about {20 * round(left / 20):,}" for left in table[name]
        ]
        shown[f"{name.capitalize()} left"] = about
        shown[f"{name.capitalize()} removed"] = [
            count(gone) if not rounded or gone <= SMALL else f"about {20 * round(gone / 20):,.0f}" for gone in removed
        ]
    return pd.DataFrame(shown)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stablerisk.reporting"),
        autoescape=select_autoescape(),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=count, number=number, interval=interval, attrition_table=attrition_table)
    environment.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
    environment.tests["showable"] = can_show
    environment.globals.update(version=__version__, is_small=is_small)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
