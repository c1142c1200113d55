"""Every statistic against an independent library."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression
from sksurv.metrics import concordance_index_censored, cumulative_dynamic_auc, integrated_brier_score
from sksurv.util import Surv

from stablerisk.ray_training.evaluation import metrics, performance, survival_metrics
from stablerisk.ray_training.fitting.follow_up import FollowUp
from stablerisk.ray_training.fitting.group import Group

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=800).round(1)
LABEL = RNG.random(800) < expit(0.7 * LOGITS - 1)
WEIGHT = RNG.uniform(0, 3, 800)
RATE = np.exp(RNG.normal(size=800))
EVENT_TIME = RNG.exponential(1 / RATE)
LOST_TIME = RNG.exponential(2, 800)
TIME = np.minimum(EVENT_TIME, LOST_TIME)
IS_EVENT = EVENT_TIME < LOST_TIME
DAYS = np.ceil(TIME * 10_000)
SURVIVAL = Surv.from_arrays(IS_EVENT, TIME)


def test_weighted_metrics_with_ties():
    risk = expit(LOGITS)
    weighted = {"sample_weight": WEIGHT}
    assert metrics.Scored(LABEL, risk).metrics(WEIGHT) == pytest.approx(
        {
            "auroc": reference.roc_auc_score(LABEL, risk, **weighted),
            "auroc_pooled": reference.roc_auc_score(LABEL, risk, **weighted),
            "auprc": reference.average_precision_score(LABEL, risk, **weighted),
            "accuracy": reference.accuracy_score(LABEL, risk >= 0.5, **weighted),
            "precision": reference.precision_score(LABEL, risk >= 0.5, **weighted),
            "recall": reference.recall_score(LABEL, risk >= 0.5, **weighted),
            "brier": reference.brier_score_loss(LABEL, risk, **weighted),
            "log_loss": reference.log_loss(LABEL, risk, **weighted),
        }
    )


def test_auroc_within_dates_earns_nothing_from_a_date_s_own_rate():
    date = np.arange(800) % 3
    risk = expit(LOGITS + date)
    label = LABEL | (date == 2) & (np.arange(800) % 5 > 1)
    found = metrics.Scored(label, risk, date=date).metrics(WEIGHT)
    each = [
        reference.roc_auc_score(label[date == n], risk[date == n], sample_weight=WEIGHT[date == n]) for n in range(3)
    ]
    pairs = [WEIGHT[(date == n) & label].sum() * WEIGHT[(date == n) & ~label].sum() for n in range(3)]
    assert found["auroc"] == pytest.approx(np.average(each, weights=pairs))
    assert found["auroc_pooled"] == pytest.approx(reference.roc_auc_score(label, risk, sample_weight=WEIGHT))
    assert found["auroc_pooled"] > found["auroc"] + 0.05


def test_calibration_line():
    theirs = LogisticRegression(C=1e9, tol=1e-9).fit(LOGITS[:, None], LABEL, WEIGHT)
    assert metrics.calibration_line(LOGITS, LABEL, WEIGHT) == pytest.approx(
        (theirs.intercept_[0], theirs.coef_[0, 0]), abs=1e-4
    )


def test_net_benefit_by_hand():
    found = metrics.net_benefit(np.array([1, 1, 0, 0]), np.array([0.9, 0.1, 0.5, 0.1]), np.ones(4), np.array([0.2]))
    assert found == pytest.approx([1 / 4 - 1 / 4 * 0.2 / 0.8])


def test_intervals_resample_subjects_and_not_rows():
    once = pd.DataFrame({"label": LABEL, "probability": expit(LOGITS), "weight": 1.0, "split_hash": np.arange(800)})
    single, repeated = (
        performance.Judge(replicates=400).measure(table).as_json() for table in (once, pd.concat([once] * 4))
    )
    assert repeated["auroc_low"] == pytest.approx(single["auroc_low"])
    errors = (once.probability - once.label) ** 2
    assert single["brier_high"] - single["brier_low"] == pytest.approx(2 * 1.96 * errors.sem(), rel=0.15)


def test_concordance_is_harrell_s_when_curves_do_not_cross():
    grid = np.linspace(0.2, 2, 10)
    time = TIME.round(1)
    ours = survival_metrics.concordance(1 - np.exp(-np.outer(RATE, grid) / 10), grid, time, IS_EVENT)
    assert ours == pytest.approx(concordance_index_censored(IS_EVENT, time, RATE)[0])


def test_concordance_reads_each_pair_at_the_event_s_time():
    crossing = np.array([[0.3, 0.4], [0.1, 0.9], [0.2, 0.5]])
    assert (
        survival_metrics.concordance(crossing, np.array([1, 2]), np.array([1, 2, 3]), np.array([True, True, False]))
        == 1
    )


def test_integrated_brier_score():
    grid = np.linspace(0.1, 2, 20)
    surviving = np.exp(-np.outer(RATE, grid))
    ours = survival_metrics.integrated_brier(1 - surviving, grid * 10_000, DAYS, IS_EVENT, ~IS_EVENT, np.zeros(800))
    assert ours == pytest.approx(integrated_brier_score(SURVIVAL, SURVIVAL, surviving, grid), rel=0.002)


def test_censoring_weighted_auroc():
    followed = FollowUp(np.minimum(DAYS, 10_000), ~IS_EVENT & (TIME <= 1), np.zeros(800), Group())
    weight = ~followed.left / np.exp(followed.log_staying(np.zeros(800)))
    ours = metrics.Scored(IS_EVENT & (TIME <= 1), expit(RATE / 10)).metrics(weight)["auroc"]
    assert ours == pytest.approx(cumulative_dynamic_auc(SURVIVAL, SURVIVAL, RATE, [1])[0][0], rel=0.001)
