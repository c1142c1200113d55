"""The monitoring page's pictures. They show ratios and shares, and none that rests on a few people."""

from datetime import date
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stablerisk.reporting.drawing import BLUE, HALF, ORANGE, chart, dated, days, legend_below, level_line
from stablerisk.serving.volume import VolumeTrend
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.monitoring import Accuracy, Level, OutcomeMonth, Scores


def _estimates(axes: Axes, dates: list[date], estimates: list[Estimate], **style: Any) -> None:
    low, value, high = np.array([(each.low, each.value, each.high) for each in estimates]).reshape(-1, 3).round(2).T
    axes.vlines(days(dates), low, high, color=BLUE, alpha=0.35)
    axes.plot(days(dates), value, "o", color=BLUE, **style)


@chart()
def outcomes(figure: Figure, months: list[OutcomeMonth], level: Level) -> None:
    axes = figure.subplots()
    for is_late, style in ((False, {"label": "A month"}), (True, {"label": "Claims still arriving", "mfc": "white"})):
        if shown := [each for each in months if not is_small(each.people) and (each.completion < 0.95) == is_late]:
            _estimates(axes, [each.month for each in shown], [each.ratio for each in shown], **style)
    if level.people >= FEWEST_PEOPLE:
        ends = days([level.since, level.until]) + np.array([-12, 12])
        axes.plot(ends, [round(level.ratio.value, 2)] * 2, color=ORANGE, linewidth=2.5, label="The present level")
    level_line(axes, 1)
    dated(axes, ylabel="Observed over expected", ylim=0)
    legend_below(figure)


@chart(HALF)
def aurocs(figure: Figure, dates: list[Accuracy]) -> None:
    axes = figure.subplots()
    _estimates(axes, [each.date for each in dates], [each.auroc for each in dates if each.auroc])
    level_line(axes, 0.5, "Chance")
    dated(axes, title="AUROC", ylim=(min(0.4, axes.get_ylim()[0]), 1))
    legend_below(figure)


@chart(HALF)
def risks(figure: Figure, dates: list[Accuracy]) -> None:
    axes = figure.subplots()
    shown = [each for each in dates if not is_small(each.cases, each.others)]
    for name in ("predicted", "observed"):
        shares = [round(100 * getattr(each, name), 1) for each in shown]
        axes.plot(days(each.date for each in shown), shares, "o-", label=name.capitalize())
    dated(axes, title="With the outcome, %", ylim=(0, 1.15 * axes.get_ylim()[1]))
    legend_below(figure)


@chart(HALF, 3.1)
def volume(figure: Figure, trends: list[VolumeTrend], title: str) -> None:
    axes = figure.subplots()
    for trend in trends:
        ratios = [np.nan if each.ratio is None or is_small(each.count) else each.ratio for each in trend.months]
        calendar = days(each.month for each in trend.months)
        # A yearly file has lone months, which a line alone would not show.
        axes.plot(calendar, np.round(ratios, 2) * 100, ".-", linewidth=1, label=trend.name[-24:])
    level_line(axes, 100)
    dated(axes, title=f"{title}, % of usual", ylim=(0, max(150, axes.get_ylim()[1])))
    legend_below(figure, 2)


@chart(HALF)
def scores(figure: Figure, dates: list[Scores]) -> None:
    axes = figure.subplots()
    calendar = days(each.date for each in dates)
    # A tenth of the people lie beyond each end of the band.
    ends = [each.percentiles if each.people >= 10 * FEWEST_PEOPLE else [np.nan] * 3 for each in dates]
    low, _, high = 100 * np.array(ends).T
    axes.fill_between(calendar, low, high, color=BLUE, alpha=0.15, linewidth=0, label="The middle 80%")
    axes.plot(calendar, [round(100 * each.mean, 2) for each in dates], "o-", label="Mean")
    dated(axes, title="Predicted risk, %", ylim=0)
    legend_below(figure)


@chart(HALF)
def unknown_codes(figure: Figure, dates: list[Scores]) -> None:
    axes = figure.subplots()
    axes.plot(days(each.date for each in dates), [round(100 * each.unknown_share) for each in dates], "o-")
    dated(axes, title="Recent codes unknown to the model, %", ylim=(0, max(10, 1.1 * axes.get_ylim()[1])))
