"""Time to the first of outcome, death and censoring, and the weights that make up for the censored."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F


def with_ending(frame: DataFrame, followed_until: Column, horizon_days: int, prefix: str = "") -> DataFrame:
    """Adds `event` (outcome, death, censored, or none by the horizon) and the `days` from the prediction date to it.

    On one day, the outcome comes before death, and both come before the end of follow-up.
    """
    start = F.col("prediction_date")
    seen = F.least(F.greatest(F.datediff(followed_until, start), F.lit(0)), F.lit(horizon_days))
    outcome, death = F.datediff("outcome", start), F.datediff("death_date", start)
    days = F.least(outcome, death, seen)
    event = F.when(outcome == days, "outcome").when(death == days, "death").when(days == horizon_days, "none")
    return frame.withColumns({f"{prefix}days": days, f"{prefix}event": event.otherwise("censored")})


def label_of(event: Column) -> Column:
    return F.when(event != "censored", event == "outcome")


def with_censoring_weight(frame: DataFrame, usable: Column, prefix: str = "") -> DataFrame:
    """Adds `weight`: 1 / P(still followed on the row's last day), by Kaplan-Meier within each `stratum`.

    It is 0 for the censored, and null for rows that are not `usable`, which take no part in the estimate.
    """
    days, event, weight = (f"{prefix}{name}" for name in ("days", "event", "weight"))
    censored = F.col(event) == "censored"
    daily = (
        frame.where(usable).groupBy("stratum", days).agg(F.count("*").alias("all"), F.count_if(censored).alias("lost"))
    )
    by_day = Window.partitionBy("stratum").orderBy(days)
    later = F.coalesce(F.sum("all").over(by_day.rowsBetween(1, Window.unboundedFollowing)), F.lit(0))
    stays = daily.withColumn("log_stays", F.log(later / (later + F.col("lost"))))
    until_then = F.sum("log_stays").over(by_day.rowsBetween(Window.unboundedPreceding, -1))
    curve = stays.select("stratum", days, F.exp(-F.coalesce(until_then, F.lit(0.0))).alias(weight))
    joined = frame.join(F.broadcast(curve), ["stratum", days], "left")
    return joined.withColumn(weight, F.when(usable, F.when(censored, 0.0).otherwise(F.col(weight))))


def with_stand_ins(frame: DataFrame, band: Column) -> DataFrame:
    """Adds `weight`: rows with no `label` hand their `presumed_weight` to labelled ones of the same ending and band."""
    frame = frame.withColumns({"ill": F.col("presumed_event") == "outcome", "band": band})
    keys, presumed, is_labelled = ["stratum", "ill"], F.col("presumed_weight"), F.col("label").isNotNull()
    sums = F.sum(presumed).alias("all"), F.sum(F.when(is_labelled, presumed)).alias("labelled")
    bands = frame.where(presumed > 0).groupBy(*keys, "band").agg(*sums)
    # A band with no labelled row joins the next that has one, or else the last.
    alike, staffed = Window.partitionBy(*keys), F.when(F.col("labelled") > 0, F.col("band"))
    following = F.min(staffed).over(alike.orderBy("band").rowsBetween(0, Window.unboundedFollowing))
    bands = bands.withColumn("joins", F.coalesce(following, F.max(staffed).over(alike)))
    together = Window.partitionBy(*keys, "joins")
    factor = F.sum("all").over(together) / F.sum("labelled").over(together)
    joined = frame.join(F.broadcast(bands.select(*keys, "band", factor.alias("factor"))), [*keys, "band"], "left")
    return joined.withColumn("weight", presumed * F.when(is_labelled, F.col("factor")).otherwise(0))
