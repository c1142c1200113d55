"""A line of models: retraining, scoring, rolling back and pruning."""

import json
import re
import shutil
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from upath import UPath

import stablerisk
from stablerisk import InputError
from stablerisk.cli import terminal
from stablerisk.ray_training.model_folder import save_model
from stablerisk.serving.service import Overtaken, Service
from stablerisk.shared.storage.workspace import Workspace
from tests.commands.clinic import clinic_study, write_clinic
from tests.studies import read

FIRST_RUN = "2014-01-15"


@pytest.fixture(scope="module")
def first(engines, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    return root, stablerisk.retrain(clinic_study(write_clinic(root / "claims")), FIRST_RUN, root / "workspace")


@pytest.fixture
def served(first, tmp_path, monkeypatch):
    """The source and its workspace with one promoted model, both moved to the current folder."""
    monkeypatch.chdir(shutil.copytree(first[0], tmp_path / "moved"))
    return clinic_study("claims")


def cohorts():
    return {path.name for path in Path("workspace/cohort").iterdir()}


def spoil(model):
    """Its risks are far too alike. They are not too high, or the run would suspect the data."""
    spoilt = replace(stablerisk.load_model(model), slope=0.2, intercept=-2.7)
    save_model(spoilt, UPath(model))


def test_a_line_of_models(first, served):
    assert (first[1]["action"], first[1]["judged_from"]) == ("promoted", "2013-07-01")
    again = stablerisk.retrain(served, FIRST_RUN)
    model = again["model"]
    assert again["action"] == "up_to_date" and "contest" not in again["ran"]
    second = stablerisk.retrain(served, "2014-02-15")
    assert (second["action"], second["model"]) == ("kept", model)

    spoil(model)
    third = stablerisk.retrain(served, "2014-04-15")
    version = Path(third["model"]).parent.name
    assert third["action"] == "promoted" and third["model"] != model
    names_first = Path(model).parent.name in (Path(third["model"]) / "card.html").read_text()
    assert names_first == (third["contest"]["winner"] == "recalibrated")

    scored = stablerisk.score(served, "2014-05-01")
    risks = read(scored["predictions"])
    assert set(risks.model_version) == {version} and risks.subject_id.is_unique
    assert len(risks) == scored["rows"] > 1000 and 0.02 < risks.probability.mean() < 0.06
    assert scored["retraining"] is None and "as of 2014-04-15 raised an alert" in scored["warnings"][-1]
    for command in (stablerisk.score, stablerisk.retrain):
        with pytest.raises(InputError, match="saw"):
            command(served, "2013-12-01")
    with pytest.raises(InputError, match="in the future"):
        stablerisk.retrain(served, "2215-04-01")

    assert stablerisk.rollback(served)["model"] == model
    assert stablerisk.prune(served, keep=1)["pruned"] == []
    assert stablerisk.prune(served, keep=0)["pruned"] == [version]
    assert {path.name for path in Path(third["model"]).iterdir()} == {"card.html", "manifest.json"}
    assert stablerisk.load_model(model).about["as_of"] == FIRST_RUN
    history = stablerisk.history(served)
    assert [entry["action"] for entry in history["history"]] == ["promoted", "kept", "promoted", "rolled_back"]
    assert "rolled_back" in terminal.describe("history", history)


def test_the_risks_do_not_grow_with_the_histories(first, served):
    """The model saw a year and a half of visits at most, and by the last date people have three years'."""
    events = read(first[1]["events"])
    diabetic = events.subject_id[events.code == "25000"]

    def served_over_true(day):
        risks = read(stablerisk.score(served, day)["predictions"])
        truth = -np.expm1(-180 / np.where(risks.subject_id.isin(diabetic), 1100, 20 * 1100))
        return risks.probability.mean() / truth.mean()

    assert served_over_true("2014-12-31") == pytest.approx(served_over_true("2014-02-01"), rel=0.05)
    assert stablerisk.load_model(first[1]["model"]).vocabulary.history_days == 548


def test_a_condition_that_is_written_only_at_the_start_is_never_forgotten(engines, tmp_path):
    claims = write_clinic(tmp_path / "claims")
    for path in claims.glob("outpatient_*"):
        rows = pd.read_csv(path)
        rows.assign(SVCDATE=rows.SVCDATE.mask(rows.DX1 == 25000, "2012-01-01")).to_csv(path, index=False)
    run = stablerisk.retrain(clinic_study(claims), FIRST_RUN, tmp_path)
    risks = read(stablerisk.score(clinic_study(claims), "2014-12-31", tmp_path)["predictions"])
    is_diabetic = risks.subject_id.isin(read(run["events"]).query("code == '25000'").subject_id)
    assert risks.probability[is_diabetic].mean() > 5 * risks.probability[~is_diabetic].mean()


def test_only_the_cohorts_of_promoted_models_and_of_the_latest_runs_stay(first, served):
    for month in (2, 3, 4):
        latest = stablerisk.retrain(served, date(2014, month, 15))
        scored = stablerisk.score(served, date(2014, month, 15))
    assert {Path(run["cohort"]).parent.name for run in (first[1], latest)} < cohorts()
    assert len(cohorts()) == 4 and len(read(scored["predictions"]))
    assert len(list(Path("workspace/score").iterdir())) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cohort__outcome": {"icd9": ["7242"]}}, "another outcome"),
        ({"cohort__min_age": 60}, "changes cohort.min_age"),
        ({"cohort__require": [{"icd9": ["250"]}]}, "changes cohort.require"),
        ({"cohort__washout_days": 365}, "changes cohort.washout_days"),
        ({"cohort__min_history_days": 0}, "changes cohort.min_history_days"),
    ],
)
def test_a_line_is_for_one_question_and_one_set_of_eligibility_rules(served, change, message):
    with pytest.raises(InputError, match=message):
        stablerisk.score(clinic_study("claims", **change), "2014-02-01")


