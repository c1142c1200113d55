import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import stablerisk
from stablerisk import InputError
from stablerisk.serving.service import Overtaken, Service
from stablerisk.shared.storage.workspace import Workspace
from tests.studies import make_study, read, write_files

ROLLING = {"kind": "landmark", "dates": ["2013-01-01"], "every_months": 6, "horizon_days": 180}


def test_a_line_of_models(claims):
    study, workspace = claims.study(name="line", cohort__design=ROLLING), claims.workspace
    first = stablerisk.retrain(study, "2015-01-15", workspace)
    assert (first["action"], first["judged_from"]) == ("promoted", "2014-07-01")
    assert stablerisk.retrain(study, "2015-01-15", workspace) == {
        "action": "up_to_date",
        "model": first["model"],
        "ran": {},
    }
    second = stablerisk.retrain(study, "2015-02-15", workspace)
    assert (second["action"], second["model"]) == ("kept", first["model"])

    # A model in service that has gone badly wrong must be replaced.
    description = Path(first["model"]) / "model.json"
    description.write_text(description.read_text().replace('"slope": 1.0', '"slope": 0.2'))
    third = stablerisk.retrain(study, "2015-03-15", workspace)
    assert third["action"] == "promoted" and third["model"] != first["model"]
    names_first = Path(first["model"]).parent.name in (Path(third["model"]) / "card.html").read_text()
    assert names_first == (third["contest"]["winner"] == "recalibrated")

    scored = stablerisk.score(study, "2015-04-01", workspace)
    risks = read(scored["predictions"])
    assert set(risks.model_version) == {Path(third["model"]).parent.name} and risks.subject_id.is_unique
    assert (
        len(risks) == scored["rows"] > 1000
        and 0.005 < risks.probability.mean() < 0.05
        and 0 < scored["unseen_share"] < 0.05
    )
    for command in (stablerisk.score, stablerisk.retrain):
        with pytest.raises(InputError, match="saw"):
            command(study, "2014-12-01", workspace)

    with pytest.raises(InputError, match="in the future"):
        stablerisk.retrain(study, "2215-04-01", workspace)

    assert stablerisk.rollback(study, workspace)["model"] == first["model"]
    assert stablerisk.prune(study, workspace, keep=0)["pruned"] == [Path(third["model"]).parent.name]
    assert stablerisk.load_model(first["model"]).about["as_of"] == "2015-01-15"
    assert [entry["action"] for entry in stablerisk.history(study, workspace)["history"]] == [
        "promoted",
        "kept",
        "promoted",
        "rolled_back",
    ]
    with pytest.raises(InputError, match="another outcome"):
        stablerisk.retrain(claims.study(name="line", cohort__outcome="stroke"), "2016-01-01", workspace)


def test_nothing_after_the_as_of_date_has_any_effect(claims, tmp_path):
    as_of, cut = date(2016, 2, 10), tmp_path / "claims"
    cut.mkdir()
    for path in claims.folder.glob("*.parquet"):
        table = pq.read_table(path).to_pandas()
        table = table if path.stem == "demo" else table[table.iloc[:, 1] <= as_of]
        if len(table):
            (table.assign(DTEND=table.DTEND.clip(upper=as_of)) if "DTEND" in table else table).to_parquet(
                cut / path.name
            )
    settings = {"name": "as of", "cohort__design": ROLLING, "train__method": "auto"}
    whole = stablerisk.retrain(claims.study(**settings), as_of, claims.workspace)
    known = stablerisk.retrain(claims.study(**settings, source__path=str(cut)), as_of, tmp_path / "workspace")
    assert whole["contest"]["auto"]["chosen"].startswith("crosswalk")
    pd.testing.assert_frame_equal(
        *(
            read(each["cohort"]).sort_values(["subject_id", "prediction_date"], ignore_index=True)
            for each in (whole, known)
        )
    )
    np.testing.assert_allclose(
        *(list(each["contest"]["metrics"]["retrained"].values()) for each in (whole, known)), rtol=1e-3, atol=1e-4
    )


def test_a_tick_that_dies_before_its_promotion_is_finished_by_the_next_and_logged_to_mlflow_once(
    claims, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    study = claims.study(name="logged", cohort__design=ROLLING, retrain__mlflow=tmp_path.as_uri())
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Service, "record", lambda *_: sys.exit())
        stablerisk.retrain(study, "2015-01-15", claims.workspace)
    assert stablerisk.history(study, claims.workspace)["model"] is None
    found = stablerisk.retrain(study, "2015-01-15", claims.workspace)
    assert (found["action"], found["ran"]) == ("promoted", {})
    from mlflow import MlflowClient

    client = MlflowClient(tmp_path.as_uri())
    (run,) = client.search_runs(client.get_experiment_by_name("logged").experiment_id)
    assert run.data.metrics["retrained/auroc"] == found["contest"]["metrics"]["retrained"]["auroc"]
    assert stablerisk.load_model(client.download_artifacts(run.info.run_id, "model")).about["as_of"] == "2015-01-15"


def test_a_matched_model_is_not_served(claims):
    with pytest.raises(InputError, match="no absolute risk"):
        stablerisk.score(
            claims.study(cohort__design={"kind": "case_control", "window_days": 90}), "2016-01-01", claims.workspace
        )


def test_pruning_keeps_the_model_that_a_rollback_needs(tmp_path):
    service = Service(Workspace(tmp_path), "study")
    for version in "abc":
        write_files(service.model_folder(version), {"model.json": "{}", "card.html": ""})
        service.record(date(2016, 1, 1), "promoted", version, "", "")
    service.roll_back()
    assert stablerisk.prune(make_study("claims"), tmp_path, keep=1)["pruned"] == ["c"]
    assert [path.name for path in service.model_folder("c").iterdir()] == ["card.html"]
    assert stablerisk.rollback(make_study("claims"), tmp_path)["model"] == str(service.model_folder("a"))


def test_of_two_promotions_from_one_history_only_the_first_stands(tmp_path):
    for round_number in range(2):
        ours, theirs = (Service(Workspace(tmp_path), "study") for _ in range(2))
        ours.record(date(2016, 1, 1), "promoted", f"ours{round_number}", "", "")
        with pytest.raises(Overtaken):
            theirs.record(date(2016, 1, 1), "promoted", "theirs", "", "")
    assert [entry["version"] for entry in Service(Workspace(tmp_path), "study").entries] == ["ours0", "ours1"]
