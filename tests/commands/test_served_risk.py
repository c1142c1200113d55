"""What the public commands serve and report, against what the simulator knows to be true."""

import numpy as np
import pandas as pd
import pytest

import stablerisk
from benchmarks.served_risk import SITUATIONS, errors_by_season, reported_and_replayed_auroc, served, study_of
from tests.studies import make_study, read

# Some 1,000 outcomes to fit on. Chance moves the mean risk by about 4%, so not every seed would pass at these sizes:
# the benchmark, with more patients, tells a fault from bad luck.
PATIENTS = 20_000


def scored(name, work, patients=PATIENTS):
    return served(SITUATIONS[name], work, patients, "logistic", "none")


def ratio(scores):
    return scores.probability.mean() / scores.truth.mean()


@pytest.mark.parametrize(
    ("name", "patients"),
    [
        ("lag_without_paid_dates", PATIENTS),
        ("already_ill", PATIENTS),
        ("no_enrolment", PATIENTS),
        ("admissions_only", 100_000),
    ],
)
def test_mean_served_risk_is_within_a_tenth_of_the_truth(engines, tmp_path, name, patients):
    assert ratio(scored(name, tmp_path, patients)) == pytest.approx(1, abs=0.1)


def test_every_situation_at_once(engines, tmp_path):
    assert ratio(scored("all_without_enrolment", tmp_path, 150_000)) == pytest.approx(1, abs=0.1)


def test_late_claims_move_neither_the_served_risk_nor_the_reported_auroc(engines, tmp_path):
    assert ratio(scored("lag", tmp_path)) == pytest.approx(1, abs=0.1)
    reported, replayed = reported_and_replayed_auroc(tmp_path, PATIENTS, "logistic", "none")
    assert reported == pytest.approx(replayed, abs=0.01)


def test_one_stray_claim_does_not_move_the_end_of_the_data(engines, tmp_path):
    assert ratio(scored("stray_claim", tmp_path)) == pytest.approx(1, abs=0.1)
    study = study_of(SITUATIONS["stray_claim"], tmp_path / "claims", "logistic", "none")
    with pytest.raises(stablerisk.InputError, match="ends on 2017-(09-30|10-01)"):
        stablerisk.score(study, "2017-12-31", tmp_path / "workspace")


def test_a_code_whose_holders_leave_sooner_is_no_risk_factor(engines, tmp_path):
    scores = scored("leaving_by_record", tmp_path, 50_000)
    assert ratio(scores) == pytest.approx(1, abs=0.1)
    assert ratio(scores[scores.jobless]) == pytest.approx(ratio(scores[~scores.jobless]), abs=0.1)


def write_seasonal_clinic(folder, patients=30_000):
    """Each half-year's true risk, for those still free of the outcome: 1.5 times as high until July."""
    rng = np.random.default_rng(0)
    diabetic = rng.random(patients) < 0.3
    risks = np.outer([0.09, 0.06] * 3, np.where(diabetic, 2, 1))
    strikes = rng.random(risks.shape) < risks
    starts = pd.date_range("2012-01-01", periods=len(risks), freq="6MS").to_numpy()
    cases = np.flatnonzero(strikes.any(axis=0))
    onsets = starts[strikes.argmax(axis=0)[cases]] + rng.integers(1, 181, len(cases)).astype("timedelta64[D]")
    visitors = np.arange(patients).repeat(6)
    days = np.datetime64("2011-01-01") + rng.integers(4 * 365 + 1, size=len(visitors))
    visits = pd.DataFrame({"ENROLID": visitors, "SVCDATE": days, "DX1": np.where(diabetic[visitors], "25000", "4659")})
    folder.mkdir()
    outcomes = pd.DataFrame({"ENROLID": cases, "SVCDATE": onsets, "DX1": "4280"})
    pd.concat([visits, outcomes]).to_csv(folder / "outpat.csv", index=False)
    spells = {"ENROLID": range(patients), "DTSTART": "2011-01-01", "DTEND": "2014-12-31"}
    pd.DataFrame(spells).to_csv(folder / "enroll.csv", index=False)
    return pd.DataFrame(risks, starts)


def test_retraining_through_the_seasons_is_no_worse_than_a_constant(engines, tmp_path):
    risks = write_seasonal_clinic(tmp_path / "claims")
    design = {"kind": "landmark", "dates": ["2012-01-01"], "every_months": 6, "horizon_days": 180}
    study = make_study(tmp_path / "claims", {"cohort.design": design, "features.demographics": []})
    days = []
    for day in risks.index[-4:]:
        stablerisk.retrain(study, day.date(), tmp_path / "workspace")
        scores = read(stablerisk.score(study, day.date(), tmp_path / "workspace")["predictions"])
        days.append(scores.assign(day=day, truth=risks.loc[day].to_numpy()[scores.subject_id.astype(int)]))
    error, of_the_best_constant = errors_by_season(pd.concat(days))
    # The best constant knows the true mean, which a fit only estimates. Last season's rate has twice its error.
    assert error < 1.25 * of_the_best_constant
    assert ratio(pd.concat(days)) == pytest.approx(1, abs=0.1)


def test_the_first_of_two_codes_does_not_give_the_second_away(engines, tmp_path):
    rng = np.random.default_rng(0)
    count = 12_000
    subject = np.repeat(np.arange(count), rng.poisson(12, count))
    day = rng.integers(4 * 365, size=len(subject))
    # The onset is chance alone. From then on, every other visit has the code.
    ill = (day > rng.exponential(8 * 365, count)[subject]) & (rng.random(len(day)) < 0.5)
    codes = np.where(ill, "41401", rng.choice(["4011", "2724", "25000", "7242", "4659"], len(day)))
    claims = {"ENROLID": subject, "SVCDATE": np.datetime64("2011-01-01") + day, "DX1": codes}
    (tmp_path / "claims").mkdir()
    pd.DataFrame(claims).to_csv(tmp_path / "claims" / "outpat.csv", index=False)
    spells = {"ENROLID": range(count), "DTSTART": "2011-01-01", "DTEND": "2014-12-31"}
    pd.DataFrame(spells).to_csv(tmp_path / "claims" / "enroll.csv", index=False)
    changes = {
        "cohort.outcome": {"set": "cad", "count": 2, "days_apart": 30},
        "cohort.design": {"kind": "landmark", "dates": ["2012-01-01", "2013-01-01"], "horizon_days": 700},
        "features.demographics": [],
    }
    found = stablerisk.train(make_study(tmp_path / "claims", changes), tmp_path / "workspace")
    assert found["metrics"]["test_pre"]["auroc"] == pytest.approx(0.5, abs=0.06)
