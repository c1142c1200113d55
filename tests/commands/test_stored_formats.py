"""`stored/0.2.0` was written by that release, from the source beside it. Never make it again: later ones must open it.

Its workspace has two retraining runs and one scoring. `risks.csv` is what `score` gave as of 2014-06-01, and
`splits.csv` the splits of 2013-01-01. `retain_with_crosswalk` is a model with random weights, and its risks.
"""

import json
import shutil
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

import stablerisk
from stablerisk import InputError
from tests.studies import read

STORED = Path(__file__).parent / "stored" / "0.2.0"
SCORED_ON = "2014-06-01"

pytestmark = pytest.mark.usefixtures("engines")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "moved"))
    return Path.cwd()


def by_subject(frame, column):
    return dict(zip(frame.subject_id.astype(str), frame[column], strict=True))


def test_the_model_in_service_keeps_its_history_and_its_risks(stored):
    before = stablerisk.history("study.yaml")
    assert [(entry["as_of"], entry["action"]) for entry in before["history"]] == [
        ("2014-02-01", "promoted"),
        ("2014-05-01", "kept"),
    ]
    expected = pytest.approx(by_subject(pd.read_csv("risks.csv"), "probability"), rel=1e-4)

    scored = stablerisk.score("study.yaml", SCORED_ON)
    risks = read(scored["predictions"])
    assert by_subject(risks, "probability") == expected
    assert (scored["model"], scored["retraining"]) == (before["model"], None)
    assert json.loads((stored / "workspace/workspace.json").read_text()) == {"format": 2}
    assert stablerisk.history("study.yaml") == before

    events = read(scored["events"])
    assert {"inpatient"} <= set(events.setting) and events.known_on.notna().all()
    subjects = read(scored["subjects"]).query("subject_id in @risks.subject_id")
    predicted = stablerisk.load_model(scored["model"]).predict(events, subjects, SCORED_ON)
    assert by_subject(predicted, "probability") == expected


def test_a_line_keeps_its_kinds_when_the_source_gains_another(stored):
    expected = by_subject(pd.read_csv("risks.csv"), "probability")
    people = pd.read_csv("claims/enrolment.csv.gz").ENROLID.unique()
    fills = pd.DataFrame({"ENROLID": people, "SVCDATE": "2014-03-03", "NDCNUM": "00002322730"})
    fills.to_csv("claims/drug.csv", index=False)
    scored = stablerisk.score("study.yaml", SCORED_ON)
    assert "drug" in set(read(scored["events"]).kind)
    assert by_subject(read(scored["predictions"]), "probability") == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match=r"features\.kinds"):
        stablerisk.score(stablerisk.load_study("study.yaml", {"features.kinds": ["diagnosis", "drug"]}), SCORED_ON)


def test_retraining_goes_on_and_no_subject_changes_split(stored):
    assert stablerisk.retrain("study.yaml", "2014-05-01")["action"] == "up_to_date"
    found = stablerisk.retrain("study.yaml", "2014-08-01")
    assert "in service" in found["contest"]["metrics"]
    assert len(stablerisk.history("study.yaml")["history"]) == 3
    cohort = read(found["cohort"])
    first_date = cohort[cohort.prediction_date == date(2013, 1, 1)]
    assert by_subject(first_date, "split") == by_subject(pd.read_csv("splits.csv"), "split")


@pytest.mark.parametrize("change", [{"cohort.min_age": 50}, {"cohort.exclude": []}, {"cohort.min_history_days": 30}])
def test_a_stored_line_knows_its_eligibility_rules(stored, change):
    with pytest.raises(InputError, match=f"changes {next(iter(change))}"):
        stablerisk.score(stablerisk.load_study("study.yaml", change), SCORED_ON)


def test_a_stored_line_knows_its_data(stored):
    people = pd.read_csv("claims/enrolment.csv.gz")
    people.assign(DOBYR=people.DOBYR.to_numpy()[::-1]).to_csv("claims/enrolment.csv.gz", index=False)
    with pytest.raises(InputError, match="other data"):
        stablerisk.score("study.yaml", SCORED_ON)


def test_pruning_removes_the_tables_that_nothing_reads_and_keeps_the_model(stored):
    (old_data,) = stored.glob("workspace/data/*")
    (stored / "workspace/tensors/notes").mkdir()
    stablerisk.prune("study.yaml", keep=0)
    assert not old_data.exists()
    assert [path.name for path in stored.glob("workspace/tensors/*")] == ["notes"]
    assert len(list(stored.glob("workspace/cohort/*"))) == 1
    assert stablerisk.score("study.yaml", SCORED_ON)["rows"] == len(pd.read_csv("risks.csv"))


def test_a_model_with_a_crosswalk_scores_as_it_did():
    folder = STORED / "retain_with_crosswalk"
    expected = json.loads((folder / "expected.json").read_text())
    events = pd.read_csv(folder / "events.csv", dtype=str)
    scores = stablerisk.load_model(folder).predict(events, pd.read_csv(folder / "subjects.csv"), expected["as_of"])
    assert scores.probability.tolist() == pytest.approx(expected["scores"], rel=1e-4)


def test_a_workspace_from_a_later_release_is_refused(stored):
    (stored / "workspace/workspace.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="later stablerisk"):
        stablerisk.ingest("study.yaml")
