"""How much care a row's subject has had: days by setting, stays and amounts, over several windows."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from stablerisk.ray_training.data.numbers import Askers, Found, recency
from stablerisk.shared.codes.number_names import WINDOWS, care_name
from stablerisk.shared.ragged import day_keys, days_of, owners_of, starts_of_runs

# Of `events`, beyond the subject, the day and when it was known.
CARE_COLUMNS = ("setting", "claim_start", "amount")
_WINDOW_DAYS = np.array(WINDOWS[:-1])


def _totals(measure: str, row: np.ndarray, days_ago: np.ndarray, size: np.ndarray | None = None) -> Found:
    """A window of 30 days holds the row's own day and the 29 before it.

    >>> found = _totals("stays", np.zeros(3, int), np.array([29, 30, 400]))
    >>> dict(zip(found.names, found.value.tolist()))
    {'care:stays:30d': 1, 'care:stays:90d': 2, 'care:stays:365d': 2, 'care:stays:ever': 3}
    """
    opens = starts_of_runs(row)
    cell = (np.cumsum(opens) - 1) * len(WINDOWS) + np.searchsorted(_WINDOW_DAYS, days_ago, side="right")
    totals = np.bincount(cell, size, opens.sum() * len(WINDOWS)).reshape(-1, len(WINDOWS)).cumsum(axis=1).round(2)
    place, window = totals.nonzero()
    return Found([care_name(measure, days) for days in WINDOWS], row[opens][place], window, totals[place, window])


def _of_latest(name: str, row: np.ndarray, value: np.ndarray) -> Found:
    is_last = np.roll(starts_of_runs(row), -1)
    return Found([name], row[is_last], np.zeros(is_last.sum(), np.int32), value[is_last])


def _first_known(events: pl.DataFrame, *others: str) -> list[np.ndarray]:
    """Each run of one subject, day and `others`, and when the first claim showed it."""
    subject, day, *rest = keys = [events[name].to_numpy() for name in ("subject", "day", *others)]
    firsts = np.flatnonzero(np.any([starts_of_runs(key) for key in keys], axis=0))
    known = np.minimum.reduceat(events["known"].to_numpy(), firsts)
    return [subject[firsts], day[firsts], known, *(key[firsts] for key in rest)]


def _days_in(setting: str, events: pl.DataFrame, askers: Askers) -> Iterator[Found]:
    subject, day, known = _first_known(events.select("subject", "day", "known").filter(events["setting"] == setting))
    for row, place in askers.in_view(subject, day, known):
        days_ago = askers.day[row] - day[place]
        yield _totals(setting, row, days_ago)
        yield _of_latest(care_name(setting, "recency"), row, recency(days_ago))


def _stays(events: pl.DataFrame, askers: Askers) -> Iterator[Found]:
    """Each row joins the claims that it knows of. The stored `admitted` rests on later claims too."""
    claims = events.filter(pl.col("setting") == "inpatient").with_columns(first=pl.min_horizontal("claim_start", "day"))
    subject, day, known, first = _first_known(claims.sort("subject", "first", "day"), "first")
    for row, place in askers.in_view(subject, day, known):
        starts = day_keys(row, first[place])
        ends = np.maximum.accumulate(day_keys(row, day[place]))
        opens = starts > np.append(-2, ends[:-1]) + 1
        discharges = ends[np.roll(opens, -1)]
        length = discharges - starts[opens] + 1
        owner = owners_of(discharges)
        days_ago = askers.day[owner] - days_of(discharges)
        yield _totals("stays", owner, days_ago)
        yield _totals("hospital_days", owner, days_ago, length)
        yield _of_latest(care_name("stays", "recency"), owner, recency(days_ago))
        yield _of_latest(care_name("hospital_days", "last"), owner, length)


def _paid(events: pl.DataFrame, askers: Askers) -> Iterator[Found]:
    paid = events.drop_nulls("amount")
    subject, day, known, amount = (paid[name].to_numpy() for name in ("subject", "day", "known", "amount"))
    for row, place in askers.in_view(subject, day, known):
        yield _totals("paid", row, askers.day[row] - day[place], amount[place])


def care_numbers(events: pl.DataFrame, askers: Askers) -> Iterator[Found]:
    """From events of every kind, sorted by `subject` and `day`, with `known` and `CARE_COLUMNS`."""
    events = events.select("subject", "day", "known", *CARE_COLUMNS)
    yield from _days_in("outpatient", events, askers)
    yield from _days_in("emergency", events, askers)
    yield from _stays(events, askers)
    yield from _paid(events, askers)
