"""Performance by subgroup, month and risk. No figure here rests on a few people, or gives them by subtraction."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation import comparisons, metrics, subgroups
from stablerisk.ray_training.evaluation.performance import Judge, is_populous, populous_groups
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import Baseline, CalibrationBin, DecisionCurve, GroupMetrics, TestDetails
from stablerisk.shared.study.model import Evaluate

# Before the name of each column that holds a baseline's predictions.
BASELINE = "baseline:"


def by_group(table: pd.DataFrame, groups: pd.Series, judge: Judge) -> list[GroupMetrics]:
    judge = replace(judge, replicates=judge.replicates // 2)
    return [
        GroupMetrics(group=str(name), metrics=judge.measure(table[groups == name]))
        for name in populous_groups(table, groups)
    ]


def by_month(table: pd.DataFrame, judge: Judge) -> list[GroupMetrics]:
    """Split by split, since each has totals of its own to subtract from."""
    months = pd.Series(table.day.to_numpy().astype("datetime64[D]").astype("datetime64[M]").astype(str), table.index)
    found = [month for _, rows in table.groupby("split") for month in by_group(rows, months[rows.index], judge)]
    return sorted(found, key=lambda month: month.group)


def calibration_bins(table: pd.DataFrame) -> list[CalibrationBin]:
    ranked = table.sort_values("probability", kind="stable")
    count = int(np.clip(table.label.sum() // 25, 3, 10))
    bins = []
    start = 0
    for end in np.linspace(0, len(table), count + 1).astype(int)[1:]:
        if is_populous(ranked[start:end]) and (end == len(table) or is_populous(ranked[end:])):
            bins.append(ranked[start:end])
            start = end
    return [
        CalibrationBin(
            predicted=np.average(rows.probability, weights=rows.weight),
            observed=np.average(rows.label, weights=rows.weight),
        )
        for rows in bins
    ]


def decision_curve(table: pd.DataFrame) -> DecisionCurve:
    """At thresholds that leave enough cases between each and the next, or none."""
    label, probability, weight = (table[name].to_numpy(float) for name in ("label", "probability", "weight"))
    cases = table[table.label == 1]
    kept = [0.0]
    for cut in np.linspace(0, min(np.quantile(probability, 0.99), 0.9), 40)[1:]:
        above = cases.subject_hash[cases.probability >= cut].nunique()
        passed = cases.subject_hash[(cases.probability >= kept[-1]) & (cases.probability < cut)].nunique()
        if above >= FEWEST_PEOPLE and not is_small(passed):
            kept.append(float(cut))
    thresholds = np.array(kept[1:])
    return DecisionCurve(
        thresholds=kept[1:],
        model=metrics.net_benefit(label, probability, weight, thresholds).tolist(),
        everyone=metrics.net_benefit(label, np.ones(len(table)), weight, thresholds).tolist(),
    )


def details(table: pd.DataFrame, evaluate: Evaluate, judge: Judge, thresholds: dict[str, float]) -> TestDetails:
    """Of one test split. `thresholds` has each baseline's own, by its column."""
    baselines = {
        column.removeprefix(BASELINE): Baseline(
            metrics=replace(judge, threshold=threshold).measure(table, column),
            lead=judge.lead(table, "probability", column),
        )
        for column, threshold in thresholds.items()
    }
    return TestDetails(
        calibration=calibration_bins(table),
        decision_curve=decision_curve(table),
        capacity=comparisons.at_capacity(table, judge, evaluate.capacity),
        comparisons=comparisons.compare(table, judge, evaluate.capacity),
        groups={name: subgroups.by_attribute(table, name, judge, evaluate.capacity) for name in evaluate.by},
        baselines=baselines,
    )
