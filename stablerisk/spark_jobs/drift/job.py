"""The drift stage: when the whole population's codes changed, which ones did, and whether patients or coding moved."""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
from dateutil.relativedelta import relativedelta

from stablerisk.shared.codes.features import describe_feature
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.ragged import LAST_DAY
from stablerisk.shared.stages.drift import Change, DriftRequest, DriftResult, MovedCode
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, Wanted, list_buckets, read_codes
from stablerisk.spark_jobs.cluster import Cluster
from stablerisk.spark_jobs.drift import change_points, counting
from stablerisk.spark_jobs.drift.counting import Window
from stablerisk.spark_jobs.features import feature_lookup

_PANEL_MONTHS = 6
_MOST_CHANGES = 5
_CHARTED_CODES = 6
# A part of a change is named when it is this many times its size on a quiet date.
_TIMES_USUAL = 2.0


@dataclass(frozen=True)
class _Suspect:
    """A change's month, the days around it, and those around a quiet date to hold it against."""

    month: pd.Period
    window: Window
    control: Window | None


def _suspect(scan: change_points.Scan, month: pd.Period, until: date) -> _Suspect:
    days_after = min((until - month.start_time.date()).days, 30 * _PANEL_MONTHS)

    def around(centre: pd.Period) -> Window:
        day = centre.start_time.date()
        first = day - relativedelta(months=_PANEL_MONTHS)
        return Window(day_number(first), day_number(day), day_number(day) + days_after)

    changes = scan.changes()
    months = scan.monthly.index[_PANEL_MONTHS:-_PANEL_MONTHS]
    quiet = [each for each in months if all(abs((each - change).n) > _PANEL_MONTHS for change in changes)]
    # The quiet date nearest to a year earlier, so that the season is the same.
    control = min(quiet, key=lambda each: abs((each - month).n + 12), default=None)
    return _Suspect(month, around(month), None if control is None else around(control))


def _within_and_between(panel: np.ndarray, lookup: pl.DataFrame) -> tuple[float, float]:
    ids = lookup["code_id"].to_numpy()
    columns = {
        (after, stayer): panel[int(after), int(stayer), ids] for after in (False, True) for stayer in (False, True)
    }
    return change_points.within_and_between(pd.DataFrame(columns).groupby(lookup["feature"].to_numpy()).sum())


def _kinds(
    suspect: _Suspect, panels: dict[Window, np.ndarray], lookup: pl.DataFrame
) -> list[Literal["coding", "population"]]:
    if suspect.control is None:
        return []
    within, between = _within_and_between(panels[suspect.window], lookup)
    usual_within, usual_between = _within_and_between(panels[suspect.control], lookup)
    times_usual: dict[Literal["coding", "population"], float] = {
        "coding": within / max(usual_within, 1e-9),
        "population": between / max(usual_between, 0.01),
    }
    return [kind for kind, ratio in times_usual.items() if ratio > _TIMES_USUAL]


def _people(
    cluster: Cluster, buckets: list[Bucket], wanted: Wanted, lookup: pl.DataFrame, scan: change_points.Scan
) -> pd.DataFrame:
    """Features by periods: the people who had the codes that moved, in each month and on each side of a change."""
    assert wanted.codes is not None
    months = scan.monthly.index
    periods = {str(month): [month] for month in months}
    moved: set[str] = set()
    for change in scan.changes()[:_MOST_CHANGES]:
        periods[f"before {change}"] = months[months < change][-change_points.WINDOW_MONTHS :]
        periods[f"after {change}"] = months[months >= change][: change_points.WINDOW_MONTHS]
        moved.update(scan.changed_codes(change).feature)
    rows = [(name, month.ordinal) for name, its_months in periods.items() for month in its_months]
    calendar = pl.DataFrame(rows, {"period": pl.Enum(list(periods)), "month": pl.Int64}, orient="row")
    lookup = lookup.filter(pl.col("feature").is_in(moved)).cast({"feature": pl.Enum(sorted(moved))})
    of_moved = replace(wanted, codes=np.isin(np.arange(len(wanted.codes)), lookup["code_id"]))
    counts = cluster.add_up(buckets, partial(counting.people, of_moved, lookup, calendar)).table
    table = counts.cast({"feature": pl.String, "period": pl.String}).to_pandas()
    table = table.pivot(index="feature", columns="period", values="count")
    return table.reindex(index=sorted(moved), columns=list(periods)).fillna(0).astype(int)


