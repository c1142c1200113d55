"""Who is fitted on and who is tested on. `split_hash` is a hash of the seed and the subject, or of a matched set."""

from datetime import date

import polars as pl

from stablerisk.shared.days import day_number
from stablerisk.shared.study.model import FITTING_BELOW, TRAIN_BELOW, Shift

SPLITS = ("train", "valid", "test_pre", "adapt", "test_post")
IS_FITTING = pl.col("split_hash") < FITTING_BELOW
BY_HASH = (
    pl.when(pl.col("split_hash") < TRAIN_BELOW)
    .then(pl.lit("train"))
    .when(IS_FITTING)
    .then(pl.lit("valid"))
    .otherwise(pl.lit("test_pre"))
)
_DAY = pl.col("day")


def period(shift: Shift | None) -> pl.Expr:
    """0 before the shift, 1 in the time to adapt in, and 2 after it."""
    if shift is None:
        return pl.repeat(0, pl.len())
    return (day_number(shift.date) <= _DAY).cast(pl.Int32) + (day_number(shift.until) < _DAY)


def around_shift(shift: Shift | None) -> pl.Expr:
    """No subject is both fitted and tested on, so some later rows have no split."""
    when = period(shift)
    return (
        pl.when(when == 0)
        .then(BY_HASH)
        .when((when == 1) & IS_FITTING)
        .then(pl.lit("adapt"))
        .when((when == 2) & ~IS_FITTING)
        .then(pl.lit("test_post"))
    )


def holding_back(last_date: date) -> pl.Expr:
    day = day_number(last_date)
    return pl.when(day > _DAY).then(BY_HASH).when((day == _DAY) & ~IS_FITTING).then(pl.lit("test_post"))


def held_out(hashes_below: float = FITTING_BELOW) -> pl.Expr:
    """The top third of the hashes that `adapt` has. In a landmark study these are mostly the `valid` subjects."""
    return pl.col("split").eq_missing("adapt") & (pl.col("split_hash") >= hashes_below * 2 / 3)
