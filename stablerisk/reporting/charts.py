"""The pages' pictures. Their coordinates can be read back, so none gives a small count."""

from collections.abc import Iterable
from datetime import date

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from stablerisk.reporting import small_counts
from stablerisk.reporting.drawing import (
    BLUE,
    GREY,
    HALF,
    ORANGE,
    chart,
    date_line,
    dated,
    days,
    legend_below,
    level_line,
    short_name,
)
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.cohort import Balance, OutcomeRates
from stablerisk.shared.stages.drift import DriftResult
from stablerisk.shared.stages.evaluation import CodeShift, GroupMetrics, Metrics, TestDetails
from stablerisk.shared.stages.explanation import Contribution
from stablerisk.shared.stages.ingest import Quality
from stablerisk.shared.stages.training import Weighting

_CODES_SHOWN = 20
_COVARIATES = {
    "propensity": "Propensity score",
    "visits": "Visits",
    "mean_gap": "Mean gap between visits",
    "sd_gap": "Spread of those gaps",
}


def _hidden(counts: Iterable[float]) -> np.ndarray:
    return np.array([np.nan if is_small(count) else count for count in counts], float)


@chart(height=2.4)
def outcome_rates(figure: Figure, rates: OutcomeRates) -> None:
    shown = small_counts.outcome_rates(rates)
    axes = figure.subplots()
    axes.plot(days(each.date for each in shown), [100 * each.rate for each in shown], "o-")
    if step := small_counts.rate_change(rates):
        date_line(axes, step.date)
    dated(axes, ylabel="With the outcome, %", ylim=(0, 115 * max((each.rate for each in shown), default=0.01)))


@chart()
def rows_by_month(figure: Figure, data: Quality) -> None:
    axes = figure.subplots()
    calendar = np.arange(np.datetime64(data.data_start, "M"), np.datetime64(data.data_end, "M") + 1)
    for table, months in data.rows_by_month.items():
        rows = _hidden(months.get(str(month), 0) for month in calendar)
        title = data.table_titles[table][-30:]
        # A line through a yearly table would fall to 0 for eleven months, as if files were missing.
        if np.mean(rows == 0) > 0.6:
            axes.plot(days(calendar)[rows > 0], rows[rows > 0], "o", label=title)
        else:
            axes.plot(days(calendar), rows, label=title)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    dated(axes, ylabel="Rows a month", ylim=0)
    legend_below(figure, 3)


@chart()
def auroc_by_month(figure: Figure, series: dict[str, list[GroupMetrics]], shift: date | None) -> None:
    axes = figure.subplots()
    for name, groups in series.items():
        months = days(each.group for each in groups)
        aurocs = [each.metrics.auroc for each in groups]
        bounds = np.array([(each.low, each.high) for each in aurocs], float).reshape(-1, 2)
        line = axes.plot(months, [each.value for each in aurocs], "o-", label=name, linewidth=0.8)[0]
        axes.vlines(months, *bounds.T, color=line.get_color(), alpha=0.35)
    level_line(axes, 0.5, "Chance")
    if shift:
        date_line(axes, shift, "Shift")
    dated(axes, ylabel="AUROC", xlabel="Month of the prediction date")
    legend_below(figure)


@chart(HALF, 3.6)
def calibration(figure: Figure, tests: dict[str, TestDetails]) -> None:
    axes = figure.subplots()
    for title, test in tests.items():
        points = 100 * np.array([(each.predicted, each.observed) for each in test.calibration])
        axes.plot(*points.T, "o-", label=title)
    top = 1.08 * max(axes.dataLim.max)
    axes.plot([0, top], [0, top], color=GREY, linestyle=":", linewidth=1, label="Perfect")
    axes.set(xlabel="Predicted risk, %", ylabel="Observed, %", title="Calibration", xlim=(0, top), ylim=(0, top))
    legend_below(figure, 2)


@chart(HALF, 3.6)
def decision_curve(figure: Figure, tests: dict[str, TestDetails], metrics: dict[str, Metrics]) -> None:
    axes = figure.subplots()
    top = 1e-4
    for title, test in tests.items():
        curve = test.decision_curve
        # At a threshold of 0 everyone is acted on, and every case is found at no cost.
        rate = metrics[title].observed
        points = [[0, *curve.thresholds], [rate, *curve.model], [rate, *curve.everyone]]
        thresholds, model, everyone = 100 * np.array(points)
        line = axes.plot(thresholds, model, ".-", label=title)[0]
        axes.plot(thresholds, everyone, "--", color=line.get_color(), linewidth=1)
        top = max([top, *model])
    axes.plot([], [], "--", color=GREY, linewidth=1, label="Acting on everyone")
    level_line(axes, 0, "Acting on no one")
    axes.set(xlabel="Risk from which a team acts, %", ylabel="Net cases found per 100 people", title="Net benefit")
    axes.set(xlim=0, ylim=(-0.15 * top, 1.1 * top))
    legend_below(figure, 2)


