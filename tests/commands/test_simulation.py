import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stablerisk
from stablerisk import InputError
from stablerisk.cli.commands import app
from stablerisk.shared.days import day_number
from stablerisk.simulation.patients import chunks, true_risk
from stablerisk.simulation.populations import Simulation
from tests.studies import make_study, read


@pytest.mark.parametrize(("population", "outcome", "days"), [("cardiac", "heart_failure", 730), ("liver", "hcc", 3650)])
def test_the_true_risk_is_the_rate_at_which_patients_are_diagnosed(population, outcome, days):
    simulation, on = Simulation(population=population, shifts=["outcome"]), date(2015, 1, 1)
    patients, risk = next(chunks(simulation)), true_risk(simulation, outcome, on, days)
    diagnosed = patients.courses[0].diagnosed
    happened = ((diagnosed <= day_number(on) + days) & (diagnosed <= patients.death))[
        np.isin(patients.id, risk.index.astype(int))
    ]
    for rows in (risk > risk.median(), risk <= risk.median()):
        assert happened[rows].sum() == pytest.approx(risk[rows].sum(), abs=3.5 * risk[rows].sum() ** 0.5)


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
