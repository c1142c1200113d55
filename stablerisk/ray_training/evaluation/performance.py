"""Predictions to metrics with intervals. Every worker brings its own rows, and all reach the same figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation import metrics, survival_metrics
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.group import ALONE, Group
from stablerisk.ray_training.fitting.task import known_labels
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import Estimate, Lead, Metrics, OutcomeDrift

SPLITS = ("train", "valid", "test_pre", "adapt", "test_post")
TEST_SPLITS = ("test_pre", "test_post")
GRID_POINTS = 20
# A bootstrap's cost is rows times replicates. A huge split, whose intervals are narrow, gets fewer replicates.
_BOOTSTRAP_BUDGET = 30_000_000
_FEWEST_REPLICATES = 50
# Replicates go in batches of about this many weights, since each exchange between workers takes a while.
_WEIGHTS_AT_ONCE = 200_000

# From a table of weights, replicates by rows, to each figure's value in every replicate.
Figures = Callable[[np.ndarray], dict[str, np.ndarray]]


def incidence_grid(horizon_days: int) -> np.ndarray:
    return np.arange(1, GRID_POINTS + 1) * horizon_days / GRID_POINTS


def judgeable(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.weight > 0]


def has_both_classes(table: pd.DataFrame, group: Group) -> bool:
    return bool(group.sum([(table.label == 1).sum(), (table.label == 0).sum()]).all())


def people_by_class(table: pd.DataFrame) -> tuple[int, int]:
    """How many of this worker's people have a row with the outcome, and how many a row without."""
    return table.subject_hash[table.label == 1].nunique(), table.subject_hash[table.label == 0].nunique()


def is_populous(table: pd.DataFrame, group: Group) -> bool:
    return bool(group.sum(people_by_class(table)).min() >= FEWEST_PEOPLE)


def populous_groups(table: pd.DataFrame, groups: pd.Series, group: Group) -> list[str]:
    """The groups that may be shown, in order. The whole less these gives the rest, which must not be small either."""
    names = group.distinct(groups.unique())
    people = [table.subject_hash.where(table.label == label).groupby(groups).nunique() for label in (1, 0)]
    rows, cases, others = group.sum([each.reindex(names, fill_value=0) for each in (groups.value_counts(), *people)])
    sizes = pd.Series(rows, names)[np.minimum(cases, others) >= FEWEST_PEOPLE]
    if len(sizes) and is_small(*group.sum(people_by_class(table[~groups.isin(sizes.index)]))):
        sizes = sizes.drop(sizes.idxmin())
    return list(sizes.index)


def threshold_of(table: pd.DataFrame, balanced: bool, group: Group, column: str = "probability") -> float:
    """0.5 where the design balances the classes; otherwise the cutoff with the best F1 on the validation rows."""
    valid = table[table.split == "valid"].assign(label=known_labels).dropna(subset="label")
    if balanced or not has_both_classes(valid, group):
        return 0.5
    scored = Scored(valid.label.to_numpy(), valid[column].to_numpy(), group=group)
    return scored.best_f1_threshold(valid.fit_weight.to_numpy(float))


def _survival(table: pd.DataFrame, horizon_days: int, group: Group) -> dict[str, float]:
    followed = table[table.weight.notna()]
    incidence = followed[[f"risk{point}" for point in range(GRID_POINTS)]].to_numpy()
    grid = incidence_grid(horizon_days)
    event = followed.event.to_numpy()
    # Those still followed at the horizon outlast every event.
    time = followed.days.to_numpy(float) + (event == "none")
    is_outcome = event == "outcome"
    leaving = np.asarray(followed.get("leaving_log_ratio", np.zeros(len(followed))))
    return {
        "c_index": survival_metrics.concordance(incidence, grid, time, is_outcome, group),
        "integrated_brier": survival_metrics.integrated_brier(
            incidence, grid, time, is_outcome, event == "censored", leaving, group
        ),
    }


@dataclass(frozen=True)
class Judge:
    """Intervals resample the split hash, which a subject's rows, or a matched set, share."""

    threshold: float = 0.5
    replicates: int = 0
    seed: int = 0
    within_dates: bool = False
    group: Group = ALONE

    def scored(self, table: pd.DataFrame, column: str) -> Scored:
        date = table.day.to_numpy() if self.within_dates else None
        return Scored(table.label.to_numpy(), table[column].to_numpy(), self.threshold, date, self.group)

    def resampled(self, table: pd.DataFrame, figures: Figures, cost: int = 1) -> dict[str, np.ndarray]:
        """Each figure at the rows' weights, and then in every replicate."""
        weight = table.weight.to_numpy(float)
        rows = int(self.group.sum(len(table)))
        count = min(self.replicates, max(_BOOTSTRAP_BUDGET // cost // rows, _FEWEST_REPLICATES))
        at_once = max(_WEIGHTS_AT_ONCE // rows, 1)
        batches = metrics.bootstrap_weights(weight, table.split_hash.to_numpy(), count, self.seed, at_once)
        found = [figures(weight[None]), *map(figures, batches)]
        return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}

    def estimates(self, table: pd.DataFrame, figures: Figures, cost: int = 1) -> dict[str, Estimate]:
        """The figures at the rows' weights, each with its 95% percentile interval."""
        return {name: Estimate.from_resamples(values) for name, values in self.resampled(table, figures, cost).items()}

    def measure(self, table: pd.DataFrame, column: str = "probability") -> Metrics:
        estimates = self.estimates(table, self.scored(table, column).metrics)
        label, probability, weight = (table[name].to_numpy(float) for name in ("label", column, "weight"))
        calibration = metrics.calibration(label, probability, weight, self.group)
        rows, positives = self.group.sum([len(table), label.sum()])
        return Metrics.model_validate({"rows": rows, "positives": positives} | estimates | calibration)

    def lead(self, table: pd.DataFrame, new: str, old: str) -> Lead:
        new_scores = self.scored(table, new)
        old_scores = self.scored(table, old)

        def difference(weight: np.ndarray) -> dict[str, np.ndarray]:
            ours = new_scores.metrics(weight)
            theirs = old_scores.metrics(weight)
            return {name: ours[name] - theirs[name] for name in Lead.model_fields}

        return Lead(**self.estimates(table, difference))

    def outcome_drift(self, tested: pd.DataFrame) -> OutcomeDrift:
        """From one test split to the other, which may share subjects."""
        label = tested.label.to_numpy(float)
        probability = tested.probability.to_numpy()
        is_later = (tested.split == "test_post").to_numpy()

        def change(weight: np.ndarray) -> dict[str, np.ndarray]:
            old, new = (
                metrics.calibration(label[side], probability[side], weight[:, side] + 1e-12, self.group)
                for side in (~is_later, is_later)
            )
            return {name: new[name] - old[name] for name in OutcomeDrift.model_fields}

        return OutcomeDrift(**self.estimates(tested, change, cost=10))

    def split_metrics(self, table: pd.DataFrame, horizon_days: int) -> dict[str, Metrics]:
        """Every split with both classes among its matured labels; intervals for those not fitted on."""
        found = {}
        for split in SPLITS:
            rows = table[table.split == split]
            if has_both_classes(judgeable(rows), self.group):
                judge = self if split in ("valid", *TEST_SPLITS) else replace(self, replicates=0)
                survival = _survival(rows, horizon_days, self.group) if "risk0" in rows else {}
                found[split] = judge.measure(judgeable(rows)).model_copy(update=survival)
        return found
