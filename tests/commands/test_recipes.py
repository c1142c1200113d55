"""Every part of each paper's recipe, at a tiny size."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stablerisk
from stablerisk import InputError
from stablerisk.ray_training.fitting import loop
from stablerisk.ray_training.fitting.store import FileCheckpoint
from stablerisk.recipes import hcc_in_nafld, tables, type_one_error
from stablerisk.recipes.shift_figures import change_in_auroc
from stablerisk.shared.stages.evaluation import Estimate, GroupMetrics, Metrics

TINY = {"train.hidden": 8, "train.epochs": 1, "features.max_visits": 8, "evaluate.bootstrap": 20}
INTERVAL = re.compile(r"(\S+) \((\S+) to (\S+)\)")


@pytest.fixture(autouse=True)
def _fewer_steps(monkeypatch):
    monkeypatch.setattr(loop, "FEWEST_STEPS", 4)


def ours(found):
    return {finding["figure"]: finding["ours"] for finding in found["findings"]}


def test_lee_yin_and_zhang(claims):
    changes = TINY | {
        "cohort.min_visits": 3,
        "cohort.design.match_on": ["month"],
        "train.weights.latent": 4,
        "train.weights.steps": 20,
        "compare": {
            "outcomes": ["heart_failure"],
            "windows": [360],
            "backbones": ["gru"],
            "seeds": 1,
            "vary": {"features.code_length": ["7"], "train.weights.beta": []},
        },
    }
    found = stablerisk.reproduce("stable-prediction", claims.folder, claims.workspace, overrides=changes)
    page = Path(found["report"]).read_text()
    for title in (
        "Tables 1 and 2",
        "Tables 3 and 4",
        "Table 5",
        "Table 6",
        "Table 7",
        *(f"Figure {n}" for n in "2357"),
    ):
        assert f"<h2>{title}. " in page
    assert all(INTERVAL.fullmatch(text) for figure, text in ours(found).items() if figure.startswith("Weighted less"))

    table = pd.read_csv(Path(found["csv"]) / "table-5.csv").set_index("method")
    auprc = {method: float(cell.split()[0]) for method, cell in table.AUPRC.items()}
    reported = float(ours(found)["Weighted less DG, AUPRC"].split()[0])
    assert reported == pytest.approx(auprc["Weighted"] - auprc["DG"], abs=0.0016)

    again = stablerisk.reproduce("stable-prediction", claims.folder, claims.workspace, False, changes, ["methods"])
    assert again["ran"] == {}
    assert len(again["findings"]) == 4
    assert ours(again).items() <= ours(found).items()


def test_li_and_others(engines, tmp_path, monkeypatch):
    from_scratch = []
    load = FileCheckpoint.load

    def noted(checkpoint):
        content = load(checkpoint)
        if checkpoint.path.is_relative_to(str(tmp_path / "pretraining")):
            from_scratch.append(content is None)
        return content

    monkeypatch.setattr(FileCheckpoint, "load", noted)
    # So few patients have too few cancers, so a commoner outcome stands in.
    changes = TINY | {"cohort.outcome": "diabetes", "cohort.folds": 2, "features.kinds": ["diagnosis"]}
    # As text, which is how --set and a study file give it.
    changes["compare.vary"] = {"cohort.design.mask_days": ["182"]}
    found = stablerisk.reproduce("hcc-in-nafld", workspace=tmp_path, overrides=changes, patients=9000)
    page = Path(found["report"]).read_text()
    for title in ("Table 1", "Table 2", "Table 3", "Table 4", "Figure 4", "Figure 5", "Factors", "Landmark"):
        assert f"<h2>{title}. " in page
    assert "Simulated data" in page
    assert INTERVAL.fullmatch(ours(found)["RETAIN with a mask of 182 days, AUROC"])
    assert INTERVAL.fullmatch(ours(found)["RETAIN less DeepHit in all, AUROC"])
    # Two folds, three training sets and the model that is explained share one pretraining.
    assert from_scratch == [True] + [False] * 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parts": ["mask"]}, "Its parts are patients, masks"),
        ({"claims": "claims", "patients": 100}, "cannot be given with"),
        ({"overrides": ["train.hiden=8"]}, "hidden"),
        ({"patients": 0}, "patients"),
    ],
)
def test_a_slip_is_refused_before_anything_is_simulated(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        stablerisk.reproduce("hcc-in-nafld", workspace=tmp_path, **arguments)
    assert not list(tmp_path.glob("simulated/*/*"))


def fits_of(columns, rows):
    """Fits whose AUROC, the last cell of each row, is the same in every resample."""
    fits = pd.DataFrame(rows, columns=[*columns, "auroc"])
    return fits.assign(seed=0, resamples=[{"auroc": np.full(5, value)} for value in fits.auroc])


def test_a_table_keeps_each_value_under_its_own_labels():
    cells = [("z", 360, 0.1), ("z", 90, 0.2), ("a", 90, 0.3), ("m", 360, np.nan), ("m", 90, 0.5)]
    table = tables.means(fits_of(["model", "window"], cells), ["model"], ["auroc"], "window")
    assert list(table) == ["model", "AUROC, window 360", "AUROC, window 90"]
    assert table.map(lambda cell: cell[:3]).to_numpy().tolist() == [
        ["z", "0.1", "0.2"],
        ["a", "–", "0.3"],
        ["m", "hid", "0.5"],
    ]


def test_a_difference_of_gains():
    aurocs = {"women": (0.6, 0.7), "men": (0.8, 0.83), "all": (0.5, 0.9)}
    rows = [(who, *cell) for who in aurocs for cell in zip(("From scratch", "Pretrained"), aurocs[who], strict=True)]
    found = hcc_in_nafld._more_gain(fits_of(["trained on", "transfer"], rows), "trained on", "women", "men")
    assert found.startswith("+0.070")


def test_a_change_between_periods_has_the_interval_of_two_means():
    def month(auroc):
        margin = stats.norm.isf(0.025) * 0.02
        estimate = Estimate(value=auroc, low=auroc - margin, high=auroc + margin)
        return GroupMetrics(group="", metrics=Metrics.model_construct(rows=100, auroc=estimate))

    change = change_in_auroc([month(0.6)] * 4, [month(0.7), month(0.8)])
    expected = stats.norm.interval(0.95, -0.15, 0.02 * (1 / 4 + 1 / 2) ** 0.5)
    assert (change.low, change.high) == pytest.approx(expected)


def test_the_labelling_holds_its_level_only_if_censoring_is_unrelated():
    assert type_one_error.rejection_rate(1, 1, runs=1000) == pytest.approx(0.05, abs=0.02)
    assert type_one_error.rejection_rate(1, 1.5, runs=1000) > 0.15
