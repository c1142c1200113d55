from dataclasses import replace
from datetime import date
from typing import get_args

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from upath import UPath

from stablerisk.ray_training.data.histories import sum_visits
from stablerisk.ray_training.evaluation.description import code_shift
from stablerisk.ray_training.fitting import descent, loop, losses
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.shift import distribution, effective_share
from stablerisk.ray_training.fitting.store import Cache
from stablerisk.ray_training.fitting.task import Pretraining, for_fitting
from stablerisk.ray_training.methods import METHODS, auto, autoencoder, balance, reweight, target
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.days import day_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.drift import Move
from stablerisk.shared.study.settings import Backbone, Method, Train, Weights
from tests.ray_training.rows import CODES, make_rows, make_task, on_two_workers

SHIFTED = make_rows(post_mix=0.8)
WEIGHTINGS = pytest.mark.parametrize("learn", [reweight.learn_weights, balance.learn_weights])


def auroc(model, rows):
    tested = rows.where(rows["split"] == "test_post")
    return roc_auc_score(tested["label"], model.logits(tested))


def moves(count, offset):
    return [
        Move(kind="diagnosis", system="local", code=f"c{n + offset}", predecessor=f"diagnosis:local:c{n}", share=1.0)
        for n in range(count)
    ]


@pytest.mark.parametrize("backbone", [*get_args(Backbone), "auto"])
def test_every_method_changes_every_backbone_s_model(backbone, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "FEWEST_STEPS", 1)
    rows = make_rows(500 if Train(backbone).neural else 1200, post_mix=0.95, visits=4)
    # The crosswalk undoes nothing here, so `auto` is given labels that call for a remedy.
    rows = rows.assign(label=np.where((rows["split"] == "adapt") & (rows["subject"] % 2 == 0), 1, rows["label"]))
    monkeypatch.setattr(auto, "ENOUGH_LABELS", 5)
    settings = Train(backbone, hidden=8, epochs=2, batch_size=64, learning_rate=0.02, weights=Weights(latent=4))
    shared = {"crosswalk": Crosswalk(date(2014, 12, 1), moves(5, 5))}
    logits = {}
    for method in get_args(Method):
        model = METHODS[method](make_task(rows, settings=replace(settings, method=method), **shared)).model
        logits[method] = model.logits(rows)
        assert np.isfinite(logits[method]).all()
    plain = logits.pop("none")
    assert [method for method, found in logits.items() if np.abs(found - plain).max() < 1e-4] == []

    pretraining = Pretraining(*(for_fitting(rows.where(rows["split"] == each)) for each in ("adapt", "valid")), 180)
    pretrained = METHODS["none"](make_task(rows, settings=settings, pretraining=pretraining))
    assert np.abs(pretrained.model.logits(rows) - plain).max() > 1e-4
    save_model(pretrained.model, UPath(tmp_path))
    np.testing.assert_allclose(load_model(tmp_path).logits(rows), pretrained.model.logits(rows), atol=1e-6)


@pytest.mark.parametrize("method", get_args(Method))
def test_every_method_gives_a_model_that_predicts(method):
    backbone = "gru" if method in ("dg", "adadiag", "finetune") else "logistic"
    assert auroc(METHODS[method](make_task(SHIFTED, backbone, method)).model, SHIFTED) > 0.7


@pytest.mark.parametrize("method", ["post_only", "pooled", "finetune"])
def test_a_method_that_needs_post_shift_labels_says_when_none_has_matured(method):
    with pytest.raises(InputError, match="none has matured"):
        METHODS[method](make_task(make_rows(600, matured=False), method=method))


@pytest.mark.parametrize("method", ["reweight", "dg", "adadiag", "auto"])
def test_labels_that_have_not_matured_and_test_labels_have_no_effect(method):
    rows = make_rows(900, 0.8, matured=False)
    flipped = rows.assign(label=np.where(np.isnan(rows["fit_weight"]), 1 - rows["label"], rows["label"]))
    first, second = (METHODS[method](make_task(each, "gru", method)).model.logits(rows) for each in (rows, flipped))
    np.testing.assert_array_equal(first, second)


