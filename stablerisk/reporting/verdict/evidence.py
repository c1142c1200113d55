"""What a verdict rests on, whether the model was just fitted or came from elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from stablerisk.reporting import small_counts
from stablerisk.reporting.small_counts import Counts
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.stages.evaluation import GroupMetrics, Metrics, Paired, TestDetails
from stablerisk.shared.stages.ingest import Quality
from stablerisk.shared.stages.training import TrainResult
from stablerisk.shared.stages.validation import ValidateResult
from stablerisk.shared.study.model import Study

_TEST_SPLITS = ("test_pre", "test_post")
# A change that is found this close to the study's shift is that shift.
_SAME_CHANGE_DAYS = 92


@dataclass(frozen=True)
class Score:
    name: str
    paired: Paired


@dataclass(frozen=True)
class Tested:
    """Rows that have enough people of each class to be shown."""

    metrics: Metrics
    details: TestDetails
    # The first days of the first and last months of their prediction dates.
    months: tuple[date, date]

    @property
    def period(self) -> str:
        first, last = self.months
        return f"in {last:%B %Y}" if first == last else f"from {first:%B %Y} to {last:%B %Y}"

    @property
    def scores(self) -> list[Score]:
        compared = self.details.comparisons.items()
        return [Score(name, each.paired) for name, each in compared if each.paired and not each.paired.few_people]

    @property
    def best_score(self) -> Score | None:
        """The simpler score that the model leads by least."""
        return min(self.scores, key=lambda score: score.paired.lead.auroc.value, default=None)


@dataclass(frozen=True)
class Evidence:
    study: Study
    data: Quality
    count: Counts
    # The test splits that can be shown, the latest last. A validation has one, under the name `validation`.
    tests: dict[str, Tested]
    by_month: Sequence[GroupMetrics]
    cohort: CohortResult
    trained: TrainResult | None = None
    changes: Sequence[Change] = ()

    @property
    def tested(self) -> Tested | None:
        return next(reversed(self.tests.values()), None)

    @property
    def earlier(self) -> Tested | None:
        return self.tests["test_pre"] if len(self.tests) > 1 else None

    @property
    def tested_months(self) -> dict[date, Metrics]:
        """In order: the months of the verdict's test that have enough cases."""
        if self.tested is None:
            return {}
        first, last = self.tested.months
        months = {date.fromisoformat(f"{each.group}-01"): each.metrics for each in self.by_month}
        return {month: months[month] for month in sorted(months) if first <= month <= last}

    @property
    def is_later(self) -> bool:
        """Whether the verdict is of dates after those of the training rows."""
        return "test_post" in self.tests

    @property
    def gives_absolute_risk(self) -> bool:
        return self.study.cohort.design.kind in ("landmark", "table")

    @property
    def change_at_shift(self) -> Change | None:
        shift = self.study.dated_shift
        near = (each for each in self.changes if shift and abs((each.date - shift.date).days) <= _SAME_CHANGE_DAYS)
        return next(near, None)


def of_training(
    study: Study, data: Quality, cohort: CohortResult, trained: TrainResult, changes: Sequence[Change] = ()
) -> Evidence:
    tests = {
        split: Tested(trained.metrics[split], trained.tests[split], months)
        for split in _TEST_SPLITS
        if split in trained.tests
        and small_counts.can_show_test(trained.metrics[split], trained.tests[split])
        and (months := trained.statistics[split].labelled_months)
    }
    count = small_counts.of_splits(cohort, trained.metrics)
    return Evidence(study, data, count, tests, trained.by_month, cohort, trained, changes)


def of_validation(study: Study, data: Quality, cohort: CohortResult, validated: ValidateResult) -> Evidence:
    months = validated.population.first_date.replace(day=1), validated.population.last_date.replace(day=1)
    can_show = small_counts.can_show_test(validated.metrics, validated.details)
    tests = {"validation": Tested(validated.metrics, validated.details, months)} if can_show else {}
    return Evidence(study, data, Counts(are_rounded=True), tests, validated.by_month, cohort)
