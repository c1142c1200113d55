import json
import zlib
from datetime import date

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stablerisk
from stablerisk import InputError
from stablerisk.cli.commands import app
from stablerisk.shared.days import day_number
from stablerisk.simulation.claims import claims_tables
from stablerisk.simulation.patients import chunks, true_risk
from stablerisk.simulation.populations import Simulation
from tests.studies import make_study, read


def tables_of(**settings):
    simulation = Simulation(**{"patients": 4000} | settings)
    return {name: table.to_pandas() for name, table in claims_tables(simulation, next(chunks(simulation))).items()}


def days(later, earlier):
    return (pd.to_datetime(later) - pd.to_datetime(earlier)).dt.days


@pytest.mark.parametrize(
    ("settings", "outcome", "horizon"),
    [
        ({"shifts": ["outcome"]}, "heart_failure", 730),
        ({"shifts": ["population", "outcome"], "harsh": True, "shift_months": 12}, "heart_failure", 730),
        ({"population": "liver", "shifts": ["outcome"]}, "hcc", 3650),
        ({"seasons": True, "already_ill": 0.1, "leaving_by_record": True}, "heart_failure", 180),
        ({"turnover": False, "death_rate": 0.2}, "stroke", 730),
    ],
)
def test_the_true_risk_is_the_rate_at_which_patients_are_diagnosed(settings, outcome, horizon):
    simulation = Simulation(**settings)
    on = date(2015, 1, 1)
    patients = next(chunks(simulation))
    risk = true_risk(simulation, outcome, on, horizon, steps=20, knows_onset="seasons" not in settings)
    diagnosed = next(course.diagnosed for course in patients.courses if course.outcome.name == outcome)
    happened = (diagnosed <= day_number(on) + horizon) & (diagnosed <= patients.death)
    happened = happened[np.isin(patients.id, risk.index.astype(int))]
    for rows in (risk > risk.median(), risk <= risk.median()):
        assert happened[rows].sum() == pytest.approx(risk[rows].sum(), abs=3.5 * risk[rows].sum() ** 0.5)


def test_a_seed_gives_the_visits_and_codes_that_the_documented_figures_rest_on():
    tables = tables_of(patients=3000, shifts=["population", "coding", "outcome"])
    visits = pd.concat([tables["outpat"], tables["inpat"].rename(columns={"DISDATE": "SVCDATE"})])
    visits = visits[["ENROLID", "SVCDATE", *(f"DX{n}" for n in range(1, 9))]].sort_values(["ENROLID", "SVCDATE"])
    assert zlib.crc32(visits.to_csv(index=False).encode()) == 659281537


def test_a_harsh_and_gradual_change_of_coding_moves_codes_alone_and_month_by_month():
    plain = tables_of()["outpat"]
    pd.testing.assert_frame_equal(tables_of(harsh=True, shift_months=12)["outpat"], plain)
    shifted = tables_of(shifts=["coding"], harsh=True, shift_months=12)["outpat"]
    pd.testing.assert_frame_equal(shifted[["ENROLID", "SVCDATE"]], plain[["ENROLID", "SVCDATE"]])
    moved = (shifted.DX1 != plain.DX1).groupby(pd.to_datetime(plain.SVCDATE).dt.to_period("Q")).mean()
    assert moved[:"2015Q3"].max() == 0
    assert moved["2017Q1"] > 0.4
    assert (moved["2015Q4":"2016Q4"] / moved["2017Q1"]).tolist() == pytest.approx(
        [1 / 8, 3 / 8, 5 / 8, 7 / 8, 1], abs=0.06
    )


def test_seasons_make_diagnoses_half_again_as_common_until_july():
    diagnosed = np.concatenate([each.diagnosed for each in next(chunks(Simulation(seasons=True))).courses])
    when = pd.to_datetime(diagnosed[diagnosed < 20_000], unit="D")
    when = when[(when >= "2018-04-01") & (when < "2024-04-01")]
    assert (when.month <= 6).sum() / 181.25 / ((when.month > 6).sum() / 184) == pytest.approx(1.5, abs=0.08)


def test_a_late_extract_is_the_whole_one_less_what_was_not_yet_paid():
    whole = tables_of(payment_lag_days=45)["outpat"]
    early = tables_of(payment_lag_days=45, extract_date="2015-03-31", paid_dates=False)
    paid = whole[date(2015, 3, 31) >= whole.PDDATE]
    pd.testing.assert_frame_equal(early["outpat"], paid.drop(columns="PDDATE").reset_index(drop=True))
    assert days(whole.PDDATE, whole.SVCDATE)[date(2016, 1, 1) > whole.SVCDATE].mean() == pytest.approx(45, abs=1)
    assert early["enroll"].DTEND.max() == date(2015, 3, 31)


