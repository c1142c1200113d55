"""One model of a known risk, as its user meets it: its figures, its factors, its folder and `predict`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import stablerisk
from stablerisk import InputError
from tests.commands.clinic import clinic_study, write_clinic
from tests.studies import make_study, read

PATIENTS = 12_000
DATES = ["2013-01-01", "2013-07-01", "2014-01-01"]
# Each is one person's, and maps to the ICD-10 category beside it.
RARE_CODES = {"0200": "A20", "0300": "A30", "0840": "B50", "2770": "E84", "7580": "Q90"}


def write_claims(folder):
    """Diabetes, at ten visits, triples the odds of heart failure, and one hip fracture raises them by half."""
    rng = np.random.default_rng(0)
    ids = np.arange(PATIENTS)
    diabetes, fracture, anxiety, surgery = rng.random((4, PATIENTS)) < 0.3
    risk = expit(-2 + np.log(3) * diabetes + np.log(1.5) * fracture)
    half_years = rng.geometric(risk) - 1
    visits = [(ids.repeat(2), "4659"), (ids[diabetes].repeat(10), "250"), (ids[fracture], "8208")]
    visits += [(ids[anxiety], "300"), (ids[surgery], "V4589")]
    visits += [(ids[number].repeat(20), code) for number, code in enumerate(RARE_CODES)]
    earlier = [pd.DataFrame({"ENROLID": who, "day": rng.integers(365, size=len(who)), "DX1": dx}) for who, dx in visits]
    later = pd.DataFrame({"ENROLID": ids.repeat(4), "day": rng.integers(365, 1096, 4 * PATIENTS), "DX1": "4659"})
    onsets = pd.DataFrame({"ENROLID": ids, "day": 400 + 182 * half_years, "DX1": "4280"}).query("day < 1096")
    claims = pd.concat([*earlier, later, onsets])
    claims["SVCDATE"] = pd.Timestamp(2012, 1, 1) + pd.to_timedelta(claims.pop("day"), "D")
    claims.to_csv(folder / "outpatient.csv", index=False)
    people = {"ENROLID": ids, "DOBYR": rng.integers(1940, 1975, PATIENTS), "SEX": rng.integers(1, 3, PATIENTS)}
    spell = {"DTSTART": "2012-01-01", "DTEND": "2014-12-31"}
    pd.DataFrame(people | spell).to_csv(folder / "enrolment.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def site(engines, tmp_path_factory):
    folder = write_claims(tmp_path_factory.mktemp("claims"))
    return make_study(folder, {"cohort.design.dates": DATES}), tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="module")
def trained(site):
    return stablerisk.train(*site)


@pytest.fixture(scope="module")
def factors(site):
    return pd.DataFrame(stablerisk.explain(*site)["factors"]).query("group == 'all'").set_index("feature")


@pytest.fixture(scope="module")
def frames(trained):
    subjects = read(trained["subjects"])[:150]
    return read(trained["events"]).merge(subjects[["subject_id"]]), subjects


def test_the_last_date_is_never_fitted_on(trained):
    rows = read(trained["cohort"])
    assert set(rows.split[rows.prediction_date.astype(str) == DATES[-1]].dropna()) == {"test_post"}


def test_auroc_compares_the_subjects_of_one_date(trained):
    by_date = (
        read(trained["predictions"]).query("split == 'test_pre'").astype({"label": int}).groupby("prediction_date")
    )
    aurocs = [roc_auc_score(rows.label, rows.probability) for _, rows in by_date]
    pairs = by_date.label.sum() * (by_date.size() - by_date.label.sum())
    assert trained["metrics"]["test_pre"]["auroc"] == pytest.approx(np.average(aurocs, weights=pairs), abs=1e-4)


def test_a_condition_of_many_visits_outranks_a_weaker_one_of_a_single_visit(factors):
    assert [feature[:2] for feature in factors.index[:2]] == ["E1", "S7"]


def test_a_short_code_has_its_usual_meaning(factors):
    assert {"E11", "F41"} <= set(factors.index)


def test_a_factor_has_its_category_s_official_title(factors):
    assert "Other postprocedural states" in factors.description["Z98"]


def test_the_folder_names_no_code_of_a_single_person(trained):
    written = "".join(path.read_text() for path in Path(trained["model"]).glob("*.json"))
    assert '"S72"' in written
    assert [category for category in RARE_CODES.values() if f'"{category}"' in written] == []


def test_a_model_whose_last_bytes_were_zeroed_does_not_open(trained, tmp_path):
    (weights,) = shutil.copytree(trained["model"], tmp_path / "model").glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match="damaged"):
        stablerisk.load_model(tmp_path / "model")


@pytest.mark.parametrize("spelling", [{"system": "ICD-9-CM"}, {"system": "icd"}])
def test_predict_reads_frames_as_ingest_reads_files(trained, frames, spelling):
    events, subjects = frames
    model = stablerisk.load_model(trained["model"])
    respelt = model.predict(events.assign(**spelling), subjects, DATES[-1])
    np.testing.assert_allclose(respelt.probability, model.predict(events, subjects, DATES[-1]).probability)


@pytest.mark.parametrize(("column", "value", "cause"), [("subject_id", "someone", "ids"), ("kind", "dx", "kind")])
def test_predict_refuses_what_matches_nothing(trained, frames, column, value, cause):
    events, subjects = frames
    with pytest.raises(InputError, match=cause):
        stablerisk.load_model(trained["model"]).predict(events.assign(**{column: value}), subjects, DATES[-1])


def test_concare_can_be_fine_tuned(engines, tmp_path):
    settings = {"train__backbone": "concare", "train__method": "finetune", "train__epochs": 1, "train__hidden": 8}
    shift = {"date": "2013-06-01", "adapt_until": "2014-01-31"}
    study = clinic_study(write_clinic(tmp_path / "claims", patients=600), shift=shift, **settings)
    assert read(stablerisk.train(study, tmp_path)["predictions"]).probability.between(0, 1).all()
