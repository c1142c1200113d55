"""Comparisons with scores, `validate`, `dataset` and MLflow's `pyfunc`, through the commands."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import stablerisk
from stablerisk import InputError
from stablerisk.cli import terminal
from stablerisk.cli.commands import app
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages import validation
from stablerisk.shared.stages.validation import RecalibrateRequest
from stablerisk.shared.study.file import with_overrides
from tests.commands.clinic import clinic_study, write_clinic
from tests.ray_training.rows import on_two_workers
from tests.studies import read
from tests.without_ray import WITHOUT_RAY

DAY = "2013-06-01"
STORED = Path(__file__).parent / "stored/0.2.0"


def on(*dates):
    return {"kind": "landmark", "dates": list(dates), "horizon_days": 365}


def study_of(claims, **changes):
    return clinic_study(claims, **{"cohort__design": on(DAY), "evaluate__capacity": 0.2} | changes)


@pytest.fixture(scope="module")
def root(engines, tmp_path_factory):
    root = tmp_path_factory.mktemp("evidence")
    write_clinic(root / "first")
    write_clinic(root / "second", seed=1, patients=4000, hazard_ratio=3)
    return root


@pytest.fixture(scope="module")
def trained(root):
    """Everyone has a score of 9 the day after the row's date, and a tenth have no other."""
    ids = pd.Series(731_000_000 + 13 * np.arange(3000))
    dated = [("2012-01-01", ids[300:], 5), (DAY, ids[300:], ids % 7), ("2013-06-02", ids, 9)]
    scores = pd.concat(pd.DataFrame({"Member": who, "On": day, "RAF": value}, who.index) for day, who, value in dated)
    scores.to_csv(root / "raf.csv", index=False)
    own = {"file": str(root / "raf.csv"), "subject": "Member", "date": "On", "value": "RAF"}
    cut = {"features__max_visits": 2, "features__code_length": 1}
    return stablerisk.train(study_of(root / "first", evaluate__scores=["charlson", own], **cut), root / "a")


@pytest.fixture(scope="module")
def model(root):
    """Away from its workspace."""
    return shutil.copytree(stablerisk.train(study_of(root / "first"), root / "a")["model"], root / "model")


def test_scores_are_as_known_on_the_date_whatever_the_model_reads(trained):
    rows = read(trained["predictions"]).query("split == 'test_pre'")
    events = read(trained["events"])
    diabetic = events.subject_id[(events.code == "25000") & (pd.to_datetime(events.date) <= DAY)]
    compared = trained["comparisons"]["test_pre"]
    assert list(compared) == ["age and sex", "charlson", "charlson with age and sex", "RAF"]
    assert compared["charlson"]["score"]["auroc"] == pytest.approx(
        roc_auc_score(rows.label, rows.subject_id.isin(diabetic))
    )
    scored = rows[rows.subject_id.astype(int) >= 731_000_000 + 13 * 300]
    assert compared["RAF"]["rows_without"] == len(rows) - len(scored)
    theirs = roc_auc_score(scored.label, scored.subject_id.astype(int) % 7)
    assert compared["RAF"]["lead"]["auroc"] == pytest.approx(roc_auc_score(scored.label, scored.probability) - theirs)


def test_the_terminal_report_and_card_show_the_evidence(trained):
    said = terminal.describe("train", trained)
    assert "riskiest 20%" in said and "rows lack the score 'RAF'" in said and "Women" in said
    for page in (Path(trained["report"]), Path(trained["model"]) / "card.html"):
        assert all(
            words in page.read_text() for words in ("riskiest 20%", "Charlson with age", "rows lack it", "Women")
        )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("731000013,2013-01-01,high", "VALUE is not a number"),
        ("731000013,01/02/2013,1", "month or the day first"),
        ("0731000013,2013-01-01,1", "ids are spelled"),
        ("\n".join(f"{731_000_000 + 13 * (n // 2)},2013-01-01,{n}" for n in range(20)), "one value a day"),
    ],
    ids=["words", "dates", "ids", "twice"],
)
def test_a_score_file_that_could_mislead_is_refused(root, trained, tmp_path, lines, message):
    (tmp_path / "score.csv").write_text(f"subject_id,date,value\n{lines}\n")
    with pytest.raises(InputError, match=message):
        stablerisk.cohort(study_of(root / "first", evaluate__scores={"file": tmp_path / "score.csv"}), root / "a")


