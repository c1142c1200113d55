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


def with_censoring_weight(frame: DataFrame, usable: Column, horizon_days: int, prefix: str = "") -> DataFrame:
    """Adds `weight`: 1 / P(still followed on the row's last day), by Kaplan-Meier within each `stratum`.

    It is 0 for the censored, and null for rows that are not `usable`, which take no part in the estimate.
    A censored row marked `not_yet_lost` has only not been seen lately. Its outcome would have been a visit, so it
    counts as followed to the horizon, and the rows known to be free of the outcome stand in for it.
    """
    days, event, weight = (f"{prefix}{name}" for name in ("days", "event", "weight"))
    censored = F.col(event) == "censored"
    waiting = censored & (F.col("not_yet_lost") if "not_yet_lost" in frame.columns else F.lit(False))
    counts = {"all": F.lit(True), "lost": censored & ~waiting, "waiting": waiting, "free": F.col(event) == "none"}
    daily = (
        frame.where(usable)
        .groupBy("stratum", F.when(waiting, horizon_days).otherwise(F.col(days)).alias(days))
        .agg(*(F.count_if(test).alias(name) for name, test in counts.items()))
    )
    by_day = Window.partitionBy("stratum").orderBy(days)
    later = F.coalesce(F.sum("all").over(by_day.rowsBetween(1, Window.unboundedFollowing)), F.lit(0))
    stays = daily.withColumn("log_stays", F.log(later / (later + F.col("lost"))))
    until_then = F.sum("log_stays").over(by_day.rowsBetween(Window.unboundedPreceding, -1))
    stand_in = (1 + F.col("waiting") / F.col("free")).alias("stand_in")
    curve = stays.select("stratum", days, F.exp(-F.coalesce(until_then, F.lit(0.0))).alias(weight), stand_in)
    value = F.when(censored, 0.0).when(counts["free"], F.col(weight) * F.col("stand_in")).otherwise(F.col(weight))
    joined = frame.join(F.broadcast(curve), ["stratum", days], "left")
    return joined.withColumn(weight, F.when(usable, value)).drop("stand_in")
