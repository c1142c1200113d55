"""What a cohort design does."""

from abc import ABC, abstractmethod
from datetime import date

import numpy as np
import polars as pl

from stablerisk.shared.hashing import uniform_hash
from stablerisk.shared.stages.cohort import Balance, CohortRequest
from stablerisk.spark_jobs.cohort import splits
from stablerisk.spark_jobs.cohort.eligibility import Funnel
from stablerisk.spark_jobs.cohort.silence import Leaving
from stablerisk.spark_jobs.cohort.timelines import Timelines


class Design(ABC):
    """Made once on the driver from the request, and then used by every task."""

    # Whether its rows stand for a population, so that their outcome rate says something.
    has_rates = False
    # Whether rows are matched across buckets, within each value of their `stratum`.
    is_matched = False
    judged_from: date | None = None
    # Fitting sees the labels as they could be known on this day.
    fit_until: date | None = None

    def __init__(self, request: CohortRequest) -> None:
        self.request = request
        self.cohort = request.cohort
        self.leaving = Leaving({}, request.seed)

    @property
    def reads_silence(self) -> bool:
        """Whether its labels need to know who has left, in a source that does not say."""
        return False

    @abstractmethod
    def rows(self, timelines: Timelines, given: pl.DataFrame | None) -> Funnel:
        """One bucket's eligible rows, with at least `subject`, `day` and `visits`. `given` are the user's own."""

    def match(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Balance]]:
        """Of the rows of whole strata, those that were matched, with their `case_id`."""
        raise NotImplementedError

    def with_split(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds `split` and `held_out` to rows that have their `split_hash`."""
        return rows.with_columns(split=splits.around_shift(self.request.shift)).with_columns(held_out=splits.held_out())

    def subject_hashes(self, timelines: Timelines) -> np.ndarray:
        return uniform_hash(self.request.seed, "split", timelines.subjects["subject_id"])
