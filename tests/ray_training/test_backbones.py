"""The contract that every backbone keeps."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.planted import examples_from, planted, shape_of
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners import make_learner
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.ridge import ridge_logistic
from stablerisk.ray_training.fitting.scoring import MOST_SLOTS
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.shared.study.settings import Backbone, Train

TRAIN = planted(800)
VALID = planted(200, seed=1)
TEST = planted(300, seed=2)


def fitted(backbone, train, valid, time=True, epochs=3):
    settings = Train(backbone, hidden=16, epochs=epochs, patience=epochs, learning_rate=0.02, dropout=0.0)
    learner = make_learner(shape_of(train, time), settings)
    learner.fit(train, valid, Context())
    return learner


@pytest.fixture(scope="module", params=get_args(Backbone))
def learner(request):
    return fitted(request.param, TRAIN, VALID)


def test_learns_a_planted_code(learner):
    assert roc_auc_score(TEST.label, learner.logits(TEST)) > 0.95


def test_a_score_does_not_depend_on_padding_batch_or_order(learner, monkeypatch):
    monkeypatch.setitem(MOST_SLOTS, "cpu", 200)
    some = TEST.take(np.arange(33))
    alone = [learner.logits(some.take([row]))[0] for row in range(33)]
    np.testing.assert_allclose(learner.logits(some), alone, atol=1e-4)
    np.testing.assert_allclose(learner.logits(some.take(np.arange(33)[::-1])), alone[::-1], atol=1e-4)


def test_odd_histories_get_a_finite_score(learner):
    odd = examples_from([[], [[5]], [[0], [0]], [[3, 4]] * 600, [list(range(30))]], [0] * 5, tokens=30)
    assert np.isfinite(learner.logits(odd)).all()
    assert np.isfinite(learner.logits(odd.take([0]))).all()


def test_saves_and_loads_to_the_same_scores(learner):
    loaded = make_learner(learner.shape, learner.settings)
    loaded.load(learner.to_bytes())
    np.testing.assert_array_equal(loaded.logits(TEST), learner.logits(TEST))


@pytest.mark.parametrize("backbone", get_args(Backbone))
def test_follows_the_heavier_rows(backbone):
    flipped = np.arange(len(TRAIN)) % 3 > 0
    train = replace(TRAIN, event=TRAIN.event ^ flipped, weight=np.where(flipped, 0.02, 3).astype(np.float32))
    assert roc_auc_score(TEST.label, fitted(backbone, train, VALID).logits(TEST)) > 0.85


@pytest.mark.parametrize("backbone", [name for name in ENCODERS if name != "deephit"])
def test_a_sequence_model_learns_which_code_came_first(backbone):
    train, valid, test = (
        planted(count, tokens=8, visits=(2, 5), ordered=True, seed=count) for count in (1200, 200, 300)
    )
    assert roc_auc_score(test.label, fitted(backbone, train, valid, time=False, epochs=6).logits(test)) > 0.9


def test_the_lasso_silences_the_codes_that_say_nothing():
    train = planted(600, tokens=300)
    valid = planted(200, tokens=300, seed=1)
    noise = np.random.default_rng(0).random(len(train)) < 0.25

    def sizes(sparsity):
        settings = Train("gru", hidden=16, epochs=2, learning_rate=0.02, sparsity=sparsity)
        learner = make_learner(shape_of(train), settings)
        learner.fit(replace(train, event=train.event ^ noise), valid, Context())
        return learner.network.encoder.embedding.codes.weight.detach().norm(dim=1)

    plain = sizes(0)
    shrunk = sizes(Train.sparsity)
    assert shrunk.argmax() == 1 and shrunk.median() < plain.median() / 3


def test_logistic_regression_is_scikit_learn_s():
    design = design_matrix(TRAIN, shape_of(TRAIN))
    weight = np.random.default_rng(0).uniform(0, 2, len(TRAIN))
    origin = np.zeros(design.shape[1] + 1)
    ours = ridge_logistic(design, TRAIN.label, weight, 10, origin, origin, Group())
    theirs = LogisticRegression(C=0.1, tol=1e-8, max_iter=1000).fit(design.toarray().astype(float), TRAIN.label, weight)
    np.testing.assert_allclose(ours, [*theirs.coef_[0], *theirs.intercept_], atol=0.02)


def test_deephit_s_baseline_reads_only_a_lab_s_latest_result():
    low = 1
    high = 2
    condition = 3
    examples = examples_from(
        [[[low, condition], [high]], [[condition], [condition], [high]], [[high, condition], [low]]], [0, 1, 0], 4
    )
    learner = make_learner(replace(shape_of(examples), groups=(0, 1, 1, 2)), Train("deephit", epochs=1))
    learner.fit(examples, examples, Context())
    torch.nn.init.normal_(learner.network.encoder.codes.weight)
    first, second, third = learner.logits(examples)
    assert first == pytest.approx(second, abs=1e-6) != pytest.approx(third, abs=1e-4)
