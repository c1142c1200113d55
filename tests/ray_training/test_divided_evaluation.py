"""Workers that each keep their own rows reach the figures of one worker that has them all."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from stablerisk.ray_training.evaluation import breakdowns, comparisons, metrics, performance
from stablerisk.ray_training.evaluation.capacity import TopShare
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.ray_training.fitting.group import ALONE
from stablerisk.shared.study.model import Evaluate
from tests.ray_training.rows import on_workers
from tests.ray_training.test_evidence import predictions


def figures_of(content):
    """Every value in nested dictionaries and lists."""
    if isinstance(content, dict):
        return figures_of(list(content.values()))
    return [leaf for each in content for leaf in figures_of(each)] if isinstance(content, list) else [content]


def test_every_figure_and_interval_is_the_same_on_three_workers_of_which_one_has_no_rows():
    table = predictions(900)
    rng = np.random.default_rng(0)
    table = table.assign(
        split=np.where(table.day, "test_post", "test_pre"),
        # Matched sets of three, whose members lie on different workers.
        split_hash=table.subject_hash // 3,
        days=rng.integers(1, 60, len(table)),
        event=np.where(table.label, "outcome", rng.choice(["none", "censored"], len(table))),
        **{f"risk{point}": table.probability * (point + 1) / 20 for point in range(20)},
        **{"baseline:age": expit(table.age / 10 - 6), "attribute:plan": (table.subject_hash**2 // 200_000).astype(str)},
    )

    def evaluate(rows, group):
        judge = Judge(0.3, 20, 0, True, group)
        rows = comparisons.with_fitted_scores(rows, rows.label, rows.weight, None, group)
        details = breakdowns.details(rows, Evaluate(by=("sex", "plan"), capacity=0.2), judge, {"baseline:age": 0.2})
        found = [details, judge.outcome_drift(rows), *breakdowns.by_month(rows, judge)]
        return figures_of([each.model_dump() for each in [*found, *judge.split_metrics(rows, 60).values()]])

    alone = evaluate(table, ALONE)
    assert len(alone) > 500
    for found in on_workers(3, lambda group: evaluate(table[table.subject_hash % 2 == group.rank], group)):
        assert found == pytest.approx(alone, abs=1e-6)


def test_past_the_levels_that_workers_share_metrics_stay_within_the_stated_tolerance():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal(-2, 1.5, 300_000))
    label = 1.0 * (rng.random(len(risk)) < risk**0.9)
    weight = rng.uniform(0.5, 2, len(risk))

    def evaluate(group):
        its_label, its_risk, its_weight = (each[group.rank :: group.size] for each in (label, risk, weight))
        scored = metrics.Scored(its_label, its_risk, group=group)
        assert len(scored.pooled) < label.sum()
        top = TopShare(its_risk, its_label, 0.02, group=group).figures(its_weight)
        return scored.metrics(its_weight) | top | metrics.calibration(its_label, its_risk, its_weight, group)

    line = LogisticRegression(C=1e9, solver="newton-cholesky", tol=1e-9).fit(logit(risk)[:, None], label, weight)
    order = np.argsort(-risk)
    top = order[weight[order].cumsum() <= 0.02 * weight.sum()]
    expected = {
        "auroc": reference.roc_auc_score(label, risk, sample_weight=weight),
        "auprc": reference.average_precision_score(label, risk, sample_weight=weight),
        "calibration_slope": line.coef_[0, 0],
        "sensitivity": weight[top] @ label[top] / (weight @ label),
    }
    found = on_workers(4, evaluate)[0]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_the_threshold_has_the_best_f1():
    table = predictions().assign(split="valid", fit_event=None, fit_weight=lambda rows: rows.weight)
    precision, recall, cutoffs = reference.precision_recall_curve(
        table.label, table.probability, sample_weight=table.weight
    )
    best = cutoffs[pd.Series(precision * recall / (precision + recall + 1e-12)).argmax()]
    found = on_workers(
        2, lambda group: performance.threshold_of(table[table.subject_hash % 2 == group.rank], False, group)
    )
    assert found == [best, best]


def test_items_are_merged_in_the_workers_order_and_all_get_the_whole():
    assert on_workers(5, lambda group: group.merged(str(group.rank), str.__add__)) == ["01234"] * 5