def test_rows_of_weight_0_with_flipped_labels_change_nothing():
    task = make_task(make_rows(900), "gru")
    noise = task.adapt.assign(label=1 - task.adapt["label"], importance=0.0)
    first, second = (task.fit(name, rows, task.valid) for name, rows in (("a", task.train), ("b", noise + task.train)))
    np.testing.assert_array_equal(first.model.logits(task.valid), second.model.logits(task.valid))


@WEIGHTINGS
def test_weights_close_the_gap_to_patients_they_were_not_fitted_on(learn):
    task = make_task(SHIFTED)
    train, valid, _ = learn(task)
    found = code_shift(task.shift, train, SHIFTED)
    assert found.gap_closed["test_post"] > 0.5 < found.effective_share < 0.95
    assert train["importance"].min() >= 0
    assert train["importance"].sum() == pytest.approx(len(train))
    assert valid["importance"].std() == pytest.approx(train["importance"].std(), rel=0.2)


@WEIGHTINGS
def test_without_a_shift_weights_stay_at_1_and_the_result_says_why(learn):
    train, _, how = learn(make_task(make_rows()))
    assert set(train["importance"]) == {1}
    assert "no more than chance" in how.why_equal


@WEIGHTINGS
def test_the_population_gives_the_target_where_the_cohort_has_too_few_post_shift_rows(learn):
    rows = SHIFTED.where((SHIFTED["split"] != "adapt") | (SHIFTED["subject"] < 12))
    assert "fewer than 30" in learn(make_task(rows))[2].why_equal
    everyone = make_rows(post_mix=0.8, seed=1)
    task = make_task(rows, population=lambda: everyone.where(np.isin(everyone["split"], ["train", "adapt"])))
    train, _, how = learn(task)
    assert (how.target, how.target_people, how.why_equal) == ("population", (everyone["split"] == "adapt").sum(), None)
    assert code_shift(task.shift, train, rows).gap_closed["test_post"] > 0.7


@WEIGHTINGS
def test_weights_keep_the_effective_sample_size_that_is_asked_for(learn):
    settings = Train("logistic", weights=Weights(latent=4, min_effective_share=0.9))
    assert 0.9 <= effective_share(learn(make_task(SHIFTED, settings=settings))[0]["importance"], Group()) < 0.96


@WEIGHTINGS
def test_a_worker_without_rows_and_a_study_without_post_shift_rows_get_equal_weights(learn):
    def why_equal(group):
        rows = SHIFTED.where((SHIFTED["split"] != "adapt") & (SHIFTED["subject"] < 300 * group.rank))
        return learn(make_task(rows, context=Context(group=group)))[2].why_equal

    assert all("fewer than 30" in why for why in on_two_workers(why_equal))


def test_the_sampling_noise_is_the_spread_of_fresh_samples():
    def sample(seed):
        rows = make_rows(400, seed=seed, visits=4)
        return rows, sum_visits(rows.histories.visits, *rows.window())

    shares = [distribution(sample(seed)[1], Group()) for seed in range(60)]
    errors = np.concatenate([target.chance_errors(*sample(seed), 1, Group(), seed)[:, 0] for seed in range(10)])
    assert errors.var(axis=0).sum() == pytest.approx(np.var(shares, axis=0, ddof=1).sum(), rel=0.2)


@WEIGHTINGS
def test_one_worker_and_two_give_the_same_weights(learn):
    def weights(rows, **others):
        train = learn(make_task(rows, **others))[0]
        return dict(zip(train["subject_id"], train["importance"], strict=True))

    first, second = on_two_workers(
        lambda group: weights(SHIFTED.where((SHIFTED["subject"] % 4 > 0) == group.rank), context=Context(group=group))
    )
    assert first | second == pytest.approx(weights(SHIFTED), abs=0.01)


def test_auto_runs_in_step_on_two_workers():
    def choose(group):
        return METHODS["auto"](
            make_task(SHIFTED.where(SHIFTED["subject"] % 2 == group.rank), context=Context(group=group))
        ).auto

    first, second = on_two_workers(choose)
    assert first == second and len(first.steps) >= 3


@WEIGHTINGS
def test_periods_that_share_no_code_are_named_as_the_cause(learn):
    with pytest.raises(InputError, match="share no code"):
        learn(make_task(make_rows(600, post_offset=CODES)))


