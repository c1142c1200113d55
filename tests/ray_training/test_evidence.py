"""Capacity, paired comparisons and groups, against scikit-learn and plain loops."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from stablerisk.ray_training.evaluation import breakdowns, comparisons, metrics, subgroups
from stablerisk.ray_training.evaluation.capacity import TopShare
from stablerisk.ray_training.evaluation.cutoffs import Cutoffs
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.ray_training.fitting.group import ALONE
from stablerisk.shared.study.model import Evaluate


def predictions(people=1500):
    """Two dates a person, whole weights, and a coarse score that a tenth of the rows lack."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(people), 2)
    risk = rng.normal(size=people)[person]
    probability = 1 / (1 + np.exp(1.5 - risk))
    columns = {
        "split_hash": person,
        "subject_hash": person,
        "day": np.tile([0, 100], people),
        "probability": probability,
        "label": 1.0 * (rng.random(len(person)) < probability),
        "weight": rng.integers(1, 4, len(person)).astype(float),
        "score:own": np.where(rng.random(len(person)) < 0.1, np.nan, (risk + rng.normal(size=len(person))).round()),
        "age": (50 + 10 * risk).round(),
        "sex": rng.choice(["F", "M"], people)[person],
    }
    return pd.DataFrame(columns)


def plain_flags(table, column, share):
    flags = pd.Series(0.0, table.index)
    for _, of_date in table.groupby("day"):
        room = share * of_date.weight.sum()
        for _, tied in reversed(list(of_date.groupby(column))):
            flags[tied.index] = np.clip(room / max(tied.weight.sum(), 1e-9), 0, 1)
            room -= tied.weight.sum()
    return flags


def plain_auroc(table, column):
    dates = [rows for _, rows in table.groupby("day")]
    pairs = [rows.groupby("label").weight.sum().prod() for rows in dates]
    return np.average(
        [roc_auc_score(rows.label, rows[column], sample_weight=rows.weight) for rows in dates], weights=pairs
    )


def test_ties_at_the_cutoff_count_as_they_would_by_lot():
    table = predictions().dropna().assign(weight=1.0)
    label = table.label.to_numpy()
    rng = np.random.default_rng(1)
    top = len(table) // 10
    by_lot = [
        label[np.argsort(-table["score:own"].to_numpy() + rng.random(len(table)))[:top]].mean() for _ in range(300)
    ]
    found = TopShare.of(table, "score:own", top / len(table), False, ALONE).figures(np.ones(len(table)))
    assert found["ppv"] == pytest.approx(np.mean(by_lot), abs=0.003)


def test_a_score_is_compared_on_the_rows_that_have_it_and_the_same_resamples():
    table = predictions()
    judge = Judge(replicates=30, seed=3, within_dates=True)
    found = comparisons.compare(table, judge, 0.1, Cutoffs(table, ALONE))["own"]
    rows = table.dropna()
    assert (found.rows, found.rows_without) == (len(rows), len(table) - len(rows))
    for side, column in ((found.paired.model, "probability"), (found.paired.score, "score:own")):
        flagged = rows.weight * plain_flags(rows, column, 0.1)
        assert side.auroc.value == pytest.approx(plain_auroc(rows, column))
        assert side.auprc.value == pytest.approx(
            average_precision_score(rows.label, rows[column], sample_weight=rows.weight)
        )
        assert side.ppv.value == pytest.approx(np.average(rows.label, weights=flagged))
        assert side.sensitivity.value == pytest.approx(flagged @ rows.label / (rows.weight @ rows.label))
    resampled = [
        rows.assign(weight=weight)
        for (weight,) in metrics.bootstrap_weights(rows.weight.to_numpy(), rows.split_hash.to_numpy(), 30, 3)
    ]
    leads = [plain_auroc(each, "probability") - plain_auroc(each, "score:own") for each in resampled]
    lead = found.paired.lead.auroc
    assert [lead.low, lead.high] == pytest.approx(np.quantile(leads, [0.025, 0.975]))


