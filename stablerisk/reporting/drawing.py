"""What every chart shares: its style, its size, and becoming an SVG data address."""

import base64
import io
from collections.abc import Callable, Iterable
from datetime import date
from functools import wraps
from textwrap import shorten
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from stablerisk.shared.codes.features import feature_in_words

BLUE = "#1f5fa8"
ORANGE = "#d9730d"
GREY = "#7a828c"
# In inches. A whole chart is still legible on a phone, and two halves stand side by side on a page.
WHOLE = 6.0
HALF = 4.3
_STYLE: Any = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "stablerisk",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, "#1a8a6a", "#a23b8f", "#b3261e", GREY, "#8a6d1a"]),
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 4,
}


def chart(width: float = WHOLE, height: float = 2.9) -> Callable[[Callable[..., None]], Callable[..., str]]:
    """Turns a function that draws on a figure into one that returns the picture."""

    def decorate(draw: Callable[..., None]) -> Callable[..., str]:
        @wraps(draw)
        def picture(*args: Any) -> str:
            with matplotlib.rc_context(_STYLE):
                figure = Figure((width, height), layout="constrained")
                svg = io.BytesIO()
                draw(figure, *args)
                figure.savefig(svg, format="svg", metadata={"Date": None})
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return picture

    return decorate


def days(dates: Iterable[date | str]) -> np.ndarray:
    """A month, written as 2015-10, stands for its first day."""
    return np.array([np.datetime64(each) for each in dates], "datetime64[D]")


def dated(axes: Axes, **labels: Any) -> None:
    """Gives the axes a calendar of at least a year, so that a lone date is not set among days or decades."""
    first, last = axes.dataLim.intervalx if axes.has_data() else (0, 0)
    if 0 <= last - first < 365:
        axes.set_xlim((first + last) / 2 - 200, (first + last) / 2 + 200)
    locator = AutoDateLocator(minticks=3, maxticks=8)
    formatter = ConciseDateFormatter(locator, show_offset=False)
    # Under a bare year, a point of December 31st would seem to belong to the next one.
    formatter.formats[0] = formatter.zero_formats[1] = "%b\n%Y"
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.set(**labels)


def level_line(axes: Axes, height: float, label: str | None = None) -> None:
    axes.axhline(height, color=GREY, linestyle=":", linewidth=1, label=label)


def date_line(axes: Axes, day: date, label: str | None = None) -> None:
    axes.axvline(days([day])[0], color=GREY, linestyle="--", linewidth=1, label=label)


def legend_below(figure: Figure, columns: int = 4) -> None:
    if any(axes.get_legend_handles_labels()[0] for axes in figure.axes):
        figure.legend(loc="outside lower center", ncols=columns)


def short_name(feature: str, width: int = 40) -> str:
    """With the code kept where a long title is cut."""
    title, bracket, code = feature_in_words(feature).rpartition(" (")
    if not bracket:
        return code if len(code) <= width else f"{code[: width - 1]}…"
    return shorten(title, max(width - len(code), 12), placeholder="…") + bracket + code