def test_those_who_lose_their_job_leave_sooner_at_the_same_risk():
    simulation = Simulation(leaving_by_record=True)
    patients = next(chunks(simulation))
    day = day_number(date(2015, 1, 1))
    members = pd.DataFrame({"jobless": patients.job_loss <= day, "left": patients.end < day + 365}, patients.id)
    members["risk"] = true_risk(simulation, "heart_failure", date(2015, 1, 1), 365, steps=4, knows_onset=False).rename(
        int
    )
    groups = members[(patients.start <= day - 730) & (patients.end >= day)].groupby("jobless").mean()
    assert groups.left[True] == pytest.approx(0.6, abs=0.04)
    assert groups.left[False] < 0.25
    assert groups.risk[True] == pytest.approx(groups.risk[False], rel=0.1)


def test_stays_are_followed_by_transfers_and_readmissions_and_some_end_in_death():
    tables = tables_of(death_rate=0.05)
    stays = tables["inpat"].merge(tables["demo"])
    gap = days(stays.groupby("ENROLID").ADMDATE.shift(-1), stays.DISDATE)
    assert set(gap[stays.DSTATUS == "02"]) == {0}
    assert 0.05 < gap.between(2, 30).mean() < 0.2
    assert (stays.DSTATUS == "20").any()
    assert ((stays.DSTATUS == "20") == (stays.DISDATE == stays.DEATHDT)).all()


def test_reversed_claims_leave_the_amounts_as_they_were():
    plain = tables_of()["outpat"]
    with_errors = tables_of(reversed_share=0.02)["outpat"]
    assert (with_errors.NETPAY < 0).sum() == (len(with_errors) - len(plain)) / 2 > 0
    assert with_errors.NETPAY.sum() == pytest.approx(plain.NETPAY.sum())


def test_the_switches_reach_the_files_from_the_command_line(tmp_path):
    switches = "--no-enrolment --no-paid-dates --admissions-only --death-rate 0.1 --extract-date 2013-06-30"
    CliRunner().invoke(app, ["simulate", str(tmp_path), "--patients=300", *switches.split()])
    assert sorted(path.stem for path in tmp_path.glob("*.csv")) == ["demo", "inpat12", "inpat13"]
    assert "PDDATE" not in (tmp_path / "inpat12.csv").read_text()
    with pytest.raises(InputError, match="extract_date: .* 2012 to 2017"):
        stablerisk.simulate(tmp_path, extract_date="2020-01-01")


def test_simulating_never_overwrites_other_files(tmp_path):
    (tmp_path / "demo.csv").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        stablerisk.simulate(tmp_path, patients=10)
    assert (tmp_path / "demo.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("given", "planted"),
    [([], []), (["none"], []), (["coding, outcome"], ["coding", "outcome"]), (["coding", "outcome"],) * 2],
)
def test_every_shift_on_the_command_line_is_planted(tmp_path, given, planted):
    CliRunner().invoke(app, ["simulate", str(tmp_path), "--patients=10", *(f"--shift={each}" for each in given)])
    assert json.loads((tmp_path / "SIMULATED.json").read_text())["settings"]["shifts"] == planted


def test_under_heavy_censoring_mean_predicted_risk_is_within_a_tenth_of_the_truth(engines, tmp_path):
    settings, dates = (
        {"patients": 120_000, "stay_years": 1.0, "format": "parquet"},
        [date(year, 7, 1) for year in (2012, 2013, 2014, 2015)],
    )
    stablerisk.simulate(tmp_path / "claims", **settings)
    changes = {"cohort.design": {"kind": "landmark", "dates": dates, "horizon_days": 730}, "source.ignore": ["drug*"]}
    scores = read(stablerisk.train(make_study(tmp_path / "claims", changes), tmp_path / "workspace")["predictions"])
    # A few were diagnosed before the data opens, and have no risk of a first diagnosis to compare with.
    truth = pd.concat({day: true_risk(Simulation(**settings), "heart_failure", day, 730, 12) for day in dates})
    scores = scores.join(truth.rename("truth"), ["prediction_date", "subject_id"], how="inner")
    assert scores.label.isna().mean() > 0.75
    assert scores.probability.mean() == pytest.approx(scores.truth.mean(), rel=0.1)
    assert scores.label.dropna().mean() > 2 * scores.truth.mean()
