"""The main job, from Python."""

import json
import re
from datetime import date
from pathlib import Path

import meds
import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import stablerisk
from tests.studies import read, records

HOSTILE = "<script>alert(1)</script> =1+1"


@pytest.fixture(scope="module")
def study(claims):
    return claims.study(name=HOSTILE, train__backbone="dipole", train__method="reweight", train__baselines=True)


@pytest.fixture(scope="module")
def result(study, claims):
    return stablerisk.run(study, claims.workspace)


def test_the_metrics_are_those_of_the_predictions_table(result):
    tested = read(result["predictions"]).query("split == 'test_post' and weight > 0")
    auroc = roc_auc_score(tested.label.astype(bool), tested.probability, sample_weight=tested.weight)
    assert result["metrics"]["test_post"]["auroc"] == pytest.approx(auroc)
    assert set(result["baselines"]["test_post"]) == {"dipole, no adaptation", "logistic", "boosting"}
    columns = ["subject_id", "prediction_date", "split", "label"]
    assert records(read(result["predictions"]), columns) == records(
        read(result["cohort"]).dropna(subset="split"), columns
    )


def test_a_second_run_redoes_nothing_and_a_change_redoes_only_what_it_touches(result, study, claims):
    def times():
        # An idle engine may still add to its log.
        return {
            path: path.stat().st_mtime_ns for path in claims.workspace.glob("[!.]*/**/*.*") if path.suffix != ".log"
        }

    written = times()
    assert stablerisk.run(study, claims.workspace) == result | {"ran": {}}
    assert written == times()
    changed = stablerisk.cohort(claims.study(cohort__design__horizon_days=90), claims.workspace)
    assert (list(changed["ran"]), read(changed["cohort"]).days.max()) == (["cohort"], 90)


def test_the_report_is_self_contained_labelled_and_free_of_markup(result):
    page = re.sub(r"base64,[\w+/=]+", "", Path(result["report"]).read_text())
    for heading in (
        "Simulated data",
        "Attrition",
        "Main risk factors",
        "Adapting to the shift",
        "Weights",
        "Calibration",
        "AUROC by month",
        "Changes in the data",
        "Data quality",
    ):
        assert heading in page
    for text in (page, (Path(result["model"]) / "card.html").read_text()):
        assert "<script>" not in text and "&lt;script&gt;" in text
        assert "http" not in text.replace("http-equiv", "")


def test_the_model_s_folder_scores_in_plain_python_and_holds_no_pickle(result):
    on = date(2016, 7, 1)
    expected = read(result["predictions"]).query("prediction_date == @on").set_index("subject_id").probability
    subjects = read(result["subjects"]).query("subject_id in @expected.index")
    found = stablerisk.load_model(result["model"]).predict(read(result["events"]), subjects, on).set_index("subject_id")
    np.testing.assert_allclose(found.probability[expected.index], expected, rtol=1e-4)
    assert {path.suffix for path in Path(result["model"]).iterdir()} == {".json", ".safetensors", ".html"}
    assert json.loads((Path(result["model"]) / "manifest.json").read_text())["tables"]["cohort"]["version"] == 0


def test_the_meds_export_is_valid_and_gives_our_auroc(result, study, claims, tmp_path):
    import polars
    from meds_evaluation.evaluate import evaluate_binary_classification
    from meds_evaluation.schema import PredictionSchema

    stablerisk.export(study, tmp_path, claims.workspace)
    schemas = {
        "data/0": meds.DataSchema,
        "metadata/codes": meds.CodeMetadataSchema,
        "metadata/subject_splits": meds.SubjectSplitSchema,
    }
    for name, schema in (
        schemas | {"labels/test_post": meds.LabelSchema, "predictions/test_post": PredictionSchema}
    ).items():
        schema.validate(pq.read_table(tmp_path / f"{name}.parquet"))
    meds.DatasetMetadataSchema.validate(json.loads((tmp_path / "metadata/dataset.json").read_text()))
    predictions = polars.read_parquet(tmp_path / "predictions/test_post.parquet")
    assert {str(moment) for moment in predictions["prediction_time"]} == {"2016-07-01 00:00:00"}
    theirs = evaluate_binary_classification(predictions)["samples_equally_weighted"]["roc_auc_score"]
    # MEDS has no column for censoring weights, and within one date they differ only a little.
    assert theirs == pytest.approx(result["metrics"]["test_post"]["auroc"], abs=0.01)

    again = stablerisk.cohort(claims.study(source={"format": "meds", "path": str(tmp_path)}), tmp_path / "_workspace")
    columns = ["subject_id", "prediction_date", "label", "split", "visits", "age", "sex"]
    assert records(read(again["cohort"]), columns) == records(read(result["cohort"]), columns)


def test_explain_shows_a_subject_only_when_asked(claims):
    study = claims.study(train__backbone="retain")
    subject = read(stablerisk.cohort(study, claims.workspace)["cohort"]).dropna(subset="split").subject_id.iloc[0]
    plain, asked = (
        Path(stablerisk.explain(study, claims.workspace, who)["report"]).read_text() for who in (None, subject)
    )
    assert "not causes" in plain and "Risk factors" in plain
    assert "One subject" not in plain and "One subject" in asked


def test_a_matched_model_becomes_absolute_risks_and_never_saw_a_test_subject(claims, tmp_path, monkeypatch):
    from stablerisk.ray_training.stages import experiment

    design = {"kind": "case_control", "window_days": 180, "match_on": ["sex"]}
    (tmp_path / "matched.yaml").write_text(json.dumps(claims.study(cohort__design=design).dump()))
    seen = []
    pretraining = experiment.Experiment._pretraining
    monkeypatch.setattr(experiment.Experiment, "_pretraining", lambda *args: seen.append(pretraining(*args)) or seen[0])
    trained = stablerisk.train(
        claims.study(train__pretrain={"study": str(tmp_path / "matched.yaml"), "finetune": False}), claims.workspace
    )
    cohort, used = read(trained["cohort"]), (seen[0].train + seen[0].valid).table
    assert len(used) > 100 and not set(used.subject_id) & set(
        cohort.subject_id[cohort.split.isin(["test_pre", "test_post"])]
    )
    assert used.day.max() + 180 <= (date(2015, 12, 31) - date(1970, 1, 1)).days
    assert trained["metrics"]["test_pre"]["predicted"] == pytest.approx(
        trained["metrics"]["test_pre"]["observed"], rel=0.5
    )
