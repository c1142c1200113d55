"""The pages' pictures, as SVG data addresses. Their coordinates can be read back, so none gives a small count."""

import base64
import io
from collections.abc import Callable, Iterable
from datetime import date
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

from stablerisk.reporting.small_counts import rounded
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.cohort import Balance, OutcomeRate
from stablerisk.shared.stages.drift import DriftResult
from stablerisk.shared.stages.evaluation import CodeShift, GroupMetrics, TestDetails
from stablerisk.shared.stages.training import Contribution, Weighting

BLUE = "#1f5fa8"
ORANGE = "#d9730d"
GREEN = "#1a8a6a"
GREY = "#7a828c"
_CODES_SHOWN = 40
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
                figure = Figure((width, height), layout="constrained")
                svg = io.BytesIO()
                draw(figure, *args)
                figure.savefig(svg, format="svg", metadata={"Date": None})
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return picture

    return decorate


def _months(labels: Iterable[str]) -> np.ndarray:
    return np.array(list(labels), dtype="datetime64[M]")


def _hidden(counts: Iterable[float]) -> np.ndarray:
    return np.array([np.nan if is_small(count) else count for count in counts], float)


@chart(height=2.4)
def outcome_rates(figure: Figure, rates: list[OutcomeRate]) -> None:
    shown = [each for each in rates if each.rate and not is_small(each.events, each.events / each.rate - each.events)]
    axes = figure.subplots()
    axes.plot(np.array([each.date for each in shown], "datetime64[D]"), [100 * each.rate for each in shown], "o-")
    axes.set(ylabel="With the outcome, %", ylim=(0, 115 * max((each.rate for each in shown), default=0.01)))


@chart(height=2.6)
def rows_by_month(figure: Figure, by_table: dict[str, dict[str, int]]) -> None:
    axes = figure.subplots()
    for table, months in by_table.items():
        if months:
            calendar = np.arange(np.datetime64(min(months)), np.datetime64(max(months)) + 1)
            axes.plot(calendar, _hidden(months.get(str(month), 0) for month in calendar), label=table)
    axes.set(ylabel="Rows a month", ylim=0)
    figure.legend(loc="outside right upper")


@chart()
def auroc_by_month(figure: Figure, series: dict[str, list[GroupMetrics]], shift: date | None) -> None:
    axes = figure.subplots()
    for name, groups in series.items():
        months = _months(each.group for each in groups)
        aurocs = [each.metrics.auroc for each in groups]
        bounds = np.array([(each.low, each.high) for each in aurocs], float).reshape(-1, 2)
        line = axes.plot(months, [each.value for each in aurocs], "o-", label=name, markersize=4, linewidth=0.8)[0]
        axes.vlines(months, *bounds.T, color=line.get_color(), alpha=0.35)
    if shift:
        axes.axvline(np.datetime64(shift), color=GREY, linestyle="--", label="shift")  # type: ignore[arg-type]
    axes.set(ylabel="AUROC", xlabel="Month of the prediction date")
    figure.legend(loc="outside right upper")


@chart(height=3.3)
def calibration(figure: Figure, tests: dict[str, TestDetails]) -> None:
    left, right = figure.subplots(1, 2)
    top = 0.0
    for split, test in tests.items():
        predicted = [each.predicted for each in test.calibration]
        line = left.plot(predicted, [each.observed for each in test.calibration], "o-", label=split, markersize=4)[0]
        curve = test.decision_curve
        right.plot(curve.thresholds, curve.model, ".-", color=line.get_color(), label=f"{split}: model")
        right.plot(curve.thresholds, curve.everyone, ":", color=line.get_color(), label=f"{split}: treat all")
        top = max([top, *curve.model])
    left.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=0.8)
    left.set(xlabel="Predicted risk", ylabel="Observed share", title="Calibration")
    right.axhline(0, color=GREY, linewidth=0.8)
    right.set(
        xlabel="Risk threshold",
        ylabel="Net benefit",
        title="Decision curve",
        ylim=(-0.15 * top - 1e-6, 1.1 * top + 1e-6),
    )
    for axes in (left, right):
        axes.locator_params(axis="x", nbins=5)
        axes.legend()


