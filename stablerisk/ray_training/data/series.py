"""Series of results, a lab's or those of the user's own table, as each row's latest value, trend and recency."""

from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np
import polars as pl

from stablerisk.ray_training.data.numbers import Askers, Found, Numbers, recency
from stablerisk.shared.codes.number_names import Statistic, series_name, table_series
from stablerisk.shared.ragged import starts_of_runs

# Of `events`, for labs.
RESULT_COLUMNS = ("value", "unit")
# The trend sets the latest result against those of so many days before it.
TREND_DAYS = 730


def own_series_numbers(lines: pl.DataFrame, ids: pl.Series, askers: Askers) -> Iterator[Found]:
    """From the lines of the user's own tables. An asker's subject is a place in `ids`."""
    subject = pl.col("subject_id").cast(pl.Enum(ids), strict=False).to_physical().cast(pl.Int32)
    return series_numbers(lines.with_columns(subject=subject).drop_nulls("subject"), askers)


def lab_series(system: pl.Expr, code: pl.Expr, unit: pl.Expr) -> pl.Expr:
    """Results in different units are different series."""
    return pl.format("lab:{}:{}{}", system, code, pl.format(" [{}]", unit.replace("", None)).fill_null(""))


def _by_statistic(series: Sequence[str]) -> dict[Statistic, list[str]]:
    return {statistic: [series_name(statistic, each) for each in series] for statistic in get_args(Statistic)}


def declared(columns: Sequence[str]) -> Numbers:
    """No rows, but the names that the user's columns give, so that a column that nobody has is told from none."""
    return Numbers([name for names in _by_statistic(list(map(table_series, columns))).values() for name in names])


def series_numbers(results: pl.DataFrame, askers: Askers) -> Iterator[Found]:
    """From `subject`, `series`, `day`, `known` and `value`. The results of one day count as their mean."""
    series = results["series"].unique().sort()
    names = _by_statistic(series.to_list())
    ordered = results.with_columns(pl.col("series").cast(pl.Enum(series)).to_physical().cast(pl.Int32))
    ordered = ordered.select("subject", "series", "day", "value", "known").sort(pl.all())
    subject, number, day, value, known = (column.to_numpy() for column in ordered)
    for row, place in askers.in_view(subject, day, known):
        opens_series = starts_of_runs(row) | starts_of_runs(number[place])
        opens_day = opens_series | starts_of_runs(day[place])
        of_day = np.cumsum(opens_day) - 1
        daily = np.bincount(of_day, value[place]) / np.bincount(of_day)
        days = day[place[opens_day]]
        of_series = np.cumsum(opens_series[opens_day]) - 1
        is_latest = np.roll(opens_series[opens_day], -1)
        is_earlier = ~is_latest & (days >= days[is_latest][of_series] - TREND_DAYS)
        earlier = np.bincount(of_series, is_earlier)
        trend = daily[is_latest] - np.bincount(of_series, daily * is_earlier) / np.maximum(earlier, 1)
        owner = row[opens_series]
        column = number[place[opens_series]]
        yield Found(names["latest"], owner, column, daily[is_latest])
        yield Found(names["recency"], owner, column, recency(askers.day[owner] - days[is_latest]))
        yield Found(names["trend"], owner[earlier > 0], column[earlier > 0], trend[earlier > 0])
