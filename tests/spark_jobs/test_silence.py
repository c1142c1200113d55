"""Follow-up without enrolment, against a known risk and known departures."""

import numpy as np
import pandas as pd
import pytest

import stablerisk
from tests.studies import make_study, read

PATIENTS = 12_000
DAYS = 5 * 365
DATE = 3 * 365
RISK = 0.2


def cohort_of(folder, episodes_a_year, visits_an_episode, years_to_leave, changes=()):
    """Care comes in episodes, at each subject's own rate. The outcome has nothing to do with care or leaving."""
    rng = np.random.default_rng(0)
    leaves = rng.exponential(years_to_leave * 365, PATIENTS)
    episodes = np.arange(PATIENTS).repeat(rng.poisson(rng.gamma(3, episodes_a_year / 3, PATIENTS) * DAYS / 365))
    lengths = rng.geometric(1 / visits_an_episode, len(episodes))
    days = rng.uniform(-60, DAYS, len(episodes)).repeat(lengths) + rng.uniform(0, 60, lengths.sum())
    visits = pd.DataFrame({"ENROLID": episodes.repeat(lengths), "day": days, "DX1": "4659"})
    cases = np.flatnonzero(rng.random(PATIENTS) < RISK)
    outcomes = pd.DataFrame({"ENROLID": cases, "day": DATE + rng.uniform(1, 365, len(cases)), "DX1": "4280"})
    claims = pd.concat([visits, outcomes])
    claims = claims[claims.day.between(0, np.minimum(leaves[claims.ENROLID], DAYS))]
    claims["SVCDATE"] = np.datetime64("2010-01-01") + claims.pop("day").to_numpy().astype(int)
    (folder / "claims").mkdir()
    claims.to_csv(folder / "claims/outpat.csv", index=False)
    deaths = {"ENROLID": [0], "ADMDATE": "2014-06-01", "DISDATE": "2014-06-02", "DX1": "4659", "DSTATUS": "20"}
    pd.DataFrame(deaths).to_csv(folder / "claims/inpat.csv", index=False)
    design = {"kind": "landmark", "dates": [str(np.datetime64("2010-01-01") + DATE)], "horizon_days": 365}
    study = make_study(folder / "claims", {"cohort.design": design, "retrain.claims_lag_days": 0} | dict(changes))
    rows = read(stablerisk.cohort(study, folder / "workspace")["cohort"])
    return rows.assign(has_left=leaves[rows.subject_id.astype(int)] < DATE + 365)


def weighted_risk(rows):
    return np.average(rows.event == "outcome", weights=rows.weight)


@pytest.mark.parametrize(("episodes_a_year", "visits_an_episode"), [(6, 1), (3, 3)])
def test_the_censored_stand_for_those_who_left(engines, tmp_path, episodes_a_year, visits_an_episode):
    rows = cohort_of(tmp_path, episodes_a_year, visits_an_episode, years_to_leave=4)
    assert (rows.event == "outcome").mean() < 0.8 * RISK
    assert weighted_risk(rows) == pytest.approx(RISK, rel=0.1)
    assert (rows.event == "censored").mean() == pytest.approx((rows.has_left & (rows.event != "outcome")).mean(), 0.15)


@pytest.mark.parametrize(("episodes_a_year", "visits_an_episode"), [(0.3, 1), (0.5, 6), (3, 3)])
def test_rare_or_bursty_care_is_not_taken_for_leaving(engines, tmp_path, episodes_a_year, visits_an_episode):
    rows = cohort_of(tmp_path, episodes_a_year, visits_an_episode, years_to_leave=1e9)
    assert (rows.event == "censored").mean() < 0.02


def test_silence_censors_no_one_when_the_outcome_is_death(engines, tmp_path):
    assert "censored" not in set(cohort_of(tmp_path, 6, 1, 4, {"cohort.outcome": "death"}).event)
