"""Which days a source's records cover: where they start, where they end, and from when they are still arriving."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from statistics import median
from typing import Literal

import numpy as np
import polars as pl
from dateutil.relativedelta import relativedelta

from stablerisk.shared.days import date_of, day_number

# A table with this many rows in its usual month shows where its volume ends.
BUSY_MONTH = 50
# Four weeks, so that every window has the same weekdays.
_WINDOW_DAYS = 28
_WINDOWS_A_YEAR = 13
_MOST_WINDOWS_SHORT = 6
_TRICKLE = 0.02
# The last window must lack more than a holiday season takes; those before it count as complete at this share.
_FIRST_SHORT_BELOW = 0.8
_COMPLETE = 0.95


@dataclass(frozen=True)
class Coverage:
    start: date
    end: date
    enrolment_believed_until: date
    complete_until: date
    lag_days: int
    lag_shown_by: Literal["paid dates", "falling volume"] | None


def rows_by_month(days: pl.DataFrame) -> Counter[date]:
    """`days` has a `date` and a `count`."""
    months = days.group_by(pl.col("date").dt.month_start()).agg(pl.sum("count")).sort("date")
    return Counter(dict(months.iter_rows()))


def _months_apart(first: date, second: date) -> int:
    return abs(12 * (first.year - second.year) + first.month - second.month)


def _edge_month(months: Counter[date], from_end: bool) -> date:
    """The first or last month with rows. Stray dates, under 0.1% of all rows and months apart, do not count."""
    ordered = sorted(months, reverse=from_end)
    edge = ordered[0]
    beyond = 0
    for outer, inner in pairwise(ordered):
        beyond += months[outer]
        if beyond >= months.total() / 1000:
            break
        if _months_apart(outer, inner) > 3:
            edge = inner
    return edge


def _quantile(table: pl.DataFrame, column: str, share: float) -> int:
    values = table[column].to_physical().to_numpy()
    return int(np.quantile(values, share, weights=table["count"].to_numpy(), method="inverted_cdf"))


def is_regular(days: pl.DataFrame) -> bool:
    """Whether most months of its last two years are busy. Not so a yearly table, or dates shifted for each patient."""
    last = _quantile(days, "date", 0.99)
    first = max(_quantile(days, "date", 0.01), last - 730)
    recent = rows_by_month(days.filter(pl.col("date").to_physical() >= first))
    return sum(count >= BUSY_MONTH for count in recent.values()) > ((last - first) // 30 + 1) / 2


def _rows_between(days: pl.DataFrame, after: np.ndarray, until: np.ndarray) -> np.ndarray:
    in_order = days.sort("date")
    numbers = in_order["date"].to_physical().to_numpy()
    running = np.append(0, np.cumsum(in_order["count"].to_numpy()))
    return running[np.searchsorted(numbers, until, "right")] - running[np.searchsorted(numbers, after, "right")]


def volume_end(days: pl.DataFrame) -> date:
    """The last day with rows on which the week and the four weeks that end there hold more than a trickle."""
    near_end = _quantile(days, "date", 0.99)
    usual_day = _rows_between(days, np.array(near_end - 365), np.array(near_end))
    usual_day = usual_day / min(365, near_end - _quantile(days, "date", 0.01) + 1)
    numbers = days["date"].to_physical().to_numpy()
    is_normal = numbers <= near_end
    week, weeks = (_rows_between(days, numbers - length, numbers) for length in (7, _WINDOW_DAYS))
    is_normal |= (week > _TRICKLE * 7 * usual_day) & (weeks > max(_TRICKLE * _WINDOW_DAYS * usual_day, 2))
    return date_of(numbers[is_normal].max())


def days_of_falling_volume(days: pl.DataFrame, end: date, enrolment_changes: pl.DataFrame) -> int:
    """How long before `end` the rows for each member fall short of the half year before, and of the season."""
    ends = day_number(end) - _WINDOW_DAYS * np.arange(2 * _WINDOWS_A_YEAR)
    ends = ends[ends - _WINDOW_DAYS >= _quantile(days, "date", 0.001) - 1]
    rows = _rows_between(days, ends - _WINDOW_DAYS, ends)
    changes = enrolment_changes.select(date="day", count="change")
    members = np.maximum(_rows_between(changes, ends * 0 - 2**30, ends - _WINDOW_DAYS // 2), 1)
    rates = rows / members
    recent = min(_MOST_WINDOWS_SHORT, len(rows) // 2)
    if not recent:
        return 0
    expected = np.median(rates[recent : 2 * recent]) * members[:recent]
    year_before = rates[_WINDOWS_A_YEAR : _WINDOWS_A_YEAR + 2 * recent]
    if len(year_before) == 2 * recent and (usual := np.median(year_before[recent:])):
        expected = expected * np.clip(year_before[:recent] / usual, _FIRST_SHORT_BELOW, 1)
    needed = np.append(_FIRST_SHORT_BELOW, np.full(recent - 1, _COMPLETE))
    is_short = rows[:recent] < needed * expected - 2 * np.sqrt(expected)
    short = int(np.argmin(np.append(is_short, False)))
    # The shortfall fades into the noise before it ends, so one more window is taken to have some.
    return _WINDOW_DAYS * min(short + 1, _MOST_WINDOWS_SHORT) if short else 0


def _paid_lag(days: pl.DataFrame, delays: pl.DataFrame, end: date) -> tuple[int, date]:
    """The days within which 95% of claims are paid, and the last day on which they were being paid."""
    # Recent months show only their quick claims.
    settled = end.replace(day=1) - relativedelta(years=1)
    if days.filter(pl.col("date") < settled)["count"].sum() < days["count"].sum() / 4:
        settled = date.max
    late = delays.filter(pl.col("month") < settled).select("days", "count")
    at_once = int(days.filter(pl.col("date") < settled)["count"].sum()) - int(late["count"].sum())
    lag = _quantile(pl.concat([late, pl.DataFrame([(0, at_once)], late.schema, orient="row")]), "days", _COMPLETE)
    # Counted from the first of the month of care, so that this is never later than the truth.
    paid = delays.select("count", day=pl.col("month").to_physical() + pl.col("days"))
    return lag, max(end, date_of(_quantile(paid, "day", 0.9999)))


def coverage(days: pl.DataFrame, delays: pl.DataFrame, enrolment_changes: pl.DataFrame) -> Coverage:
    """`days` counts claims by `table` and `date`, and `delays` those paid late by `table`, `month` and `days`."""
    months = rows_by_month(days)
    by_table = {table: rows for (table,), rows in days.partition_by("table", as_dict=True).items()}
    ends = {table: volume_end(rows) for table, rows in by_table.items() if is_regular(rows)}
    end = min(days.select(pl.max("date")).item(), _edge_month(months, from_end=True) + relativedelta(day=31))
    if ends and days.filter(pl.col("date") > max(ends.values()))["count"].sum() < months.total() / 100:
        end = min(end, max(ends.values()))
    if len(enrolment_changes):
        last_enrolled = min(enrolment_changes.select(pl.max("day")).item() - 1, day_number(end))
        end = date_of(last_enrolled)

    # For each sign of a lag: the last complete day, the lag, and the sign.
    signs: list[tuple[date, int, Literal["paid dates", "falling volume"] | None]] = [(end, 0, None)]
    for table, rows in by_table.items():
        if len(late := delays.filter(pl.col("table") == table)):
            lag, paid_until = _paid_lag(rows, late, end)
            signs.append((min(end, paid_until - timedelta(days=lag)), lag, "paid dates"))
        # A table that ended long ago was given up, and is not late.
        if table in ends and (end - ends[table]).days <= _MOST_WINDOWS_SHORT * _WINDOW_DAYS:
            short = days_of_falling_volume(rows, end, enrolment_changes)
            signs += [(end - timedelta(days=short), short, "falling volume")] if short else []
    by_paid_dates = [sign for sign in signs if sign[2] == "paid dates" and sign[1]]
    _, lag, shown_by = max(by_paid_dates or signs, key=lambda sign: sign[1])
    # Only a busy source shows closely where its records stop. Years of thin history before do not make it less so.
    last_year = [months[end.replace(day=1) - relativedelta(months=back)] for back in range(12)]
    is_busy = max(median(months.values()), median(last_year)) >= BUSY_MONTH
    margin = relativedelta(months=1) if is_busy else relativedelta(years=20)
    return Coverage(
        start=max(days.select(pl.min("date")).item(), _edge_month(months, from_end=False)),
        end=end,
        enrolment_believed_until=end + margin,
        complete_until=min(sign[0] for sign in signs),
        lag_days=lag,
        lag_shown_by=shown_by,
    )
