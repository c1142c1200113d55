"""The horizon design of the NAFLD study: an outcome within a horizon of each subject's own index date."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from stablerisk.shared.jobs import Summary
from stablerisk.shared.study.model import Horizon, Study
from stablerisk.spark_jobs import splits
from stablerisk.spark_jobs import timelines as ask
from stablerisk.spark_jobs.attrition import funnel
from stablerisk.spark_jobs.cells import draw
from stablerisk.spark_jobs.censoring import label_of, with_censoring_weight, with_ending
from stablerisk.spark_jobs.matching import balance, match_by_propensity, matching_facts
from stablerisk.spark_jobs.timelines import Timelines

_COVARIATES = ["visits", "mean_gap", "sd_gap"]


def build(timelines: Timelines, study: Study) -> tuple[DataFrame, Summary]:
    design, index = study.cohort.design, F.col("index_date")
    assert isinstance(design, Horizon)
    frame = timelines.frame.withColumn("index_date", F.col("index" if design.index_at == "last" else "index_began"))
    frame = ask.with_follow_up(timelines, frame, index)
    frame = frame.withColumn("end", F.least(ask.followed_until(timelines, None), "death_date"))
    followed_days, outcome = F.datediff("end", index), F.when(F.col("outcome") <= F.col("end"), F.col("outcome"))
    lead = F.datediff(outcome, index)
    steps = [
        ("with an index date", index.isNotNull()),
        ("in follow-up on the index date", (F.col("spell.start") <= index) & (followed_days >= 0)),
        *ask.eligibility(study.cohort, index, ask.history_start(), "the index date"),
        (
            f"no outcome before day {max(design.min_lead_days, 1)}",
            lead.isNull() | (lead >= max(design.min_lead_days, 1)),
        ),
    ]
    if design.min_follow_up_days:
        steps.append((f"followed for {design.min_follow_up_days} days", followed_days >= design.min_follow_up_days))
    if study.train.survival:
        frame = frame.withColumn("prediction_date", index)
    else:
        label = F.when(lead.isNotNull(), lead <= design.horizon_days).when(followed_days >= design.horizon_days, False)
        masked_from = F.date_sub(F.coalesce(outcome, "end"), design.mask_days)
        frame = frame.withColumns({"label": label, "prediction_date": masked_from, "weight": F.lit(1.0)})
        steps.append(("not censored before the horizon", F.col("label").isNotNull()))
        steps.append(("the mask leaves the index date in view", F.col("prediction_date") >= index))
    frame = frame.withColumn("visits", ask.visit_count(F.col("prediction_date")))
    frame = frame.withColumn("seen", F.slice("visit_days", F.lit(1), F.col("visits")))
    rows, attrition = funnel(frame, "every subject", [*steps, ask.enough_visits(study.cohort)], drop=("visit_days",))

    facts: Summary = {"attrition": attrition}
    unit = F.col("subject_id")
    if study.train.survival:
        rows = with_ending(rows, F.col("end"), design.horizon_days).withColumn("label", label_of(F.col("event")))
        rows = with_censoring_weight(rows.withColumn("stratum", F.lit(0)), F.lit(True))
    elif design.match == "propensity":
        scored = match_by_propensity(rows.withColumns(_gap_statistics()), _COVARIATES, study.seed).persist()
        rows, unit = scored.where(F.col("case_id").isNotNull()), F.col("case_id")
        facts = matching_facts(scored, rows, attrition) | {"balance": balance(scored, _COVARIATES)}
    return rows.withColumn("draw", draw(study.seed, "split", unit)).withColumn("split", splits.hashed_split()), facts


def _gap_statistics() -> dict[str, Column]:
    """The mean and standard deviation of the days between the visits in `seen`; 0 where there are too few."""
    seen, count = F.col("seen"), F.greatest(F.col("visits") - 1, F.lit(0))
    gaps = F.zip_with(F.slice(seen, F.lit(2), count), F.slice(seen, F.lit(1), count), lambda late, early: late - early)
    mean = (F.array_max(seen) - F.array_min(seen)) / count
    squares = F.aggregate(gaps, F.lit(0.0), lambda total, gap: total + (gap - mean) ** 2)
    return {
        "mean_gap": F.when(count > 0, mean).otherwise(0.0),
        "sd_gap": F.when(count > 1, F.sqrt(squares / (count - 1))).otherwise(0.0),
    }
