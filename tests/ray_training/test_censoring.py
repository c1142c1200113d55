"""Code 1 has no effect on the outcome, but its holders leave far sooner."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv
from upath import UPath

from stablerisk.ray_training.data.histories import sum_visits
from stablerisk.ray_training.fitting import censoring
from stablerisk.ray_training.fitting.follow_up import FollowUp
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.ridge import ridge
from stablerisk.ray_training.stages import experiment
from stablerisk.shared.study.settings import Features
from tests.ray_training.rows import landmark_rows, make_fit, on_two_workers


def cohort(leaving_with_code):
    return landmark_rows(
        [16_000, 16_181],
        outcome_rate=lambda has, _: np.where(has[:, 0], 0.3, 0.1),
        leaving_rate=lambda has: np.where(has[:, 1], leaving_with_code, 0.1),
        patients=20_000,
    )


ROWS = cohort(0.6)


def holds(rows, code):
    return sum_visits(rows.histories.visits, *rows.window())[:, [code]].toarray()[:, 0] > 0


def weighted(rows, group=None):
    group = group or Group()
    model = censoring.fit_leaving_model(rows, Features(), None, True, group)
    return model and censoring.reweighted(rows, model, True, group)


def rate(rows, weight):
    return np.average(np.nan_to_num(rows["label"]), weights=rows[weight])


def test_risks_and_observed_rates_are_the_true_ones_for_those_who_tend_to_leave(monkeypatch, tmp_path):
    monkeypatch.setattr(experiment, "load_rows", lambda *_, **__: ROWS)
    loaded = experiment.Experiment.load(make_fit(), UPath(tmp_path), Context())
    model = experiment.fit_model(loaded.task()).model
    has = holds(ROWS, 1)
    assert rate(ROWS.where(has), "weight") > 1.2 * ROWS["truth"][has].mean()
    for rows in (loaded.rows.where(has), loaded.rows.where(~has)):
        found = [expit(model.logits(rows)).mean(), rate(rows, "weight"), rate(rows, "fit_weight")]
        assert found == pytest.approx([rows["truth"].mean()] * 3, rel=0.07)


def test_the_weights_stay_as_they_are_if_leaving_has_nothing_to_do_with_the_record():
    assert weighted(cohort(0.1)) is None


def test_the_weights_make_up_for_those_who_all_leave_on_one_day():
    has = holds(ROWS, 1)
    leaves = np.random.default_rng(1).random(len(ROWS)) < np.where(has, 0.6, 0.1)
    ending = {"days": np.where(leaves, 90, 180), "event": np.where(leaves, "censored", "none").astype(object)}
    ending["weight"] = ~leaves / (1 - leaves.mean())
    rows = weighted(ROWS.assign(**ending, **{f"fit_{name}": values for name, values in ending.items()}))
    assert [rows["weight"][has].mean(), rows["weight"][~has].mean()] == pytest.approx([1, 1], abs=0.03)


def test_those_who_leave_on_the_date_itself_need_no_stand_in():
    rows = cohort(0.1)
    leaves = holds(rows, 1) & (np.random.default_rng(1).random(len(rows)) < 0.95)
    ending = {"days": rows.table.days.mask(leaves, 0), "event": rows.table.event.mask(leaves, "censored")}
    assert weighted(rows.assign(**ending, **{f"fit_{name}": values for name, values in ending.items()})) is None


def test_who_leaves_among_the_testing_subjects_changes_no_weight_of_fitting():
    tested = ROWS.table.split.str.startswith("test")
    changed = {name: ROWS.table[name].mask(tested & holds(ROWS, 2), "censored") for name in ("event", "fit_event")}
    first, second = (weighted(rows)["fit_weight"][~tested] for rows in (ROWS, ROWS.assign(**changed)))
    np.testing.assert_allclose(first, second, rtol=1e-3)


def test_one_worker_and_two_give_the_same_weights():
    shards = on_two_workers(lambda group: weighted(ROWS.where((ROWS["subject"] % 3 > 0) == group.rank), group))
    whole = weighted(ROWS)
    for rank, shard in enumerate(shards):
        np.testing.assert_allclose(shard["weight"], whole["weight"][(ROWS["subject"] % 3 > 0) == rank], rtol=0.005)


def test_the_hazard_ratios_are_scikit_survival_s():
    rows = ROWS.where((ROWS["split"] == "train") & (ROWS["day"] == 16_000) & (ROWS["subject"] < 3000))
    design = sparse.csr_array(np.column_stack([holds(rows, code) for code in range(3)]).astype(float))
    followed = FollowUp(rows["days"], rows["event"] == "censored", rows["day"], Group())
    ours = ridge(design, followed.loss, np.full(len(rows), 0.2), 0, np.zeros(4), np.zeros(4), Group())
    # An outcome comes before leaving on the same day.
    theirs = CoxPHSurvivalAnalysis().fit(
        design.toarray(), Surv.from_arrays(followed.left, followed.days_at_risk + 0.5 * ~followed.left)
    )
    np.testing.assert_allclose(ours[:3], theirs.coef_, atol=0.01)
