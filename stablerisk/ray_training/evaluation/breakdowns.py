"""Performance by subgroup, month and risk. No figure here rests on a few people, or gives them by subtraction."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation import comparisons, metrics, subgroups
from stablerisk.ray_training.evaluation.capacity import outcomes_of, people_in
from stablerisk.ray_training.evaluation.cutoffs import Cutoffs
from stablerisk.ray_training.evaluation.levels import Levels
from stablerisk.ray_training.evaluation.performance import Judge, is_populous, populous_groups
from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import (
    Baseline,
    CalibrationBin,
    DecisionCurve,
    Estimate,
    GroupMetrics,
    TestDetails,
)
from stablerisk.shared.study.model import Evaluate

# Before the name of each column that holds a baseline's predictions.
BASELINE = "baseline:"


def by_group(table: pd.DataFrame, groups: pd.Series, judge: Judge) -> list[GroupMetrics]:
    judge = replace(judge, replicates=judge.replicates // 2)
    return [
        GroupMetrics(group=str(name), metrics=judge.measure(table[groups == name]))
        for name in populous_groups(table, groups, judge.group)
    ]


def by_month(table: pd.DataFrame, judge: Judge) -> list[GroupMetrics]:
    """Split by split, since each has totals of its own to subtract from."""
    months = pd.Series(table.day.to_numpy().astype("datetime64[D]").astype("datetime64[M]").astype(str), table.index)
    splits = [table.split == split for split in judge.group.distinct(table.split.unique())]
    found = [month for rows in splits for month in by_group(table[rows], months[rows], judge)]
    return sorted(found, key=lambda month: month.group)


def _rows_below(probability: np.ndarray, group: Group) -> np.ndarray:
    """For each row, how many rows of all workers have less risk."""
    levels = Levels(-probability, [slice(None)], group)
    return levels.above(levels.totals(np.ones(len(probability))))[levels.of_rows]


def calibration_bins(table: pd.DataFrame, cutoffs: Cutoffs, group: Group) -> list[CalibrationBin]:
    rank = _rows_below(table.probability.to_numpy(float), group)
    total, cases = group.sum([len(table), table.label.sum()])
    bins = []
    start = 0
    for end in np.linspace(0, total, int(np.clip(cases // 25, 3, 10)) + 1).astype(int)[1:]:
        rows = table[(rank >= start) & (rank < end)]
        above = rank >= end
        if is_populous(rows, group) and (end == total or (is_populous(table[above], group) and cutoffs.admit(above))):
            weight, predicted, observed = group.sum(rows.weight @ rows.assign(one=1)[["one", "probability", "label"]])
            bins.append(CalibrationBin(predicted=predicted / weight, observed=observed / weight))
            start = end
    return bins


def decision_curve(table: pd.DataFrame, cutoffs: Cutoffs, group: Group) -> DecisionCurve:
    label, probability, weight = (table[name].to_numpy(float) for name in ("label", "probability", "weight"))
    is_usual = _rows_below(probability, group) < 0.99 * group.sum(len(table))
    highest = max(group.gather(probability[is_usual].max(initial=0)))
    kept = []
    for cut in np.linspace(0, min(highest, 0.9), 40)[1:]:
        flags = probability >= cut
        found, *others = people_in(table, group, *outcomes_of(table, flags))
        if found >= FEWEST_PEOPLE and not is_small(*others) and cutoffs.admit(flags):
            kept.append(float(cut))
    thresholds = np.array(kept)
    return DecisionCurve(
        thresholds=kept,
        model=metrics.net_benefit(label, probability, weight, thresholds, group).tolist(),
        everyone=metrics.net_benefit(label, np.ones(len(table)), weight, thresholds, group).tolist(),
    )


def _admits_threshold(table: pd.DataFrame, judge: Judge, cutoffs: Cutoffs) -> bool:
    return cutoffs.admit(table.probability.to_numpy() >= judge.threshold)


def observed_over_predicted(table: pd.DataFrame, judge: Judge) -> Estimate:
    risks = table[["label", "probability"]].to_numpy(float)

    def figures(weight: np.ndarray) -> dict[str, np.ndarray]:
        observed, predicted = judge.group.sum(weight @ risks).T
        return {"ratio": observed / predicted}

    return judge.estimates(table, figures)["ratio"]


def details(table: pd.DataFrame, evaluate: Evaluate, judge: Judge, thresholds: dict[str, float]) -> TestDetails:
    """Of one test split. `thresholds` has each baseline's own, by its column."""
    baselines = {
        column.removeprefix(BASELINE): Baseline(
            metrics=replace(judge, threshold=threshold).measure(table, column),
            lead=judge.lead(table, "probability", column),
        )
        for column, threshold in thresholds.items()
    }
    cutoffs = Cutoffs(table, judge.group)
    # In the order of their claim to be shown.
    return TestDetails(
        capacity=comparisons.at_capacity(table, judge, evaluate.capacity, cutoffs),
        comparisons=comparisons.compare(table, judge, evaluate.capacity, cutoffs),
        few_people_at_threshold=not _admits_threshold(table, judge, cutoffs),
        calibration=calibration_bins(table, cutoffs, judge.group),
        decision_curve=decision_curve(table, cutoffs, judge.group),
        groups={name: subgroups.by_attribute(table, name, judge, evaluate.capacity) for name in evaluate.by},
        observed_over_predicted=observed_over_predicted(table, judge),
        baselines=baselines,
    )
