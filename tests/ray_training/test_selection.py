"""`train.backbone: auto`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from upath import UPath

from stablerisk.pipeline.search_space import TREES_SPACE, search_space
from stablerisk.ray_training.fitting.blending import blend
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners import Boosting, Logistic
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.ray_training.stages import experiment, training
from stablerisk.ray_training.stages.explanation import factors
from stablerisk.ray_training.stages.trials import trial_loss
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.experiments import TuneRequest
from stablerisk.shared.stages.training import TrainRequest
from stablerisk.shared.study.model import Evaluate
from stablerisk.shared.study.settings import Features, Train
from tests.ray_training.rows import landmark_rows, make_fit, make_task, on_two_workers
from tests.studies import make_study

# The risk is raised by one of two codes and not by both, which no linear model can learn.
ROWS = landmark_rows(
    [16_000, 16_181],
    lambda has, _: np.where(has[:, 0] ^ has[:, 1], 0.4, 0.1),
    lambda has: 0.1 + 0 * has[:, 0],
    patients=2500,
)


def members_and_labels(rows):
    """Two timid, noisy views of the true log odds, and one that is reversed."""
    rng = np.random.default_rng(0)
    truth = rng.normal(-2, 1.2, rows)
    logits = np.array([0.6 * truth + rng.normal(0, noise, rows) for noise in (0.2, 0.4)] + [-truth - 4])
    return logits, (rng.random(rows) < expit(truth)).astype(float), rng.uniform(0.5, 1.5, rows)


def test_with_many_events_the_blend_is_a_logistic_regression_on_the_useful_members():
    logits, label, weight = members_and_labels(100_000)
    found = blend(logits, label, weight, Group())
    reference = LogisticRegression(C=1e9).fit(logits[:2].T, label, weight).coef_[0]
    np.testing.assert_allclose(found.slope * found.shares, [*reference, 0], atol=0.03)
    mean_risk = expit(found.intercept + found.slope * found.shares @ logits) @ weight
    assert mean_risk == pytest.approx(found.shares @ expit(logits) @ weight)


def test_with_few_events_calibrated_members_that_disagree_still_give_a_calibrated_blend():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(0, 0.6, 50_000), rng.normal(0, 0.4, (2, 50_000))
    label = (rng.random(50_000) < expit(shared + own.sum(axis=0) - 3)).astype(float)
    logits = shared + own - 3
    found = blend(logits, label, np.full(50_000, 1e-4), Group())
    reference = LogisticRegression(C=1e9).fit(logits.mean(axis=0)[:, None], label).coef_[0, 0]
    assert reference > 1.1 and [*found.shares, found.slope] == pytest.approx([0.5, 0.5, reference], abs=0.05)


def logistic_risks(rows, **features):
    task = replace(make_task(rows, settings=Train("logistic")), features=Features(**features))
    model = METHODS["none"](task).model
    return model.members[0][0], expit(model.logits(rows))


def test_summaries_let_logistic_regression_learn_a_risk_of_young_women():
    rng = np.random.default_rng(0)
    age, is_woman = rng.integers(20, 80, 2500)[ROWS["subject"]], ROWS["subject"] % 2 == 0
    truth = np.where(is_woman & (age < 40), 0.4, 0.1)
    label = (rng.random(len(ROWS)) < truth).astype(np.float32)
    rows = ROWS.assign(age=age, sex=np.where(is_woman, "F", "M"), label=label, fit_event=None)
    curved, plain = (np.abs(logistic_risks(rows, **each)[1] - truth).mean() for each in ({}, {"derived": ()}))
    assert curved < 0.6 * plain


def test_no_stretch_of_the_curve_of_age_rests_on_a_few_people_of_one_sex():
    is_man = ROWS["subject"] % 2 == 1
    age = np.where(is_man, 30 + ROWS["subject"] % 31, 30 + ROWS["subject"] % 53)
    rows = ROWS.assign(age=np.where(is_man & (ROWS["subject"] < 20), 80, age), sex=np.where(is_man, "M", "F"))
    assert (55 + 15 * logistic_risks(rows)[0].knots).round().tolist() == [5, 15, 25, 35, 45, 55, 85, 95]


def test_auto_leans_on_the_family_that_can_learn_the_risk_on_one_worker_and_on_two(tmp_path):
    def fit(rows, **others):
        return METHODS["none"](make_task(rows, settings=Train(), **others))

    alone = fit(ROWS)
    shares = {each.name: each.share for each in alone.selection.candidates}
    assert shares["boosting"] > 2 * shares["logistic"] and sum(shares.values()) == pytest.approx(1)
    assert np.abs(expit(alone.model.logits(ROWS)) - ROWS["truth"]).mean() < 0.03
    save_model(alone.model, UPath(tmp_path))
    np.testing.assert_allclose(load_model(tmp_path).logits(ROWS), alone.model.logits(ROWS), atol=1e-6)

    first, second = on_two_workers(
        lambda group: fit(ROWS.where(ROWS["subject"] % 2 == group.rank), context=Context(group=group))
    )
    assert first.selection == second.selection
    np.testing.assert_allclose(first.model.logits(ROWS), alone.model.logits(ROWS), atol=0.15)


def test_its_baselines_are_the_fits_that_it_made(monkeypatch):
    task = make_task(ROWS, settings=Train())
    fitted = METHODS["auto"](task)
    monkeypatch.delattr(Boosting, "_grow")
    monkeypatch.setattr(Logistic, "fit", None)
    assert {name: model.members[0][0] for name, model in task.baselines().items()} == fitted.learners


def test_with_the_survival_head_a_network_shapes_the_curve():
    model = METHODS["none"](make_task(ROWS, settings=Train(head="survival", hidden=8, epochs=1))).model
    assert model.survival_learner.settings.backbone == "gru" and len(model.members) > 1
    early, late = model.incidence(ROWS, np.array([60, 180])).T
    assert (early < late).all()
    np.testing.assert_allclose(late, expit(model.logits(ROWS)), rtol=1e-5)


def test_the_two_gains_add_up_to_the_lead_over_boosting(monkeypatch, tmp_path):
    is_later = (ROWS["day"] > 16_000) & (ROWS["split"] == "train")
    rows = ROWS.assign(split=np.where(is_later, "adapt", ROWS["split"]))
    monkeypatch.setattr(experiment, "load_rows", lambda *_, **__: rows)
    fit = make_fit(train=Train(method="pooled"))
    request = TrainRequest(fit=fit, evaluate=Evaluate(bootstrap=20), seed=0, baselines=True, simulated=True, workers=1)
    result = training.run(Job(request, UPath(tmp_path), UPath(tmp_path / "train")), Context())
    gains = result.gains["test_post"]
    whole = result.tests["test_post"].baselines["boosting"].lead
    assert gains.adaptation.log_loss.value != 0
    assert gains.backbone.log_loss.value + gains.adaptation.log_loss.value == pytest.approx(whole.log_loss.value)


def test_a_search_reaches_its_trees_and_a_family_s_options(monkeypatch, tmp_path):
    monkeypatch.setattr(experiment, "load_rows", lambda *_, **__: ROWS)
    assert search_space(make_study("claims", {"train": {}})) == TREES_SPACE
    fit = make_fit(train=Train(families=("boosting", "sklearn.linear_model:LogisticRegression")))
    request = TuneRequest(fit=fit, space={}, trials=3, seed=0)
    trials = ({}, {"train.trees.leaves": 2}, {"train.options.C": 1e-4})
    assert len({trial_loss(request, fit.with_settings(each), UPath(tmp_path), Context()) for each in trials}) == 3


def test_a_blend_is_explained():
    rows = landmark_rows([16_000], lambda has, _: np.where(has[:, 3], 0.4, 0.1), patients=1500)
    model = METHODS["none"](make_task(rows, settings=Train())).model
    assert len(model.members) > 1 and factors(model, rows)[0].feature.endswith("c3")