@chart(height=3.2)
def code_distributions(figure: Figure, shift: CodeShift, weighted: bool) -> None:
    shares = {name: 100 * np.array(curve[:_CODES_SHOWN]) for name, curve in shift.shares.items()}
    places = np.arange(len(shares["train"]))
    axes = figure.subplots()
    later = next((name for name in ("test_post", "held_out") if name in shares), None)
    if later:
        # A code that was common may be rare after the shift, and its exact share would give its count.
        axes.bar(places, shares[later].round(1), color="#d5dae0", label=f"post-shift ({later})")
    axes.plot(places, shares["train"], "o", color=BLUE, markersize=3.5, label="train")
    if weighted:
        axes.plot(places, shares["weighted"], "x", color=ORANGE, markersize=5, label="train, weighted")
    axes.set_xticks(places, [name[-16:] for name in shift.features[:_CODES_SHOWN]], rotation=90)
    axes.set(ylabel="Share of all codes (%)")
    axes.legend()


@chart(height=2.5)
def weights(figure: Figure, shift: CodeShift, weighting: Weighting) -> None:
    panels = figure.subplots(1, 2 if weighting.held_out_loss else 1, squeeze=False)[0]
    panels[0].stairs([rounded(count) for count in shift.weight_counts], shift.weight_edges, fill=True)
    panels[0].set(xlabel="Weight", ylabel="Training rows")
    if weighting.held_out_loss:
        panels[1].plot(weighting.held_out_loss)
        panels[1].axvline(weighting.steps or 0, color=GREY, linestyle="--", label="step kept")
        panels[1].set(xlabel="Step", ylabel="Held-out loss (1 = unweighted)")
        panels[1].legend()


@chart(width=6, height=2.0)
def balance(figure: Figure, covariates: list[Balance]) -> None:
    axes = figure.subplots()
    table = pd.DataFrame(each.model_dump() for each in covariates)
    for name in ("before", "after"):
        axes.plot(table[name].astype(float), table.covariate, "o", label=f"{name} matching")
    axes.axvspan(-0.1, 0.1, color="#e8ebee")
    axes.set(xlabel="Standardised mean difference")
    figure.legend(loc="outside right upper")


@chart(height=2.3)
def drift_scores(figure: Figure, drift: DriftResult) -> None:
    axes = figure.subplots()
    axes.plot(_months(drift.months[1:]), drift.scores)
    axes.axhline(drift.alarm, color=ORANGE, linestyle="--", label="alarm")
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
    axes = figure.subplots()
    width = 0.8 / means.shape[1]
    for place, column in enumerate(means):
        errors = None if spreads is None else spreads[column]
        axes.bar(np.arange(len(means)) + place * width, means[column], width, yerr=errors, label=str(column))
    axes.set_xticks(np.arange(len(means)) + 0.4 - width / 2, means.index.astype(str))
    axes.set(ylabel=label)
    figure.legend(loc="outside right upper")


@chart(height=6)
def heat_map(figure: Figure, entries: list[Contribution]) -> None:
    """The codes with the largest contributions, by visit."""
    table = pd.DataFrame(each.model_dump() for each in entries)
    table["name"] = (table.feature + " " + table.description).str[:52]
    grid = table.pivot_table("contribution", "name", "days_before", aggfunc="sum").iloc[:, ::-1]
    grid = grid.loc[grid.abs().max(axis=1).nlargest(30).index]
    axes = figure.subplots()
    reach = float(np.nanmax(grid.abs())) or 1.0
    cells = axes.pcolormesh(grid, cmap="RdBu_r", vmin=-reach, vmax=reach)
    step = len(grid.columns) // 20 + 1
    axes.set_yticks(np.arange(len(grid)) + 0.5, grid.index)
    axes.set_xticks(np.arange(0, len(grid.columns), step) + 0.5, grid.columns[::step], rotation=90)
    axes.set(xlabel="Visits, by days before the prediction date", facecolor="#eceef1", ylim=(len(grid), 0))
    figure.colorbar(cells, label="Contribution to the log odds")
