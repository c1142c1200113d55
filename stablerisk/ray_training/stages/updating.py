"""The contest on recent follow-up, which waits for no horizon to end.

The retrained challenger is fine-tuned on the fitting subjects' last half year, and judged on the testing subjects'.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from upath import UPath

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.recalibration import YEAR
from stablerisk.ray_training.fitting.task import Fitted, Task, fitting_rows
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.monitoring import recent
from stablerisk.shared.days import day_number
from stablerisk.shared.stages.contest import RecentContest
from stablerisk.shared.stages.monitoring import FollowedRows

# In each of the training, validation and testing subjects' windows.
_FEWEST_CASES = 30
# Leads, in standard errors. Every run tests for a win, so that takes more than one look would.
_WINS = 3.0
_SHOWS = 1.0


@dataclass(frozen=True)
class Recent:
    """A monitoring cohort's rows of the last year and a half, and its testing subjects' latest window."""

    followed: FollowedRows
    rows: Rows
    tested: Rows
    retrained: Fitted
    group: Group

    @classmethod
    def load(
        cls, followed: FollowedRows, retrained: Fitted, in_service: Model, workspace: UPath, group: Group
    ) -> Self | None:
        """None if too few testing subjects had the outcome."""
        last_day = day_number(followed.last_day)
        rows = load_rows(
            workspace,
            followed.cohort,
            group.rank,
            group.size,
            with_care=any(each.vocabulary.features.reads_care for each in (retrained.model, in_service)),
            since=last_day - YEAR - recent.WINDOW_DAYS - in_service.horizon_days,
        )
        tested = recent.in_window(_of_testing_subjects(rows), retrained.model, last_day, group)
        has_enough = recent.cases_in(tested, group) >= _FEWEST_CASES
        return cls(followed, rows, tested, retrained, group) if has_enough else None

    def _a_year_earlier(self) -> Rows:
        """As it was known then, so that it has this window's season, length of follow-up and share of late claims."""
        last_day = day_number(self.followed.last_day) - YEAR
        return recent.in_window(_of_testing_subjects(self.rows), self.retrained.model, last_day, self.group, "fit_")

    def _fine_tuned(self, task: Task) -> Fitted | None:
        fitting = self.rows.where(self.rows.table.split.isin(["train", "valid"]))
        window = recent.in_window(fitting, self.retrained.model, day_number(self.followed.last_day), self.group)
        window = fitting_rows(window, task.settings.only)
        train, valid = (window.where(window["split"] == split) for split in ("train", "valid"))
        if min(recent.cases_in(each, self.group) for each in (train, valid)) < _FEWEST_CASES:
            return None
        return task.fit("update", train, valid, start=self.retrained)

    def _is_news(self, updated: Model) -> bool:
        """What would have helped a year earlier too is a season, or holds only early in the horizon."""
        if recent.lead(updated, self.retrained.model, self.tested, self.group) < _SHOWS:
            return False
        earlier = self._a_year_earlier()
        if recent.cases_in(earlier, self.group) < _FEWEST_CASES:
            return False
        return recent.lead(updated, self.retrained.model, earlier, self.group) < 0

    def _can_fine_tune(self, task: Task) -> bool:
        settings = task.settings
        is_borrowed = settings.pretrain is not None and not settings.pretrain.finetune
        # A window shows too little of the horizon to shape a survival curve.
        return not (is_borrowed or settings.survival) and all(
            learner.can_be_fine_tuned for learner in self.retrained.learners.values()
        )

    def contest(self, task: Task, in_service: Model) -> tuple[RecentContest, Fitted]:
        """The result, and the challenger that it is about."""
        updated = self._fine_tuned(task) if self._can_fine_tune(task) else None
        challenger = updated if updated and self._is_news(updated.model) else self.retrained
        lead = recent.lead(challenger.model, in_service, self.tested, self.group)
        result = RecentContest(
            first_day=self.followed.last_day - timedelta(days=recent.WINDOW_DAYS - 1),
            last_day=self.followed.last_day,
            challenger="updated" if challenger is updated else "retrained",
            lead=lead,
            has_won=lead > _WINS,
        )
        return result, challenger

    def is_behind(self, challenger: Model, in_service: Model) -> bool:
        """Matured labels may be older than a change that the model in service has already learned."""
        return recent.lead(challenger, in_service, self.tested, self.group) < -_SHOWS


def _of_testing_subjects(rows: Rows) -> Rows:
    return rows.where(rows["split"] == "test_pre")