def test_cached_weights_are_reused(tmp_path, monkeypatch):
    first = reweight.learn_weights(make_task(SHIFTED, cache=Cache(UPath(tmp_path))))[0]["importance"]
    monkeypatch.delattr(reweight, "fit_autoencoder")
    monkeypatch.delattr(reweight, "_learn")
    np.testing.assert_array_equal(
        reweight.learn_weights(make_task(SHIFTED, "gru", cache=Cache(UPath(tmp_path))))[0]["importance"], first
    )


def test_the_weight_losses_and_their_gradients_are_the_paper_s_by_autograd():
    torch.manual_seed(0)
    totals, post_totals = torch.rand(2, 7 + 5 * 3, dtype=torch.float64)
    post_latent = post_totals[7:].view(5, 3)
    post_latent /= post_latent.sum(dim=1, keepdim=True)
    pre, post = (descent.Distributions.of(each, 7) for each in (totals, post_totals))
    codes, latent = totals.requires_grad_().split([7, 15])
    mse = ((codes / codes.sum() - post_totals[:7] / post_totals[:7].sum()) ** 2).sum() / 6
    kl = torch.nn.functional.kl_div(latent.view(5, 3).log().log_softmax(dim=1), post_latent, reduction="batchmean")
    (2 * mse + 3 * kl).backward()
    torch.testing.assert_close(descent.losses(pre, post), torch.stack([mse, kl]))
    torch.testing.assert_close(descent.gradient(pre, post, torch.tensor([2.0, 3.0])), totals.grad)


def test_the_sparse_reconstruction_error_is_the_dense_one():
    visits = SHIFTED.histories.visits[:50]
    cpu = torch.device("cpu")
    network = autoencoder.Autoencoder(CODES, 4, 0, cpu)
    network.decoder = torch.randn(CODES, 5)
    dense = torch.from_numpy(visits.toarray())
    rebuilt = torch.sigmoid(dense @ network.encoder + network.bias) @ network.decoder[:, :4].T
    expected = ((dense - rebuilt - network.decoder[:, 4]) ** 2).sum(dim=1)
    torch.testing.assert_close(network.errors(autoencoder.VisitBatch.of(visits, np.ones(50), cpu)), expected)


def test_the_gradient_is_reversed():
    values = torch.ones(3, requires_grad=True)
    passed = losses.reverse_gradient(values, 0.5)
    passed.sum().backward()
    assert (passed.tolist(), values.grad.tolist()) == ([1.0] * 3, [-0.5] * 3)


def test_a_crosswalk_repairs_a_recoding_and_a_coder_can_override_it(tmp_path):
    rows = make_rows(post_offset=CODES, matured=False)
    fitted = METHODS["auto"](make_task(rows, crosswalk=Crosswalk(date(2014, 12, 1), moves(CODES, CODES))))
    assert fitted.auto.chosen.startswith("crosswalk")
    assert auroc(METHODS["none"](make_task(rows)).model, rows) < 0.6 < 0.75 < auroc(fitted.model, rows)

    save_model(fitted.model, UPath(tmp_path))
    table = (tmp_path / "crosswalk.csv").read_text().splitlines()
    (tmp_path / "crosswalk.csv").write_text("\ufeffReviewed\n\n" + "\r\n".join(table[:1] + table[2:]).replace(",", ";"))
    assert len(load_model(tmp_path).vocabulary.crosswalk.moves) == CODES - 1
    assert auroc(load_model(tmp_path), rows) < 0.6


def test_a_coder_s_spelling_of_a_crosswalk_is_understood(tmp_path):
    path = UPath(tmp_path / "crosswalk.csv")
    header = "kind,system,code,predecessor,share\n"
    path.write_text(header + "Diagnosis,ICD10,i11.0,I50.9,0.5\ndiagnosis,icd10cm,I110,401.9,0.5\n")
    found = Crosswalk.from_csv(path, date(2015, 10, 1), 3).by_code(day_number(date(2015, 10, 1)))
    assert found == {("diagnosis", "icd10cm", "I110"): [("I50", 0.5), ("I10", 0.5)]}
    path.write_text(header + "dx,icd10,I110,I50,1\n")
    with pytest.raises(InputError, match="each kind must be"):
        Crosswalk.from_csv(path, date(2015, 10, 1), 3)
