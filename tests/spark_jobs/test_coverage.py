"""Where a source's records end, and how late its claims are, from claims whose truth is known."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from stablerisk.shared.days import day_number
from stablerisk.spark_jobs.ingest.coverage import coverage

END = date(2017, 3, 31)
NO_ENROLMENT = pl.DataFrame(schema={"day": pl.Int32, "change": pl.Int64})


def claims(seed=0, count=200_000, mean_lag=0, paid_until=END, table="outpatient", end=END, season=0.0):
    """Three years of claims, with fewer at weekends, as far as they were paid."""
    rng = np.random.default_rng(seed)
    day = day_number(end) - rng.integers(1096, size=count)
    chance = np.where(day % 7 < 2, 0.2, 1) * (1 - season * np.cos(2 * np.pi * (day - day_number(END)) / 365.25)) / 2
    delay = rng.exponential(mean_lag, count).astype(np.int64)
    rows = pl.DataFrame({"table": table, "date": pl.Series(day).cast(pl.Int32).cast(pl.Date), "days": delay})
    return rows.filter((day + delay <= day_number(paid_until)) & (rng.random(count) < chance))


def covered(*tables, with_paid_dates=False, enrolment=NO_ENROLMENT):
    rows = pl.concat(tables)
    late = rows.filter(pl.col("days") > 0, with_paid_dates).with_columns(month=pl.col("date").dt.month_start())
    counts = (rows.group_by("table", "date"), late.group_by("table", "month", "days"))
    return coverage(*(each.agg(count=pl.len().cast(pl.Int64)) for each in counts), enrolment)


@pytest.mark.parametrize("count", [3000, 200_000])
def test_complete_claims_show_no_lag_whatever_the_season(count):
    found = [covered(claims(seed, count, season=0.15)) for seed in range(20)]
    assert sum(each.lag_days > 0 for each in found) <= 1
    assert all(END - timedelta(days=5) <= each.end <= END for each in found)


@pytest.mark.parametrize("stray", [date(2017, 4, 20), date(2017, 6, 30), date(2071, 1, 1)])
def test_the_data_ends_where_its_volume_does(stray):
    assert covered(claims(), claims(count=9).head(1).with_columns(date=stray)).end == END


@pytest.mark.parametrize("with_paid_dates", [False, True])
@pytest.mark.parametrize("mean_lag", [20, 45])
def test_the_last_complete_day_has_nine_in_ten_of_its_claims(with_paid_dates, mean_lag):
    found = covered(claims(mean_lag=mean_lag), with_paid_dates=with_paid_dates)
    assert 2.3 * mean_lag <= (END - found.complete_until).days <= 4.5 * mean_lag
    assert found.lag_shown_by == ("paid dates" if with_paid_dates else "falling volume")


def test_an_extract_that_waited_for_its_claims_is_complete():
    found = covered(claims(mean_lag=30, paid_until=END + timedelta(days=270)), with_paid_dates=True)
    assert (found.complete_until, found.lag_days) == (END, pytest.approx(90, abs=5))


def test_the_slowest_table_decides():
    stops_early = claims(count=20_000, table="inpatient", end=END - timedelta(days=84))
    assert covered(claims(), stops_early).complete_until == END - timedelta(days=84 + 28)


def test_fewer_members_are_no_lag():
    halved = END - timedelta(days=84)
    rows = pl.concat([claims(), claims(seed=1).filter(pl.col("date") <= halved)])
    changes = pl.DataFrame({"day": [0, day_number(halved) + 1, day_number(END) + 1], "change": [2000, -1000, -1000]})
    assert (covered(rows, enrolment=changes).lag_days, covered(rows).lag_days) == (0, 84 + 28)


def test_years_of_thin_history_do_not_hide_late_claims():
    history = [claims(seed, count=2000, end=END - timedelta(days=1096 * seed)) for seed in (1, 2, 3)]
    assert covered(claims(mean_lag=45), *history).lag_shown_by == "falling volume"
