"""`tune` and `compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import stablerisk
from stablerisk import InputError
from stablerisk.pipeline import grid_statistics, resampling
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.shared.stages.drift import DriftResult
from tests.commands.clinic import clinic_study, write_clinic
from tests.studies import read


def test_tune_resumes_and_the_study_file_alone_decides_the_model(claims):
    def visits(found):
        return stablerisk.load_model(found["model"]).vocabulary.features.max_visits

    space = {"features.max_visits": [30, 40], "train.dropout": {"low": 0.1, "high": 0.3}}
    study = claims.study(tune={"trials": 3, "space": space})
    first = stablerisk.tune(study, claims.workspace)
    assert first["loss"] == min(trial["loss"] for trial in first["trials"] if trial["finished"])

    (done,) = claims.workspace.glob("tune/*/done.json")
    lost, *kept = sorted(done.parent.glob("trials/*.json"))
    before = [path.stat().st_mtime_ns for path in kept]
    done.unlink()
    lost.unlink()
    trained = stablerisk.train(study, claims.workspace)
    resumed = stablerisk.tune(study, claims.workspace)
    assert (len(resumed["trials"]), [path.stat().st_mtime_ns for path in kept]) == (3, before)
    assert visits(trained) == resumed["best"]["features.max_visits"]
    assert visits(stablerisk.train(claims.study(), claims.workspace)) == 100


def test_a_retraining_run_uses_the_study_s_search(engines, tmp_path):
    study = clinic_study(write_clinic(tmp_path / "claims"), tune={"trials": 1, "space": {"features.max_visits": [30]}})
    model = stablerisk.load_model(stablerisk.retrain(study, "2014-01-15", tmp_path)["model"])
    assert model.vocabulary.features.max_visits == 30


def test_compare_fits_each_cell_once_and_shares_weights(claims):
    grid = {"backbones": ["logistic", "boosting"], "methods": ["none", "reweight", "balance"], "seeds": 2}
    before = set(claims.workspace.glob("adaptation/weights-*"))
    found = stablerisk.compare(claims.study(compare=grid), claims.workspace)
    assert [len(found[name]) for name in ("fits", "summary", "differences", "friedman")] == [12, 6, 7, 2]
    assert len(set(claims.workspace.glob("adaptation/weights-*")) - before) <= 2
    assert len(pd.read_csv(Path(found["csv"]) / "summary.csv")) == 6
    assert all(row["auprc_low"] < row["auprc_high"] for row in found["summary"])
    assert all(row["bootstrap_low"] <= row["bootstrap_high"] for row in found["differences"])
    assert stablerisk.compare(claims.study(compare=grid | {"methods": ["reweight"]}), claims.workspace)["ran"] == {}


def test_no_method_is_compared_under_its_name_where_auto_finds_no_shift(claims, monkeypatch):
    monkeypatch.setattr(Pipeline, "drift", lambda _: Output("", None, DriftResult(), None))
    study = claims.study(shift="auto", compare={"methods": ["reweight", "none"]})
    with pytest.raises(InputError, match="no change for reweight"):
        stablerisk.compare(study, claims.workspace)


def test_folds_and_the_matrix_of_groups(claims):
    # More cores than the machine has must not be waited for.
    changes = {"compare": {"vary": {"train.only.sex": ["M", "F"]}}, "ray__cpus_per_worker": 4096}
    study = claims.study(shift=None, cohort__folds=2, **changes)
    found = stablerisk.compare(study, claims.workspace)
    assert [fit["fold"] for fit in found["fits"]] == [0, 1, 0, 1]
    matrix = {(row["train.only.sex"], row["tested on"]) for row in found["groups"]}
    assert matrix >= {(trained, f"sex={tested}") for trained in "MF" for tested in "MF"}


def test_a_cell_tested_on_ten_cases_or_fewer_shows_no_metrics(claims):
    study = claims.study(shift=None, cohort__folds=8, cohort__design__dates=["2014-01-01"], compare={"seeds": 1})
    found = stablerisk.compare(study, claims.workspace)
    cohort = read(stablerisk.cohort(study, claims.workspace)["cohort"])
    is_small = (cohort[cohort.label.eq(True)].groupby("fold").size() < 11).to_list()
    assert any(is_small)
    assert pd.read_csv(Path(found["csv"]) / "fits.csv").auroc.isna().to_list() == is_small


def test_far_more_workers_than_cores_are_refused_before_any_work(claims, tmp_path):
    with pytest.raises(InputError, match="ray.workers"):
        stablerisk.run(claims.study(ray__workers=100_000), tmp_path)
    assert not (tmp_path / "data").exists()


def test_statistics_pair_by_seed_and_not_by_position():
    scores = np.random.default_rng(0).random((8, 3))
    fits = pd.DataFrame(
        [
            {"method": name, "seed": seed, "auprc": scores[seed, n]}
            for n, name in enumerate("abc")
            for seed in np.roll(range(8), n)
        ]
    )
    found = grid_statistics.differences(fits, ["method"], ["method"], "auprc").iloc[0]
    gains = scores[:, 1] - scores[:, 0]
    half = stats.t.ppf(0.975, 7) * stats.sem(gains)
    assert (found.low, found.high, found.wilcoxon_p) == pytest.approx(
        (gains.mean() - half, gains.mean() + half, stats.wilcoxon(gains).pvalue)
    )
    assert grid_statistics.friedman(fits, ["method"], ["method"], "auprc").p[0] == pytest.approx(
        stats.friedmanchisquare(*scores.T).pvalue
    )


def _resampled_fits(label, risks):
    """Each fit's rows are in an order of their own, since pairing must rest on who the patients are."""
    rng = np.random.default_rng(1)
    patients = pd.DataFrame({"label": label, "weight": 1.0, "split_hash": rng.random(len(label))})
    judge = Judge(replicates=1000)
    fits = []
    for risk in risks:
        table = patients.assign(probability=risk).sample(frac=1, random_state=rng)
        fits.append({"seed": 0, "resamples": judge.resampled(table, judge.scored(table, "probability").metrics)})
    return pd.DataFrame(fits)


def test_a_paired_interval_over_patients_is_delong_s():
    rng = np.random.default_rng(0)
    label = np.arange(1200) % 3 == 0
    old = label + rng.normal(size=len(label))
    new = old + 0.2 * label + rng.normal(0, 0.3, len(label))
    fits = _resampled_fits(label.astype(float), [expit(old), expit(new)])
    found = resampling.difference(fits[1:], fits[:1], "auroc")

    wins = 1.0 * np.greater.outer(new[label], new[~label]) - np.greater.outer(old[label], old[~label])
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    assert found.value == pytest.approx(wins.mean())
    assert (found.low, found.high) == pytest.approx(stats.norm.interval(0.95, wins.mean(), error), abs=0.3 * error)


def test_an_interval_over_patients_also_covers_the_seeds_and_pairs_them():
    aurocs = np.random.default_rng(0).normal(0.7, 0.05, 40)
    old = pd.DataFrame({"seed": range(40), "resamples": [{"auroc": np.full(2001, each)} for each in aurocs]})
    new = old.assign(resamples=[{"auroc": each["auroc"] + 0.01} for each in old.resamples])[::-1]
    alone = resampling.mean(old, "auroc")
    paired = resampling.difference(new, old, "auroc")
    assert alone.high - alone.low == pytest.approx(2 * 1.96 * stats.sem(aurocs), rel=0.1)
    assert (paired.low, paired.high) == pytest.approx((0.01, 0.01))
