"""A shard's rows as sums by group, month, date and bin of risk. Shards hold different people, so all of them add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.ray_training.model import Model
from stablerisk.shared.days import day_number, last_whole_month
from stablerisk.shared.stages.monitoring import RECENT_DAYS, FollowedRows
from stablerisk.shared.study.model import FITTING_BELOW

EVERYONE = ("", "")
# Of the log odds.
BIN_WIDTH = 0.02


@dataclass(frozen=True)
class Tally:
    """Each index begins with `by` and `group`."""

    by_month: pd.DataFrame
    by_date: pd.DataFrame
    by_bin: pd.DataFrame

    @classmethod
    def total(cls, tallies: Iterable["Tally | None"]) -> "Tally | None":
        given = [each for each in tallies if each]
        if not given:
            return None
        stacked = (pd.concat([getattr(each, field.name) for each in given]) for field in fields(cls))
        return cls(*(table.groupby(table.index.names).sum() for table in stacked))

    def of_group(self, key: tuple[str, str]) -> "Tally":
        """Without `by` and `group`."""
        tables = (getattr(self, field.name) for field in fields(self))
        return Tally(
            *(table[table.index.droplevel(table.index.names[2:]).isin([key])].droplevel([0, 1]) for table in tables)
        )


def months_of(days: np.ndarray) -> np.ndarray:
    return np.asarray(days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64))


def _first_days(months: np.ndarray) -> np.ndarray:
    return np.asarray(months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64))


def days_within(day: np.ndarray, end: np.ndarray, first: int, last: int) -> np.ndarray:
    """A row is at risk from the day after its date up to and including its end.

    >>> days_within(np.array([0, 40, 70]), np.array([35, 180, 180]), first=31, last=58).tolist()
    [5, 18, 0]
    """
    return np.asarray(np.clip(end, first - 1, last) - np.clip(day, first - 1, last))


def days_at_risk(day: np.ndarray, days: np.ndarray, event: pd.Series, horizon: int, last_day: int) -> np.ndarray:
    """A model's risk allows for death, so the dead go on counting towards what it expects."""
    return np.where(event == "death", np.minimum(horizon, last_day - day), days)


def _scored(model: Model, rows: Rows, followed: FollowedRows) -> pd.DataFrame:
    table = rows.table
    day = rows["day"].astype(np.int64)
    horizon = model.horizon_days
    logits = model.logits(rows).astype(float)
    days = days_at_risk(day, rows["days"], table.event, horizon, day_number(followed.last_day))
    is_matured = day + horizon <= day_number(followed.complete_until)
    weight = np.nan_to_num(rows["weight"].astype(float)) * is_matured
    is_case = (table.event == "outcome").to_numpy(bool)
    is_tested = rows["subject_hash"] >= FITTING_BELOW
    daily = np.logaddexp(0, logits) / horizon
    start, end = rows.window(lookback_days=RECENT_DAYS)
    unknown, codes = model.vocabulary.unknown_by_row(rows, RECENT_DAYS).T
    columns = {
        "person": pd.factorize(table.subject_id)[0],
        "date": day if followed.shared_dates else _first_days(months_of(day) // 3 * 3),
        "bin": np.round(logits / BIN_WIDTH).astype(np.int64),
        "day": day,
        "end": day + days,
        "daily": daily,
        "is_case": is_case,
        "end_a_year_ago": np.where(table.fit_event == "outcome", day + rows["fit_days"], np.nan),
        "rows": 1,
        "risk": expit(logits),
        "visits": end - start,
        "unknown": unknown,
        "codes": codes,
        "matured_events": is_case & is_matured,
        "matured_expected": daily * days * is_matured,
        "cases": weight * is_case,
        "others": weight * ~is_case,
        "tested_cases": weight * is_case * is_tested,
        "tested_others": weight * ~is_case * is_tested,
    }
    return pd.DataFrame(columns)


def _by_month(scored: pd.DataFrame, last_month: int) -> pd.DataFrame:
    day, end, daily = (scored[name].to_numpy() for name in ("day", "end", "daily"))
    months = np.arange(int(months_of(day.min() + 1)), last_month + 1)
    expected = []
    for first, following in zip(_first_days(months), _first_days(months + 1), strict=True):
        is_open = (day < following) & (end >= first)
        expected.append(daily[is_open] @ days_within(day[is_open], end[is_open], first, following - 1))
    cases = scored[scored.is_case]
    of_people = cases.groupby([months_of(cases.end.to_numpy()), cases.person]).size()
    known_then = scored.end_a_year_ago.dropna().to_numpy().astype(np.int64)
    counts = {
        "observed": of_people.groupby(level=0).sum(),
        "people": of_people.groupby(level=0).size(),
        "squares": (of_people**2).groupby(level=0).sum(),
        "known_a_year_ago": pd.Series(months_of(known_then)).value_counts(),
    }
    return pd.DataFrame(counts).reindex(months).fillna(0).assign(expected=expected).rename_axis("month")


_CLASSES = ["cases", "others", "tested_cases", "tested_others"]


def _by_date(scored: pd.DataFrame) -> pd.DataFrame:
    sums = scored.groupby("date")[["rows", "risk", "visits", "unknown", "codes", "matured_events", "matured_expected"]]
    of_people = scored.groupby(["date", "person"])[["rows", *_CLASSES]].sum() > 0
    return sums.sum().join(of_people.groupby("date").sum().rename(columns={"rows": "people"}))


def tally(model: Model, rows: Rows, followed: FollowedRows, by: Sequence[str] = ()) -> Tally | None:
    if not len(rows):
        return None
    scored = _scored(model, rows, followed)
    groups = {EVERYONE: scored}
    for name in by:
        groups |= {(name, str(group)): each for group, each in scored.groupby(attribute(rows.table, name).to_numpy())}
    last_month = last_whole_month(followed.last_day)
    tables = (
        {key: _by_month(each, last_month) for key, each in groups.items()},
        {key: _by_date(each) for key, each in groups.items()},
        {key: each.groupby(["date", "bin"])[["rows", *_CLASSES]].sum() for key, each in groups.items()},
    )
    return Tally(*(pd.concat(each, names=["by", "group"]) for each in tables))
