"""`tune` and `compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stablerisk
from stablerisk import InputError
from stablerisk.pipeline import grid_statistics
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.recipes import type_one_error
from stablerisk.recipes.tables import mean_and_sd
from stablerisk.shared.stages.drift import DriftResult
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

    served = claims.study(name="tuned", tune={"trials": 1, "space": space})
    assert visits(stablerisk.retrain(served, "2015-09-01", claims.workspace)) == 30


def test_compare_fits_each_cell_once_and_shares_weights(claims):
    grid = {"backbones": ["logistic", "boosting"], "methods": ["none", "reweight", "balance"], "seeds": 2}
    before = set(claims.workspace.glob("adaptation/weights-*"))
    found = stablerisk.compare(claims.study(compare=grid), claims.workspace)
    assert [len(found[name]) for name in ("fits", "summary", "differences", "friedman")] == [12, 6, 7, 2]
    assert len(set(claims.workspace.glob("adaptation/weights-*")) - before) <= 2
    assert len(pd.read_csv(Path(found["csv"]) / "summary.csv")) == 6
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


def test_a_recipe_s_table_keeps_each_value_under_its_own_labels():
    cells = [("z", 360, 0.1), ("z", 90, 0.2), ("a", 90, 0.3), ("m", 360, 0.4), ("m", 90, 0.5)]
    table = mean_and_sd(pd.DataFrame(cells * 2, columns=["model", "window", "auroc"]), ["model"], ["auroc"], "window")
    assert list(table) == ["model", "auroc, window 360", "auroc, window 90"]
    assert table.map(lambda cell: cell[:3]).to_numpy().tolist() == [
        ["z", "0.1", "0.2"],
        ["a", "–", "0.3"],
        ["m", "0.4", "0.5"],
    ]


def test_the_papers_labelling_holds_its_level_only_if_censoring_is_unrelated():
    assert type_one_error.rejection_rate(1, 1, runs=1000) == pytest.approx(0.05, abs=0.02)
    assert type_one_error.rejection_rate(1, 1.5, runs=1000) > 0.15
