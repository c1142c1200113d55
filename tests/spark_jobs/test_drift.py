from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.reporting import small_counts
from stablerisk.shared.codes import icd
from stablerisk.simulation.world import make_world
from stablerisk.spark_jobs.cohort.outcome_rates import clearest_step
from stablerisk.spark_jobs.drift.change_points import Scan
from tests.studies import make_study, read

MONTHS = pd.period_range("2012-01", periods=60, freq="M")


def monthly(seed, step=1.0):
    """Overdispersed counts with trends, seasons and a rush each January; eight codes step in October 2015."""
    rng = np.random.default_rng(seed)
    time, rates = np.arange(60)[:, None], 3000 / np.arange(5, 305)
    seasons = 0.2 * (rng.random(300) < 0.1) * np.cos(2 * np.pi * time / 12) + 0.3 * (np.arange(300) % 30 == 0) * (
        time % 12 == 0
    )
    means = rates * np.exp(rng.normal(0, 0.003, 300) * time + seasons) * rng.gamma(400, 1 / 400, (60, 300))
    means[45:, 21:29] *= step
    return pd.DataFrame(rng.poisson(means), MONTHS)


def test_false_alarms_are_rare():
    assert np.mean([bool(Scan(monthly(seed)).changes()) for seed in range(100)]) <= 0.05


def test_a_step_is_dated_to_the_month_with_few_false_discoveries():
    false_shares = []
    for seed in range(20):
        scan = Scan(monthly(seed, step=2.0))
        assert scan.changes()[0] == pd.Period("2015-10")
        found = set(scan.changed_codes(pd.Period("2015-10")).feature)
        assert found >= set(range(21, 29))
        false_shares.append(1 - 8 / len(found))
    assert np.mean(false_shares) < 0.15


def test_the_change_of_coding_in_meps_is_found_among_its_yearly_files(engines, public_data, tmp_path):
    study = Path(__file__).parents[2] / "examples" / "meps_admission.yaml"
    with open_pipeline(stablerisk.load_study(study, {"source.path": str(public_data / "meps")}), tmp_path) as pipeline:
        first = pipeline.drift().result.changes[0]
    assert str(first.date) == "2016-01-01" and "coding" in first.kinds


def test_the_page_shows_no_count_of_a_code_that_few_people_had_however_often(engines, tmp_path):
    rng = np.random.default_rng(0)
    who = np.arange(3000).repeat(40)
    days = pd.Timestamp("2016-01-01") + pd.to_timedelta(rng.integers(730, size=len(who)), "D")
    codes = rng.choice([f"M{number}9" for number in (13, 15, 16, 17, 19, 21, 23, 24, 25, 35, 43, 47, 48, 54)], len(who))
    codes[(days >= "2017-03-01") & (who % 10 == 0)] = "G479"
    daily = pd.date_range("2016-01-01", "2017-12-30")
    regulars = pd.DataFrame({"ENROLID": np.repeat([1, 2], len(daily)), "SVCDATE": np.tile(daily, 2), "DX1": "G479"})
    (tmp_path / "claims").mkdir()
    claims = pd.concat([pd.DataFrame({"ENROLID": who, "SVCDATE": days, "DX1": codes}), regulars])
    claims.to_csv(tmp_path / "claims" / "outpat.csv", index=False)
    with open_pipeline(make_study(tmp_path / "claims"), tmp_path / "workspace") as pipeline:
        drift = pipeline.drift().result
    change = drift.changes[0]
    code = change.codes[0]
    later = claims[(claims.DX1 == "G479") & claims.SVCDATE.between("2017-03-01", "2017-05-31")]
    assert (code.feature, code.before, code.people_before, code.people_after) == (
        "G47",
        180,
        2,
        later.ENROLID.nunique(),
    )
    assert np.isnan(small_counts.monthly_codes(change)["G47"]).tolist() == [True] * 14 + [False] * 10
    page = Path(stablerisk.drift(make_study(tmp_path / "claims"), tmp_path / "workspace")["report"]).read_text()
    assert "&lt;11 people" in page and ">180<" not in page and "about 180" not in page


def test_a_change_in_which_no_single_code_stands_out_is_still_dated(claims, tmp_path, monkeypatch):
    changed_codes = Scan.changed_codes
    monkeypatch.setattr(Scan, "changed_codes", lambda scan, month: changed_codes(scan, month).head(0))
    with open_pipeline(claims.study(), tmp_path) as pipeline:
        (change,) = pipeline.drift().result.changes
    assert (str(change.date), change.codes, change.monthly_people) == ("2015-10-01", [], {})


def rate_sums(seed, later_rate):
    """Quarterly dates with unequal weights; the rate is 2% until 2015."""
    rng = np.random.default_rng(seed)
    rows = []
    for day in pd.date_range("2013-01-01", periods=16, freq="QS").date:
        weight = rng.uniform(1, 2, 5000)
        label = rng.random(5000) < (later_rate if day.year >= 2015 else 0.02)
        rows.append((day, label.sum(), weight.sum(), weight @ weight, weight @ label, weight**2 @ label))
    return pl.DataFrame(rows, ["date", "events", "weight", "squares", "outcomes", "outcome_squares"], orient="row")


def test_a_step_in_the_outcome_rate_is_found_and_chance_is_not():
    assert np.mean([bool(clearest_step(rate_sums(seed, 0.02), 180)) for seed in range(100)]) <= 0.07
    step = clearest_step(rate_sums(0, 0.04), 180)
    assert (str(step.date), step.before, step.after) == (
        "2015-04-01",
        pytest.approx(0.02, rel=0.15),
        pytest.approx(0.04, rel=0.15),
    )


def test_the_simulated_shift_is_found_and_named(claims):
    found = stablerisk.drift(claims.study(), claims.workspace)
    changes, last = found["changes"], found["outcome_rate"]["rates"][-1]
    rows = read(stablerisk.cohort(claims.study(), claims.workspace)["cohort"]).query("weight > 0")
    rows = rows[rows.prediction_date.astype(str) == str(last["date"])]
    assert last["rate"] == pytest.approx(np.average(rows.label.astype(bool), weights=rows.weight))
    assert "The outcome's rate" in Path(found["report"]).read_text()
    assert [(str(change["date"]), change["kinds"]) for change in changes] == [("2015-10-01", ["coding", "population"])]
    assert stablerisk.cohort(claims.study(shift="auto"), claims.workspace)["shift"]["date"] == "2015-10-01"


@pytest.mark.parametrize(("shift", "finds_moves"), [("2015-10-01", True), ("2014-10-01", False)])
def test_the_crosswalk_finds_planted_moves_and_no_others(claims, shift, finds_moves):
    with open_pipeline(claims.study(shift={"date": shift}), claims.workspace) as pipeline:
        moves = pipeline.crosswalk(pipeline.study.shift.date, pipeline.study.shift.until).moves
    world = make_world("cardiac", 0)
    planted = {(new, icd.to_icd10(old, 3)[0]) for old, new in zip(world.icd9, world.moved_icd10, strict=True)}
    assert {(move.code, move.predecessor) for move in moves} <= planted
    assert len(moves) >= 8 if finds_moves else not moves