@chart(6.8, 4.6)
def code_distributions(figure: Figure, shift: CodeShift, weighted: bool) -> None:
    shares = {name: 100 * np.array(curve[:_CODES_SHOWN]) for name, curve in shift.shares.items()}
    places = np.arange(len(shares["train"]))
    axes = figure.subplots()
    later = next((name for name in ("test_post", "held_out") if name in shares), None)
    if later:
        # A code that was common may be rare after the shift, and its exact share would give its count.
        axes.barh(places, shares[later].round(1), color="#d5dae0", label="After the shift")
    axes.plot(shares["train"], places, "o", color=BLUE, label="Training rows")
    if weighted:
        axes.plot(shares["weighted"], places, "x", color=ORANGE, markersize=5, label="Training rows, weighted")
    axes.set_yticks(places, [short_name(name) for name in shift.features[:_CODES_SHOWN]], fontsize=9)
    axes.set(xlabel="Share of all codes, %", xlim=0, ylim=(len(places), -1))
    legend_below(figure)


@chart(height=2.5)
def weights(figure: Figure, shift: CodeShift, weighting: Weighting) -> None:
    panels = figure.subplots(1, 2 if weighting.gaps else 1, squeeze=False)[0]
    panels[0].stairs([small_counts.rounded(count) for count in shift.weight_counts], shift.weight_edges, fill=True)
    panels[0].set(xlabel="Weight", ylabel="Training rows")
    if weighting.gaps:
        panels[1].plot(weighting.gaps)
        panels[1].axvline(weighting.steps or 0, color=GREY, linestyle="--", label="Step kept")
        panels[1].set(xlabel="Step", ylabel="Gap in codes\n(1 is sampling noise)")
        panels[1].legend()


@chart(height=2.3)
def balance(figure: Figure, covariates: list[Balance]) -> None:
    axes = figure.subplots()
    table = pd.DataFrame(each.model_dump() for each in covariates)
    for name in ("before", "after"):
        axes.plot(
            table[name].astype(float), table.covariate.replace(_COVARIATES), "o", label=f"{name.capitalize()} matching"
        )
    axes.axvspan(-0.1, 0.1, color="#e8ebee")
    axes.set(xlabel="Standardised mean difference", ymargin=0.15)
    legend_below(figure)


@chart(height=2.5)
def drift_scores(figure: Figure, drift: DriftResult) -> None:
    axes = figure.subplots()
    axes.plot(days(drift.months[1:]), drift.scores)
    axes.axhline(drift.alarm, color=ORANGE, linestyle=":", label="Size that counts as a change")
    for place, change in enumerate(drift.changes):
        date_line(axes, change.date, None if place else "Change found")
    dated(axes, ylabel="Step in the codes")
    legend_below(figure)


@chart(height=3.8)
def code_trends(
    figure: Figure, months: list[str], totals: list[float], counts: dict[str, list[float]], change: date | None = None
) -> None:
    axes = figure.subplots()
    for feature, monthly in counts.items():
        axes.plot(days(months), 100 * _hidden(monthly) / np.maximum(totals, 1), label=short_name(feature, 64))
    if change:
        date_line(axes, change)
    dated(axes, ylabel="Share of all codes, %", ylim=0)
    legend_below(figure, 1)


@chart()
def grouped_bars(figure: Figure, means: pd.DataFrame, spreads: pd.DataFrame | None, label: str) -> None:
    """A group of bars for each row, and a colour for each column."""
    axes = figure.subplots()
    width = 0.8 / means.shape[1]
    for place, column in enumerate(means):
        errors = None if spreads is None else spreads[column]
        axes.bar(np.arange(len(means)) + place * width, means[column], width, yerr=errors, label=str(column))
    axes.set_xticks(np.arange(len(means)) + 0.4 - width / 2, means.index.astype(str))
    axes.set(ylabel=label)
    legend_below(figure)


@chart(width=8.6, height=6)
def heat_map(figure: Figure, entries: list[Contribution]) -> None:
    """The codes with the largest contributions, by visit."""
    table = pd.DataFrame(each.model_dump() for each in entries)
    grid = table.pivot_table("contribution", "feature", "days_before", aggfunc="sum").iloc[:, ::-1]
    grid = grid.loc[grid.abs().max(axis=1).nlargest(30).index]
    axes = figure.subplots()
    reach = float(np.nanmax(grid.abs())) or 1.0
    cells = axes.pcolormesh(grid, cmap="RdBu_r", vmin=-reach, vmax=reach)
    step = len(grid.columns) // 20 + 1
    axes.set_yticks(np.arange(len(grid)) + 0.5, [short_name(name, 52) for name in grid.index], fontsize=9)
    axes.set_xticks(np.arange(0, len(grid.columns), step) + 0.5, grid.columns[::step], rotation=90)
    axes.set(xlabel="Visits, by days before the prediction date", facecolor="#eceef1", ylim=(len(grid), 0))
    figure.colorbar(cells, label="Contribution to the log odds")