def test_a_folder_is_validated_and_recalibrated_at_another_site(root, model):
    found = stablerisk.validate(study_of(root / "second"), model, root / "b", recalibrate=True)
    rows = read(found["predictions"]).merge(read(found["cohort"])[["subject_id", "split_hash"]])
    frames = read(found["events"]), read(found["subjects"])
    old, new = (
        stablerisk.load_model(each).predict(*frames, DAY).set_index("subject_id").probability[rows.subject_id]
        for each in (model, found["model"])
    )
    assert len(rows) == found["attrition"][-1]["rows"]
    np.testing.assert_allclose(rows.probability, old, rtol=1e-4)
    assert found["metrics"]["auroc"] == pytest.approx(roc_auc_score(rows.label, rows.probability))

    is_fitting = (rows.split_hash < 0.8).to_numpy()
    line = found["recalibration"]
    oracle = LogisticRegression(C=1e9, tol=1e-9).fit(logit(old[is_fitting]).to_frame(), rows.label[is_fitting])
    assert [line["intercept"], line["slope"]] == pytest.approx([*oracle.intercept_, *oracle.coef_[0]], abs=1e-3)
    errors = (new.to_numpy() - rows.label)[~is_fitting]
    assert line["after"]["brier"] == pytest.approx((errors**2).mean(), rel=1e-4)
    assert line["lead"]["brier"] < 0

    outcome = next(each for each in found["populations"]["overall"] if each["name"] == "With the outcome")
    assert outcome["here"] == pytest.approx(rows.label.mean(), rel=0.01) and outcome["standardised"] > 0.1
    assert "On other subjects" in terminal.describe("validate", found)
    assert "Recalibrated" in (Path(found["model"]) / "card.html").read_text()
    for path in [Path(found["report"]), *Path(found["model"]).glob("*.json")]:
        assert not re.search(r"\b731\d{6}\b", path.read_text())
    again = stablerisk.validate(study_of(root / "second"), found["model"], root / "b")
    assert again["rows_left_out"] == is_fitting.sum()
    assert again["metrics"]["brier"] == pytest.approx(line["after"]["brier"])


def test_a_copy_of_the_model_s_own_source_is_recognised_though_it_has_grown(root, model, tmp_path):
    """The second site, whose ids are the same, has no row left out in the test above."""
    copy = shutil.copytree(root / "first", tmp_path / "copy")
    for path in write_clinic(tmp_path / "new", seed=2, patients=1500).iterdir():
        newcomers = pd.read_csv(path, dtype=str).assign(ENROLID=lambda rows: "5" + rows.ENROLID)
        newcomers.to_csv(copy / path.name, mode="a", header=False, index=False)
    found = stablerisk.validate(study_of(copy, cohort__design=on("2013-09-01")), model, tmp_path / "workspace")
    fitted_on = read(stablerisk.cohort(study_of(root / "first"), root / "a")["cohort"]).query("split != 'test_pre'")
    assert found["rows_left_out"] and not read(found["predictions"]).subject_id.isin(fitted_on.subject_id).any()


def test_a_model_in_service_keeps_its_care_inputs_in_a_study_without_them(root, tmp_path):
    study = study_of(root / "first", name="care", cohort__design=on("2013-01-01", DAY))
    served = stablerisk.retrain(study, "2014-06-30", root / "a")
    assert any(name.startswith("care:") for name in stablerisk.load_model(served["model"]).vocabulary.numbers)
    judged = []
    for derived in (["care"], []):
        workspace = shutil.copytree(root / "a", tmp_path / str(len(derived)))
        changed = with_overrides(study, {"features.derived": derived})
        judged.append(stablerisk.retrain(changed, "2014-12-31", workspace)["contest"]["metrics"]["in service"])
    assert judged[0]["brier"] == judged[1]["brier"]