def _change(
    scan: change_points.Scan, month: pd.Period, kinds: list[Literal["coding", "population"]], people: pd.DataFrame
) -> Change:
    moved = scan.changed_codes(month)
    moved = moved.assign(
        **{f"people_{side}": moved.feature.map(people[f"{side} {month}"]) for side in ("before", "after")}
    )
    # A few patients' many visits must not name their code.
    moved = moved[(moved.people_before >= FEWEST_PEOPLE) | (moved.people_after >= FEWEST_PEOPLE)]
    charted = moved.feature[:_CHARTED_CODES]
    return Change(
        date=month.start_time.date(),
        score=scan.scores[month],
        kinds=kinds,
        codes=[MovedCode(**code, description=describe_feature(code["feature"])) for code in moved.to_dict("records")],
        monthly_counts=scan.monthly[charted].to_dict("list"),
        monthly_people=people.loc[charted, scan.monthly.index.astype(str)].T.to_dict("list"),
    )


def run(cluster: Cluster, job: Job[DriftRequest]) -> DriftResult:
    request = job.request
    data = job.workspace / request.data.folder
    buckets = list_buckets(request.data.buckets, [data / "events", data / "subjects"])
    codes = read_codes(data)
    known_by = day_number(request.as_of) if request.as_of else LAST_DAY
    is_input = codes["kind"].is_in(request.kinds).to_numpy()
    wanted = Wanted(is_input, last_day=day_number(request.until), known_by=known_by)

    job.progress("counting codes by month", 0, 2)
    by_code = cluster.add_up(buckets, partial(counting.by_month, wanted)).table
    lookup = feature_lookup(codes, request.kinds, request.code_length)
    counts = (
        by_code.cast({"code_id": pl.Int32}).join(lookup, "code_id").group_by("month", "feature").agg(pl.sum("count"))
    )
    first_days = counts["month"].to_numpy().astype("datetime64[M]").astype("datetime64[D]")
    tables.write_table(job.out / "monthly", counts.with_columns(month=first_days).sort("month", "feature").to_arrow())
    months = pd.PeriodIndex.from_ordinals(counts["month"].to_numpy(), freq="M")
    series = pd.Series(counts["count"].to_numpy(), [months, counts["feature"].to_numpy()], dtype=np.float64)
    monthly = change_points.busy_months(series.unstack(fill_value=0)) if len(counts) else pd.DataFrame()
    if len(monthly) < change_points.MIN_MONTHS:
        return DriftResult(note=f"Drift needs {change_points.MIN_MONTHS} months of data; there are {len(monthly)}.")

    job.progress("looking into each change", 1, 2)
    scan = change_points.Scan(monthly)
    suspects = [_suspect(scan, month, request.until) for month in scan.changes()[:_MOST_CHANGES]]
    windows = list({window for each in suspects for window in (each.window, each.control) if window})
    changes = []
    if suspects:
        panels = cluster.add_up(buckets, partial(counting.panels, wanted, windows))
        people = _people(cluster, buckets, wanted, lookup, scan)
        changes = [_change(scan, each.month, _kinds(each, panels, lookup), people) for each in suspects]
    return DriftResult(
        changes=changes,
        months=[str(month) for month in monthly.index],
        monthly_totals=monthly.sum(axis=1).to_list(),
        scores=scan.scores.to_list(),
        alarm=change_points.ALARM,
    )