@pytest.mark.parametrize("same_demographics", [False, True])
def test_another_site_with_the_same_ids_is_refused(served, same_demographics):
    write_clinic("other", seed=1)
    if same_demographics:
        shutil.copy("claims/enrolment.csv", "other")
    for command in (stablerisk.score, stablerisk.retrain):
        with pytest.raises(InputError, match="other data"):
            command(clinic_study("other"), FIRST_RUN)


def test_a_line_survives_files_that_come_and_go(served):
    enrolled = pd.read_csv("claims/enrolment.csv")
    pd.DataFrame({"ENROLID": enrolled.ENROLID, "SVCDATE": "2012-01-02", "DX1": "4659"}).to_csv(
        "claims/outpatient_earlier.csv", index=False
    )
    assert stablerisk.score(served, "2014-02-01")["rows"] > 1000
    for name in ("outpatient_earlier.csv", "outpatient_2012.csv"):
        Path("claims", name).unlink()
    assert stablerisk.score(served, "2014-02-01")["rows"] > 1000


def test_the_unattended_commands_say_what_was_not_read(served):
    Path("claims/extra.csv").write_text("a,b\n1,2\n")
    Path("claims/outpatient_late.csv").write_text("ENROLID,SVCDATE,DX1\n731000000,2014-01-05,4659\n731000000,,4659\n")
    quality = stablerisk.ingest(served)["quality"]
    for command in ("retrain", "score"):
        found = getattr(stablerisk, command)(served, FIRST_RUN)
        said = terminal.describe(command, found)
        assert found["quality"] == quality
        assert "Warning: Not read: extra.csv" in said and "Warning: outpatient_late.csv: 1 rows were rejected" in said
        assert "Claims lag: 0 days" in said


def test_scoring_far_past_the_data_stops(served):
    with pytest.raises(InputError, match="Score as of 2014-12-31"):
        stablerisk.score(served, "2015-01-20")
    pd.read_csv("claims/enrolment.csv").assign(DTEND="2099-12-31").to_csv("claims/enrolment.csv", index=False)
    assert any("The data ends" in warning for warning in stablerisk.score(served, "2015-01-20")["warnings"])
    with pytest.raises(InputError, match="182 days before"):
        stablerisk.score(served, "2015-07-01")


def test_score_says_when_it_ran_a_retraining(served):
    scored = stablerisk.score(clinic_study("claims", name="another"), FIRST_RUN)
    assert scored["retraining"]["action"] == "promoted"
    assert "ran `retrain`" in terminal.describe("score", scored)


def test_a_first_model_that_does_not_beat_chance_is_not_served(engines, tmp_path):
    noise = clinic_study(write_clinic(tmp_path / "noise", hazard_ratio=1))
    found = stablerisk.retrain(noise, FIRST_RUN, tmp_path)
    assert (found["action"], found["model"]) == ("not_promoted", None)
    with pytest.raises(InputError, match="did not beat chance"):
        stablerisk.score(noise, FIRST_RUN, tmp_path)
    assert [entry["action"] for entry in stablerisk.history(noise, tmp_path)["history"]] == ["not_promoted"]
    # It binds the name to nothing.
    better = clinic_study(write_clinic(tmp_path / "claims"), cohort__min_age=30)
    assert stablerisk.retrain(better, FIRST_RUN, tmp_path)["action"] == "promoted"


def test_a_retrained_model_s_card_and_folder(first):
    model = Path(first[1]["model"])
    card = (model / "card.html").read_text()
    assert "<dd>The first model.</dd>" in card and f"known after {FIRST_RUN}" in card
    assert not re.search(r"(Precision|Recall)</td><td>0\.000", card)
    assert first[1]["contest"]["metrics"]["retrained"]["recall"] > 0
    (line,) = first[0].glob(f"workspace/lines/{'?' * 16}.json")
    sampled = json.loads(line.read_text())["sample"][0]["id_hash"]
    assert "731000" not in line.read_text()
    assert not any(sampled.encode() in path.read_bytes() for path in model.iterdir())


