"""The horizon design of the NAFLD study: an outcome within a horizon of each subject's own index date."""

import numpy as np
import polars as pl

from stablerisk.shared.ragged import FIRST_DAY, ranges
from stablerisk.shared.stages.cohort import Balance, CohortRequest
from stablerisk.shared.study.cohort import Horizon
from stablerisk.spark_jobs.cohort import eligibility, labels
from stablerisk.spark_jobs.cohort.designs.base import Design
from stablerisk.spark_jobs.cohort.eligibility import Funnel
from stablerisk.spark_jobs.cohort.matching import match_by_propensity
from stablerisk.spark_jobs.cohort.rules import NEVER, View, first_firing, first_match
from stablerisk.spark_jobs.cohort.timelines import Timelines

_COVARIATES = ["visits", "mean_gap", "sd_gap"]


def _with_gap_statistics(rows: pl.DataFrame, timelines: Timelines) -> pl.DataFrame:
    """The mean and standard deviation of the days between a row's visits; 0 where there are too few."""
    start, end = timelines.visits.known_by(rows["subject"].to_numpy(), rows["day"].to_numpy())
    days = timelines.visits.day[ranges(start, end)[0]]
    visits = pl.DataFrame({"subject": np.repeat(rows["subject"].to_numpy(), end - start), "day": days})
    gaps = visits.sort("subject", "day").with_columns(gap=pl.col("day").diff().over("subject"))
    statistics = gaps.group_by("subject").agg(mean_gap=pl.mean("gap"), sd_gap=pl.std("gap"))
    joined = rows.join(statistics, "subject", how="left", maintain_order="left")
    return joined.with_columns(pl.col("mean_gap", "sd_gap").fill_null(0.0))


class HorizonDesign(Design):
    def __init__(self, request: CohortRequest) -> None:
        super().__init__(request)
        assert isinstance(self.cohort.design, Horizon)
        self.design = self.cohort.design
        self.is_matched = self.design.match == "propensity" and not request.survival

    def _index_days(self, timelines: Timelines) -> np.ndarray:
        rule = self.design.index
        met = first_firing(timelines.finder, rule, timelines.whole_record(timelines.everyone))
        if self.design.index_at == "last":
            return met
        after = FIRST_DAY if rule.within_days is None else met - rule.within_days - 1
        began = first_match(timelines.finder, rule, View.of(timelines.everyone, after, met, timelines.known_by))
        return np.where(met == NEVER, NEVER, began)

    def _end(self, timelines: Timelines, subject: np.ndarray, index: np.ndarray) -> np.ndarray:
        death = timelines.death[subject]
        if timelines.span.has_enrolment or self.request.survival:
            return np.minimum(timelines.followed_until(subject, index), death)
        # The mask counts back from here, and a long silence before it would tell a control from a case.
        last_visit = timelines.visits.last(subject, timelines.known_by)
        return np.minimum(np.where(death == NEVER, last_visit, death), timelines.believed_until)

    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        assert self.cohort.outcome is not None
        design = self.design
        index = pl.col("index")
        funnel = Funnel(
            pl.DataFrame({"subject": timelines.everyone, "index": self._index_days(timelines)}), "every subject"
        )
        funnel.keep("with an index date", index != NEVER)
        subject = funnel["subject"]
        end = self._end(timelines, subject, funnel["index"])
        outcome = first_firing(timelines.finder, self.cohort.outcome, timelines.whole_record(subject, as_outcome=True))
        funnel.add(end=end, outcome=np.where(outcome <= end, outcome, NEVER))
        has_begun = timelines.follow_up_start(subject, funnel["index"]) <= funnel["index"]
        funnel.keep("in follow-up on the index date", has_begun & (end >= funnel["index"]))
        eligibility.apply_study_rules(
            funnel, timelines, self.cohort, "index", "the index date", timelines.history_start
        )
        least_lead = max(design.min_lead_days, 1)
        funnel.keep(f"no outcome before day {least_lead}", pl.col("outcome") - index >= least_lead)
        if days := design.min_follow_up_days:
            funnel.keep(f"followed for {days} days", pl.col("end") - index >= days)
        if self.request.survival:
            self._from_the_index(funnel, timelines)
        else:
            self._masked(funnel)
        eligibility.require_visits(funnel, timelines, self.cohort)
        eligibility.wash_out(funnel, timelines, self.cohort)
        funnel.rows = _with_gap_statistics(funnel.rows, timelines) if self.is_matched else funnel.rows
        funnel.add(stratum=pl.lit(0))
        return funnel

    def _from_the_index(self, funnel: Funnel, timelines: Timelines) -> None:
        death = timelines.death[funnel["subject"]]
        found = labels.ending(funnel["index"], funnel["outcome"], death, funnel["end"], self.design.horizon_days)
        funnel.rows = funnel.rows.hstack(found)
        funnel.add(day=pl.col("index"), label=labels.label_of_event(), matured=pl.lit(True))

    def _masked(self, funnel: Funnel) -> None:
        horizon_ends = pl.col("index") + self.design.horizon_days
        outcome = pl.col("outcome")
        label = pl.when(outcome != NEVER).then(outcome <= horizon_ends).when(pl.col("end") >= horizon_ends).then(False)
        funnel.add(label=label, day=pl.min_horizontal("outcome", "end") - self.design.mask_days, weight=pl.lit(1.0))
        funnel.keep("not censored before the horizon", pl.col("label").is_not_null())
        funnel.keep("the mask leaves the index date in view", pl.col("day") >= pl.col("index"))

    def match(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Balance]]:
        return match_by_propensity(rows, _COVARIATES, self.request.seed)