def test_age_and_sex_are_fitted_on_the_labels_given_alone():
    table = predictions()
    known = table.label.where(table.split_hash < 1000)
    found = comparisons.with_fitted_scores(table, known, table.weight, None, ALONE)["score:age and sex"]
    design = comparisons._age_and_sex(table)
    used = known.notna()
    oracle = LogisticRegression(C=1e6, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    oracle.fit(design[used], known[used], table.weight[used])
    is_usual = table.age.between(30, 70)
    np.testing.assert_allclose(found[is_usual], oracle.decision_function(design)[is_usual], atol=1e-3)


def test_groups_share_one_cutoff():
    table = predictions()
    table["flag"] = plain_flags(table, "probability", 0.1)
    groups = subgroups.by_attribute(table, "sex", Judge(within_dates=True), 0.1)
    assert [group.name for group in groups] == ["Women", "Men"]
    for group, (_, rows) in zip(groups, table.groupby("sex"), strict=True):
        assert group.flag_rate.value == pytest.approx(np.average(rows.flag, weights=rows.weight))
        assert group.sensitivity.value == pytest.approx(np.average(rows.flag, weights=rows.weight * rows.label))
        assert group.observed_over_expected.value == pytest.approx(
            rows.weight @ rows.label / (rows.weight @ rows.probability)
        )


def test_small_groups_get_one_row_that_names_no_rare_value_and_gives_none_away():
    table = predictions()
    table["attribute:plan"] = np.select([table.split_hash < 5, table.split_hash < 400], ["rare", "hmo"], "ppo")
    ppo, rest = subgroups.by_attribute(table, "plan", Judge(), 0.1)
    assert (ppo.name, rest.name, rest.group) == ("Plan: ppo", "Too few to show alone: Plan: hmo, others", None)
    assert rest.rows == 800 and rest.metrics


def test_a_few_flagged_people_cannot_be_had_by_subtraction():
    table = predictions()
    table["attribute:plan"] = np.array(["a", "b", "c"])[table.split_hash % 3]
    of_c = table.index[table["attribute:plan"] == "c"]
    table.loc[of_c, "probability"] = 0.01
    table.loc[of_c[:8], "probability"] = 0.99
    rates = [group.flag_rate for group in subgroups.by_attribute(table, "plan", Judge(), 0.1)]
    assert rates[2] is None and sum(rate is not None for rate in rates) == 1


@pytest.mark.parametrize(("capacity", "flagged_at_threshold", "hidden"), [(0.11, 0.115, True), (0.2, 0.3, False)])
def test_no_few_people_lie_between_two_cutoffs_that_are_shown(capacity, flagged_at_threshold, hidden):
    table = predictions().query("day == 0").assign(weight=1.0).sort_values("probability", ascending=False)
    table["score:own"] = np.where(np.arange(len(table)) % 70, table.age, np.nan)
    judge = Judge(table.probability.quantile(1 - flagged_at_threshold))
    details = breakdowns.details(table, Evaluate(capacity=capacity, by=()), judge, {})
    assert details.few_people_at_threshold == hidden and not details.capacity.few_people
    assert details.comparisons["own"].paired.few_people_at_capacity

    thresholds = [*details.decision_curve.thresholds, *([] if hidden else [judge.threshold])]
    edges = [round(capacity * len(table)), *((table.probability >= each).sum() for each in thresholds)]
    start = 0
    for each in reversed(details.calibration):
        start += np.isclose(table.probability[start:].expanding().mean(), each.predicted, rtol=1e-9).argmax() + 1
        edges.append(start)
    assert len(edges) > 15 and start == len(table)
    edges = np.unique([0, *edges])
    cases = np.add.reduceat(table.label.to_numpy(), edges[:-1])
    assert not any(0 < count < 11 for count in [*cases, *(np.diff(edges) - cases)])
