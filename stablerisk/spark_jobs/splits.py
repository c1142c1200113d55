"""Who is fitted on and who is tested on. `draw` is a hash of the seed and the subject, or the case of a matched set."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from stablerisk.shared.study.model import FITTING_BELOW, TRAIN_BELOW, Shift


def hashed_split() -> Column:
    draw = F.col("draw")
    return F.when(draw < TRAIN_BELOW, "train").when(draw < FITTING_BELOW, "valid").otherwise("test_pre")


def is_fitting() -> Column:
    return F.col("draw") < FITTING_BELOW


def period(shift: Shift | None) -> Column:
    if shift is None:
        return F.lit("pre")
    day = F.col("prediction_date")
    return F.when(day < F.lit(shift.date), "pre").when(day <= F.lit(shift.until), "adapt").otherwise("post")


def held_out(split: Column, drawn_below: float) -> Column:
    """The top third of the draws that `adapt` has. In a landmark study these are mostly the `valid` subjects."""
    return F.coalesce((split == "adapt") & (F.col("draw") >= drawn_below * 2 / 3), F.lit(False))
