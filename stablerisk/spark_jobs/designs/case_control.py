"""The case-control design of Lee et al. (2023): a window before the first outcome, or before a control's last event."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from stablerisk.shared.jobs import Summary
from stablerisk.shared.study.model import CaseControl, Study
from stablerisk.spark_jobs import splits
from stablerisk.spark_jobs import timelines as ask
from stablerisk.spark_jobs.attrition import funnel
from stablerisk.spark_jobs.cells import draw
from stablerisk.spark_jobs.matching import match_exactly, matching_facts
from stablerisk.spark_jobs.timelines import Timelines


def build(timelines: Timelines, study: Study) -> tuple[DataFrame, Summary]:
    design, shift, day = study.cohort.design, study.dated_shift, F.col("prediction_date")
    assert isinstance(design, CaseControl)
    frame = timelines.frame.withColumns(
        {
            "label": F.col("outcome").isNotNull(),
            "prediction_date": F.date_sub(F.coalesce("outcome", "last_event"), design.window_days),
        }
    ).withColumn("visits", ask.visit_count(day))
    traits = {
        "sex": F.col("sex"),
        "birth_year": F.year("birth_date"),
        "visits": F.col("visits"),
        "month": F.year(day) * 12 + F.month(day) - 1,
        "first_age": ask.age_on(F.col("first_event")),
        "record_years": F.floor(F.datediff("last_event", "first_event") / 365.25),
    }
    keys = [
        F.floor(traits[key] / design.coarsen[key]) if key in design.coarsen else traits[key] for key in design.match_on
    ]
    steps = [
        ("with any event", day.isNotNull()),
        *ask.eligibility(study.cohort, day, F.col("first_event"), "the prediction date"),
        ask.enough_visits(study.cohort),
        ("with the traits to match on", ~F.exists(F.array(F.lit(""), *(key.cast("string") for key in keys)), F.isnull)),
    ]
    eligible, attrition = funnel(frame, "every subject", steps, drop=("visit_days",))
    # Sets never straddle a period, or a coarse match would put a later control's events among the fitted rows.
    stratum = F.struct(*(key.alias(f"key{n}") for n, key in enumerate([*keys, splits.period(shift)])))
    matched = match_exactly(eligible, stratum, design.controls, study.seed).persist()

    period, random_post = splits.period(shift), bool(shift and shift.random_post_split)
    adapting = splits.is_fitting() if random_post else period == "adapt"
    split = F.when(period == "pre", splits.hashed_split()).when(adapting, "adapt").otherwise("test_post")
    rows = matched.withColumn("draw", draw(study.seed, "split", F.col("case_id"))).withColumn("split", split)
    held_out = splits.held_out(F.col("split"), splits.FITTING_BELOW if random_post else 1.0)
    return rows.withColumns({"held_out": held_out, "weight": F.lit(1.0)}), matching_facts(eligible, matched, attrition)
