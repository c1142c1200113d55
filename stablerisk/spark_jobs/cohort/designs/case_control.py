"""The case-control design of Lee et al. (2023): a window before the first outcome, or before a control's last event."""

import numpy as np
import polars as pl

from stablerisk.shared.stages.cohort import Balance, CohortRequest
from stablerisk.shared.study.cohort import CaseControl
from stablerisk.shared.study.model import FITTING_BELOW
from stablerisk.spark_jobs.cohort import eligibility, splits
from stablerisk.spark_jobs.cohort.designs.base import Design
from stablerisk.spark_jobs.cohort.designs.population import PopulationDesign
from stablerisk.spark_jobs.cohort.eligibility import Funnel
from stablerisk.spark_jobs.cohort.matching import match_exactly
from stablerisk.spark_jobs.cohort.rules import NEVER, first_firing
from stablerisk.spark_jobs.cohort.timelines import Timelines, as_dates


def _traits(timelines: Timelines, rows: pl.DataFrame) -> pl.DataFrame:
    subject = rows["subject"].to_numpy()
    dates = as_dates(rows["day"])
    first_event = timelines.first_event[subject]
    traits = {
        "sex": timelines.subjects["sex"].gather(subject),
        "birth_year": timelines.subjects["birth_date"].gather(subject).dt.year(),
        "visits": rows["visits"],
        "month": dates.dt.year() * 12 + dates.dt.month() - 1,
        "first_age": timelines.age(subject, first_event),
        "record_years": ((timelines.last_event[subject] - first_event) / 365.25).astype(int),
    }
    return pl.DataFrame(traits)


class CaseControlDesign(Design):
    is_matched = True

    @property
    def design(self) -> CaseControl:
        assert isinstance(self.cohort.design, CaseControl)
        return self.cohort.design

    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        assert self.cohort.outcome is not None
        everyone = timelines.everyone
        outcome = first_firing(timelines.finder, self.cohort.outcome, timelines.whole_record(everyone, as_outcome=True))
        end = np.where(outcome == NEVER, timelines.last_event, outcome)
        rows = pl.DataFrame({"subject": everyone, "day": end - self.design.window_days, "label": outcome != NEVER})
        funnel = Funnel(rows, "every subject")
        funnel.keep("with any event", end != NEVER)
        eligibility.apply_study_rules(
            funnel, timelines, self.cohort, "day", "the prediction date", lambda who, _: timelines.first_event[who]
        )
        eligibility.require_visits(funnel, timelines, self.cohort)
        eligibility.wash_out(funnel, timelines, self.cohort)

        coarsen = self.design.coarsen
        keys = [pl.col(key) // coarsen[key] if key in coarsen else pl.col(key) for key in self.design.match_on]
        # Sets never straddle a period, or a coarse match would put a later control's events among the fitted rows.
        traits = _traits(timelines, funnel.rows).with_columns(funnel.rows["day"])
        stratum = traits.select(pl.concat_str(splits.period(self.request.shift), *keys, separator="|")).to_series()
        funnel.add(stratum=stratum, weight=pl.lit(1.0))
        funnel.keep("with the traits to match on", pl.col("stratum").is_not_null())
        return funnel

    def match(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Balance]]:
        return match_exactly(rows, self.design.controls, self.request.seed), []

    def with_split(self, rows: pl.DataFrame) -> pl.DataFrame:
        shift = self.request.shift
        at_random = bool(shift and shift.random_post_split)
        period = splits.period(shift)
        adapts = splits.IS_FITTING if at_random else period == 1
        later = pl.when(adapts).then(pl.lit("adapt")).otherwise(pl.lit("test_post"))
        rows = rows.with_columns(split=pl.when(period == 0).then(splits.BY_HASH).otherwise(later))
        return rows.with_columns(held_out=splits.held_out(FITTING_BELOW if at_random else 1.0))


def for_purpose(request: CohortRequest) -> Design:
    return PopulationDesign(request) if request.purpose == "population" else CaseControlDesign(request)
