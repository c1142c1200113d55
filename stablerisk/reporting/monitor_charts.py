"""The monitoring page's pictures. They show ratios and shares, and none that rests on a few people."""

from datetime import date
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from stablerisk.reporting.charts import BLUE, GREY, ORANGE, chart
from stablerisk.serving.volume import VolumeTrend
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.monitoring import Accuracy, Level, OutcomeMonth, Scores


def _days(dates: list[date]) -> np.ndarray:
    return np.array(dates, "datetime64[D]")


def _dated(axes: Axes, **labels: Any) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, show_offset=False))
    axes.set(**labels)


def _estimates(axes: Axes, dates: list[date], estimates: list[Estimate], **style: Any) -> None:
    low, value, high = np.array([(each.low, each.value, each.high) for each in estimates]).reshape(-1, 3).round(2).T
    axes.vlines(_days(dates), low, high, color=BLUE, alpha=0.35)
    axes.plot(_days(dates), value, "o", color=BLUE, markersize=4, **style)


@chart(height=2.7)
def outcomes(figure: Figure, months: list[OutcomeMonth], level: Level) -> None:
    axes = figure.subplots()
    for is_late, style in ((False, {"label": "a month"}), (True, {"label": "claims still arriving", "mfc": "white"})):
        if shown := [each for each in months if not is_small(each.people) and (each.completion < 0.95) == is_late]:
            _estimates(axes, [each.month for each in shown], [each.ratio for each in shown], **style)
    if level.people >= FEWEST_PEOPLE:
        ends = _days([level.since, level.until]) + np.array([-12, 12])
        axes.plot(ends, [round(level.ratio.value, 2)] * 2, color=ORANGE, linewidth=2.5, label="the present level")
    axes.axhline(1, color=GREY, linestyle="--", linewidth=0.8)
    _dated(axes, ylabel="Observed over expected", ylim=0)
    figure.legend(loc="outside lower center", ncols=3)


@chart(height=2.6)
def accuracy(figure: Figure, dates: list[Accuracy]) -> None:
    left, right = figure.subplots(1, 2)
    _estimates(left, [each.date for each in dates if each.auroc], [each.auroc for each in dates if each.auroc])
    left.axhline(0.5, color=GREY, linestyle="--", linewidth=0.8)
    _dated(left, title="AUROC (0.5 is chance)", ylim=(0.4, 1))
    shown = [each for each in dates if not is_small(each.cases, each.others)]
    for name in ("predicted", "observed"):
        shares = [round(100 * getattr(each, name), 1) for each in shown]
        right.plot(_days([each.date for each in shown]), shares, "o-", markersize=4, label=name)
    _dated(right, title="With the outcome, %", ylim=(0, 1.15 * right.get_ylim()[1]))
    right.legend()


@chart(height=2.6)
def volume(figure: Figure, trends: list[VolumeTrend]) -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for trend in trends:
        ratios = [np.nan if each.ratio is None or is_small(each.count) else each.ratio for each in trend.months]
        days = _days([each.month for each in trend.months])
        panels[int(trend.by == "setting")].plot(days, np.round(ratios, 2) * 100, label=trend.name[-30:])
    top = max(150, panels[0].get_ylim()[1])
    for axes, title in zip(panels, ("By kind of file", "By setting"), strict=True):
        axes.axhline(100, color=GREY, linestyle="--", linewidth=0.8)
        _dated(axes, title=f"{title}, % of usual", ylim=(0, top))
        if len(axes.lines) > 1:
            axes.legend()


@chart(height=2.6)
def scores(figure: Figure, dates: list[Scores]) -> None:
    left, right = figure.subplots(1, 2)
    days = _days([each.date for each in dates])
    # A tenth of the people lie beyond each end of the band.
    ends = [each.percentiles if each.people >= 10 * FEWEST_PEOPLE else [np.nan] * 3 for each in dates]
    low, _, high = 100 * np.array(ends).T
    left.fill_between(days, low, high, color=BLUE, alpha=0.15, linewidth=0, label="the middle 80%")
    left.plot(days, [round(100 * each.mean, 2) for each in dates], "o-", markersize=4, label="mean")
    _dated(left, title="Predicted risk, %", ylim=(0, 1.3 * left.get_ylim()[1]))
    left.legend(ncols=2, loc="upper left")
    right.plot(days, [round(100 * each.unknown_share) for each in dates], "o-", markersize=4)
    _dated(right, title="Recent codes that the model does not know, %", ylim=(0, max(10, 1.1 * right.get_ylim()[1])))