def test_nothing_after_the_as_of_date_has_any_effect(claims, tmp_path):
    as_of = date(2016, 2, 10)
    cut = tmp_path / "claims"
    cut.mkdir()
    for path in claims.folder.glob("*.parquet"):
        table = pq.read_table(path).to_pandas()
        if path.stem != "demo":
            table = table[table["DISDATE" if "DISDATE" in table else table.columns[1]] <= as_of]
        if "DTEND" in table:
            table = table.assign(DTEND=table.DTEND.clip(upper=as_of))
        if len(table):
            table.to_parquet(cut / path.name)
    design = {"kind": "landmark", "dates": ["2013-01-01"], "every_months": 6, "horizon_days": 180}
    settings = {"name": "as of", "cohort__design": design, "train__method": "auto"}
    whole = stablerisk.retrain(claims.study(**settings), as_of, claims.workspace)
    known = stablerisk.retrain(claims.study(**settings, source__path=str(cut)), as_of, tmp_path / "workspace")
    assert whole["contest"]["auto"]["chosen"].startswith("crosswalk")
    order = ["subject_id", "prediction_date"]
    pd.testing.assert_frame_equal(
        *(read(run["cohort"]).sort_values(order, ignore_index=True) for run in (whole, known))
    )
    np.testing.assert_allclose(
        *(list(run["contest"]["metrics"]["retrained"].values()) for run in (whole, known)), rtol=1e-3, atol=1e-4
    )


def test_a_run_that_dies_before_its_promotion_is_finished_by_the_next_and_logged_once(served, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = (tmp_path / "mlruns").as_uri()
    study = clinic_study("claims", name="logged", retrain__mlflow=uri)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Service, "record", lambda *_, **__: sys.exit())
        stablerisk.retrain(study, FIRST_RUN)
    assert stablerisk.history(study)["model"] is None
    found = stablerisk.retrain(study, FIRST_RUN)
    assert (found["action"], found["ran"]) == ("promoted", {})
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    (run,) = client.search_runs(client.get_experiment_by_name("logged").experiment_id)
    assert run.data.metrics["retrained/auroc"] == found["contest"]["metrics"]["retrained"]["auroc"]
    assert stablerisk.load_model(client.download_artifacts(run.info.run_id, "model")).about["as_of"] == FIRST_RUN
    from mlflow import pyfunc

    folder = Path(client.download_artifacts(run.info.run_id, "model"))
    assert not list(folder.rglob("*.pkl"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    logged = pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    subjects = read(found["subjects"])[["subject_id", "sex", "birth_date"]][:50]
    events = read(found["events"]).merge(subjects[["subject_id"]][1:])
    risks = stablerisk.load_model(found["model"]).predict(events, subjects, FIRST_RUN)
    pd.testing.assert_frame_equal(logged.predict({"events": events, "subjects": subjects, "as_of": FIRST_RUN}), risks)
    pd.testing.assert_frame_equal(logged.predict(subjects.merge(events, "left").assign(as_of=FIRST_RUN)), risks)


@pytest.mark.parametrize("uri", ["file:{}/mlruns", "dbfs:/mlruns"])
def test_an_address_that_mlflow_refuses_stops_the_run_before_any_work(tmp_path, monkeypatch, uri):
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE", raising=False)
    with pytest.raises(InputError, match="retrain.mlflow"):
        stablerisk.retrain(clinic_study("absent", retrain__mlflow=uri.format(tmp_path)), FIRST_RUN, tmp_path)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"kind": "case_control", "window_days": 90}, "no absolute risk"),
        ({"kind": "table", "file": "rows.csv", "horizon_days": 30}, "on a schedule"),
    ],
)
def test_only_a_landmark_design_is_served(tmp_path, design, message):
    for command in (stablerisk.score, stablerisk.retrain):
        with pytest.raises(InputError, match=message):
            command(clinic_study("absent", cohort__design=design), FIRST_RUN, tmp_path)


def test_pruning_keeps_the_model_that_a_rollback_needs(served):
    service = Service(Workspace("workspace"), served.name)
    oldest = service.model_path()
    for version in "bc":
        shutil.copytree(oldest, service.model_folder(version))
        service.record(date(2014, 2, 1), "promoted", version, "", "")
    service.roll_back()
    assert stablerisk.prune(served, keep=1)["pruned"] == ["c"]
    assert stablerisk.rollback(served)["model"] == oldest


@pytest.mark.parametrize("lost", ["lines/*.json", "service/*/*.parquet"])
def test_a_damaged_record_of_the_line_is_refused_with_the_remedy(served, lost):
    for path in Path("workspace").glob(lost):
        path.write_text("{")
    with pytest.raises(InputError, match="Restore"):
        stablerisk.score(served, FIRST_RUN)


def test_of_two_promotions_from_one_history_only_the_first_stands(tmp_path):
    for round_number in range(2):
        ours = Service(Workspace(tmp_path), "study")
        theirs = Service(Workspace(tmp_path), "study")
        ours.record(date(2016, 1, 1), "promoted", f"ours{round_number}", "", "")
        with pytest.raises(Overtaken):
            theirs.record(date(2016, 1, 1), "promoted", "theirs", "", "")
    assert [entry.version for entry in Service(Workspace(tmp_path), "study").entries] == ["ours0", "ours1"]
