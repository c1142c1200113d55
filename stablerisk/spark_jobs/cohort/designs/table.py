"""The user's own rows, with their own labels or those of the study's outcome."""

import polars as pl

from stablerisk.shared.days import day_number
from stablerisk.spark_jobs.cohort.designs.landmark import FollowedDesign
from stablerisk.spark_jobs.cohort.eligibility import Funnel
from stablerisk.spark_jobs.cohort.timelines import Timelines


class TableDesign(FollowedDesign):
    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        assert given is not None
        known = timelines.subjects.select("subject_id", subject=pl.int_range(pl.len(), dtype=pl.Int32))
        rows = given.join(known, "subject_id", how="left").sort("subject_id", "day", "inputs_until", "label")
        # Subjects that the source lacks get numbers of their own, to be counted.
        stranger = -1 - pl.col("subject_id").rle_id().cast(pl.Int32)
        funnel = Funnel(rows.with_columns(pl.col("subject").fill_null(stranger)).drop("subject_id"), "the file's rows")
        funnel.keep("with a subject of the source", pl.col("subject") >= 0)
        if self.cohort.outcome is None:
            self.keep_eligible(funnel, timelines)
            self._weigh_own_labels(funnel)
            return funnel
        funnel.keep("alive on the date", timelines.death[funnel["subject"]] > funnel["day"])
        self.keep_eligible(funnel, timelines)
        self.label(funnel, timelines)
        return funnel

    def _weigh_own_labels(self, funnel: Funnel) -> None:
        weight = pl.col("label").is_not_null().cast(pl.Float64)
        funnel.add(weight=weight)
        if self.fit_until:
            has_matured = pl.col("day") + self.cohort.horizon_days <= day_number(self.fit_until)
            funnel.add(fit_weight=pl.when(has_matured).then(weight))
