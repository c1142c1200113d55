"""What came first after each row's date: the outcome, death, the end of follow-up or the end of the horizon."""

import numpy as np
import polars as pl

from stablerisk.shared.ragged import FIRST_DAY
from stablerisk.shared.study.cohort import Cohort
from stablerisk.spark_jobs.cohort.rules import NEVER, View, first_firing, first_match
from stablerisk.spark_jobs.cohort.timelines import Timelines

EVENT = pl.Enum(["outcome", "death", "none", "censored"])


def ending(day: np.ndarray, outcome: np.ndarray, death: np.ndarray, followed: np.ndarray, horizon: int) -> pl.DataFrame:
    """The `event` and the `days` to it. On one day the outcome comes before death, and both before censoring.

    >>> day, outcome, death, followed = np.array([[0, 30, NEVER, 30], [0, 31, NEVER, 30], [0, 91, NEVER, 99]]).T
    >>> ending(day, outcome, death, followed, horizon=90).rows()
    [(30, 'outcome'), (30, 'censored'), (90, 'none')]
    """
    days = np.minimum(np.minimum(outcome, death) - day, np.clip(followed - day, 0, horizon))
    event = np.select([outcome - day == days, death - day == days, days == horizon], [0, 1, 2], 3)
    return pl.DataFrame(
        {"days": days.astype(np.int32), "event": pl.Series(EVENT.categories, dtype=EVENT).gather(event)}
    )


def outcome_days(timelines: Timelines, cohort: Cohort, subject: np.ndarray, day: np.ndarray) -> np.ndarray:
    """The first day within the horizon on which the outcome is met by what came after the date, or NEVER."""
    assert cohort.outcome is not None
    ahead = View.of(subject, day, day + cohort.horizon_days, timelines.known_by, as_outcome=True)
    found = first_firing(timelines.finder, cohort.outcome, ahead)
    if cohort.washout is not None:
        return found
    # A claim that was paid after the date may show that the first-ever outcome had come before it.
    earlier = View.of(subject, FIRST_DAY, day, timelines.known_by, as_outcome=True)
    return np.where(first_match(timelines.finder, cohort.outcome, earlier) == NEVER, found, NEVER)


def with_follow_up(rows: pl.DataFrame, timelines: Timelines, cohort: Cohort, prefix: str = "") -> pl.DataFrame:
    """Adds `days`, `event`, and whether the horizon has `matured`, as these timelines know them."""
    subject = rows["subject"].to_numpy()
    day = rows["day"].to_numpy()
    outcome = outcome_days(timelines, cohort, subject, day)
    followed = timelines.followed_until(subject, day)
    found = ending(day, outcome, timelines.death[subject], followed, cohort.horizon_days)
    found = found.with_columns(matured=day + cohort.horizon_days <= timelines.complete_until)
    return rows.hstack(found.select(pl.all().name.prefix(prefix)))


def label_of_event() -> pl.Expr:
    return pl.when(pl.col("event") != "censored").then(pl.col("event") == "outcome")