def test_a_folder_s_population_rests_on_no_few_people(engines, tmp_path):
    claims = write_clinic(tmp_path / "claims", patients=900)
    people = pd.read_csv(claims / "enrolment.csv")
    people.loc[:7, "DOBYR"] = 1920
    people.to_csv(claims / "enrolment.csv", index=False)
    with (claims / "outpatient_2013.csv").open("a") as file:
        file.writelines(f"{who},2770,2013-02-01\n" for who in people.ENROLID[:10])
    folder = Path(stablerisk.train(study_of(claims), tmp_path)["model"])
    population = json.loads((folder / "population.json").read_text())
    bands = [share for name, share in population["shares"].items() if name.startswith("Aged")]
    assert "Aged 75 or more" not in population["shares"] and sum(bands) < 0.95
    assert "E11" in population["codes"] and "E84" not in population["codes"]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"cohort__outcome": "diabetes"}, "cohort.outcome"),
        ({"cohort__washout_days": 30}, "washout_days"),
        ({"cohort__design": on(DAY) | {"horizon_days": 90}}, "horizon"),
        ({"cohort__design": {"kind": "landmark", "index": "diabetes", "horizon_days": 365}}, "index"),
    ],
)
def test_another_question_is_refused_before_any_work(model, tmp_path, change, key):
    with pytest.raises(InputError, match=f"another question.*{key}"):
        stablerisk.validate(study_of("absent", **change), model, tmp_path)


def test_a_model_of_0_2_0_is_validated_but_not_recalibrated(root, tmp_path):
    old = next(STORED.glob("workspace/tick/*/model/manifest.json")).parent
    (tmp_path / "study.yaml").write_text(json.dumps(study_of(root / "second").dump()))
    command = ["validate", str(tmp_path / "study.yaml"), "--model", str(old), "-w", str(root / "b")]
    said = CliRunner().invoke(app, command).stdout
    assert "populations cannot be compared" in said and "cohort.min_age" in said and re.search(r"AUROC\D+0\.\d", said)
    assert "not recalibrated" in str(CliRunner().invoke(app, [*command, "--recalibrate"]).exception)


def test_a_dataset_is_what_the_learners_see(root):
    study = study_of(root / "first", features__derived=["care", "recency", "groups"])
    data = stablerisk.dataset(study, root / "a")
    found = stablerisk.train(study, root / "a")
    fitted = stablerisk.load_model(found["model"])
    assert data.sequences.tokens == fitted.vocabulary.tokens
    assert data.features.shape == (len(read(found["cohort"])), len(data.feature_names))
    *coefficients, intercept = fitted.members[0][0].coefficients
    risks = read(found["predictions"]).set_index("subject_id").probability[data.rows.subject_id]
    np.testing.assert_allclose(data.features @ coefficients + intercept, logit(risks), atol=1e-4)
    assert data.rows.fit_label[data.rows.split == "test_pre"].isna().all()
    events = read(found["events"])
    for row in range(20):
        own = events[(events.subject_id == data.rows.subject_id[row]) & (pd.to_datetime(events.date) <= DAY)]
        assert [day for day, _ in data.sequences[row]] == sorted(set(own.date))
        with_diabetes = sum("E11" in tokens for _, tokens in data.sequences[row])
        assert with_diabetes == own.date[own.code == "25000"].nunique()
        assert data.features[row, data.feature_names.index("E11, ever")] == pytest.approx(np.log1p(with_diabetes))


def test_a_promoted_model_s_card_has_the_evidence_of_its_contest(root):
    study = study_of(root / "first", cohort__design=on("2013-01-01", DAY), evaluate__scores="elixhauser")
    found = stablerisk.retrain(study, "2014-12-31", root / "a")
    compared = found["contest"]["comparisons"]["elixhauser"]
    assert compared["model"]["auroc"] == found["contest"]["metrics"]["retrained"]["auroc"]
    assert "Elixhauser with age" in (Path(found["model"]) / "card.html").read_text()
    assert (Path(found["model"]) / "population.json").exists()


def test_two_workers_validate_as_one_does(root, model, monkeypatch):
    study = study_of(root / "second", evaluate__scores="charlson")
    alone = stablerisk.validate(study, model, root / "b", recalibrate=True)

    def on_two(job):
        return on_two_workers(lambda group: validation.run(job, Context(group=group)))[0]

    monkeypatch.setitem(WITHOUT_RAY, RecalibrateRequest, on_two)
    shutil.rmtree(Path(alone["model"]).parent)
    shared = stablerisk.validate(study, model, root / "b", recalibrate=True)
    assert "recalibrate" in shared["ran"] and shared["populations"] == alone["populations"]
    assert shared["comparisons"]["charlson"]["lead"] == pytest.approx(alone["comparisons"]["charlson"]["lead"])
    assert shared["recalibration"]["after"] == pytest.approx(alone["recalibration"]["after"], abs=1e-6)
