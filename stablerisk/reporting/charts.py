"""The pages' pictures, as SVG data addresses. Counts from 1 to 10 are left out of every one."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

from stablerisk.reporting.rendering import SMALL, can_show

BLUE, ORANGE, GREEN, GREY = "#1f5fa8", "#d9730d", "#1a8a6a", "#7a828c"
_STYLE: Any = {
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "stablerisk",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, "#a23b8f", "#b3261e", GREY, "#8a6d1a"]),
    "legend.frameon": False,
}


def chart(width: float = 8.6, height: float = 2.9) -> Callable[[Callable[..., None]], Callable[..., str]]:
    """Turns a function that draws on a figure into one that returns the picture."""

    def decorate(draw: Callable[..., None]) -> Callable[..., str]:
        @wraps(draw)
        def picture(*args: Any) -> str:
            with matplotlib.rc_context(_STYLE):
                figure, svg = Figure((width, height), layout="constrained"), io.BytesIO()
                draw(figure, *args)
                figure.savefig(svg, format="svg", metadata={"Date": None})
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return picture

    return decorate


def _months(labels: Any) -> np.ndarray:
    return np.array(list(labels), dtype="datetime64[M]")


def _hidden(counts: Any) -> np.ndarray:
    values = np.array(counts, float)
    return np.where((values > 0) & (values <= SMALL), np.nan, values)


@chart(height=2.4)
def outcome_rates(figure: Figure, rates: list[dict[str, Any]]) -> None:
    shown, axes = [each for each in rates if each["events"] > SMALL], figure.subplots()
    axes.plot(np.array([each["date"] for each in shown], "datetime64[D]"), [100 * each["rate"] for each in shown], "o-")
    axes.set(ylabel="With the outcome, %", ylim=(0, None))


@chart(height=2.6)
def rows_by_month(figure: Figure, by_table: dict[str, dict[str, int]]) -> None:
    axes = figure.subplots()
    for table, months in by_table.items():
        counts = pd.Series(months).rename(pd.Period).resample("M").sum()
        axes.plot(_months(counts.index.astype(str)), _hidden(counts), label=table)
    axes.set(ylabel="Rows a month", ylim=0)
    figure.legend(loc="outside right upper")


@chart()
def auroc_by_month(figure: Figure, series: dict[str, list[dict[str, Any]]], shift: Any) -> None:
    axes = figure.subplots()
    for name, months in series.items():
        table = pd.DataFrame(
            [month for month in months if can_show(month)], columns=["group", "auroc", "auroc_low", "auroc_high"]
        )
        bars = axes.plot(_months(table.group), table.auroc, "o-", label=name, markersize=4, linewidth=0.8)
        axes.vlines(_months(table.group), table.auroc_low, table.auroc_high, color=bars[0].get_color(), alpha=0.35)
    if shift:
        axes.axvline(shift, color=GREY, linestyle="--", label="shift")
    axes.set(ylabel="AUROC", xlabel="Month of the prediction date")
    figure.legend(loc="outside right upper")


@chart(height=3.3)
def calibration(figure: Figure, tests: dict[str, Any]) -> None:
    left, right = figure.subplots(1, 2)
    top = 0.0
    for split, test in tests.items():
        bins, curve = pd.DataFrame(test["calibration"]), test["decision_curve"]
        line = left.plot(bins.probability, bins.label, "o-", label=split, markersize=4)[0]
        right.plot(curve["thresholds"], curve["model"], color=line.get_color(), label=f"{split}: model")
        right.plot(curve["thresholds"], curve["everyone"], ":", color=line.get_color(), label=f"{split}: treat all")
        top = max(top, *curve["model"])
    left.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=0.8)
    left.set(xlabel="Predicted risk", ylabel="Observed share", title="Calibration")
    right.axhline(0, color=GREY, linewidth=0.8)
    right.set(
        xlabel="Risk threshold",
        ylabel="Net benefit",
        title="Decision curve",
        ylim=(-0.15 * top - 1e-6, 1.1 * top + 1e-6),
    )
    left.legend()
    right.legend()


@chart(height=3.2)
def code_distributions(figure: Figure, shift: dict[str, Any], weighted: bool) -> None:
    shares = {name: 100 * np.array(curve[:40]) for name, curve in shift["shares"].items()}
    places, axes = np.arange(len(shares["train"])), figure.subplots()
    later = next((name for name in ("test_post", "held_out") if name in shares), None)
    if later:
        axes.bar(places, shares[later], color="#d5dae0", label=f"post-shift ({later})")
    axes.plot(places, shares["train"], "o", color=BLUE, markersize=3.5, label="train")
    if weighted:
        axes.plot(places, shares["weighted"], "x", color=ORANGE, markersize=5, label="train, weighted")
    axes.set_xticks(places, [name[-16:] for name in shift["features"][:40]], rotation=90)
    axes.set(ylabel="Share of all codes (%)")
    axes.legend()


@chart(height=2.5)
def weights(figure: Figure, shift: dict[str, Any], curve: list[float], kept: int) -> None:
    panels = figure.subplots(1, 2 if curve else 1, squeeze=False)[0]
    panels[0].stairs(np.nan_to_num(_hidden(shift["weight_counts"])), shift["weight_edges"], fill=True)
    panels[0].set(xlabel="Weight", ylabel="Training rows")
    if curve:
        panels[1].plot(curve)
        panels[1].axvline(kept, color=GREY, linestyle="--", label="step kept")
        panels[1].set(xlabel="Step", ylabel="Held-out loss (1 = unweighted)")
        panels[1].legend()


@chart(width=6, height=2.0)
def balance(figure: Figure, covariates: list[dict[str, Any]]) -> None:
    axes, table = figure.subplots(), pd.DataFrame(covariates)
    for name in ("before", "after"):
        axes.plot(table[name].astype(float), table.covariate, "o", label=f"{name} matching")
    axes.axvspan(-0.1, 0.1, color="#e8ebee")
    axes.set(xlabel="Standardised mean difference")
    figure.legend(loc="outside right upper")


@chart(height=2.3)
def drift_scores(figure: Figure, drift: dict[str, Any]) -> None:
    axes = figure.subplots()
    axes.plot(_months(drift["months"][1:]), drift["scores"])
    axes.axhline(drift["alarm"], color=ORANGE, linestyle="--", label="alarm")
    axes.set(ylabel="Step, in robust sd")
    axes.legend()


@chart(height=2.8)
def code_trends(figure: Figure, months: list[str], totals: list[float], counts: dict[str, list[float]]) -> None:
    axes = figure.subplots()
    for feature, monthly in counts.items():
        axes.plot(_months(months), 100 * _hidden(monthly) / np.maximum(totals, 1), label=feature)
    axes.set(ylabel="Share of the month's codes (%)", ylim=0)
    figure.legend(loc="outside right upper")


@chart(height=2.6)
def grouped_bars(figure: Figure, means: pd.DataFrame, spreads: pd.DataFrame | None, label: str) -> None:
    """A group of bars for each row, and a colour for each column."""
    axes, width = figure.subplots(), 0.8 / means.shape[1]
    for place, column in enumerate(means):
        errors = None if spreads is None else spreads[column]
        axes.bar(np.arange(len(means)) + place * width, means[column], width, yerr=errors, label=str(column))
    axes.set_xticks(np.arange(len(means)) + 0.4 - width / 2, means.index.astype(str))
    axes.set(ylabel=label)
    figure.legend(loc="outside right upper")


@chart(height=6)
def heat_map(figure: Figure, entries: list[dict[str, Any]]) -> None:
    """The codes with the largest contributions, by visit."""
    table = pd.DataFrame(entries)
    table["name"] = (table.feature + " " + table.description).str[:52]
    grid = table.pivot_table("contribution", "name", "days_before", aggfunc="sum").iloc[:, ::-1]
    grid = grid.loc[grid.abs().max(axis=1).nlargest(30).index]
    axes, reach = figure.subplots(), float(np.nanmax(grid.abs())) or 1.0
    cells = axes.pcolormesh(grid, cmap="RdBu_r", vmin=-reach, vmax=reach)
    step = len(grid.columns) // 20 + 1
    axes.set_yticks(np.arange(len(grid)) + 0.5, grid.index)
    axes.set_xticks(np.arange(0, len(grid.columns), step) + 0.5, grid.columns[::step], rotation=90)
    axes.set(xlabel="Visits, by days before the prediction date", facecolor="#eceef1", ylim=(len(grid), 0))
    figure.colorbar(cells, label="Contribution to the log odds")
