"""`format_1` was written by release 0.1.0 from random timelines, and `format_2`, a RETAIN with random gains, by 0.2.0.

Never regenerate them: later releases must open them.
"""

import json
import shutil
from pathlib import Path

import pytest

import stablerisk
from tests.studies import make_study, read

STORED = Path(__file__).parent / "format_1"


def test_a_format_1_workspace_and_its_models_open_whole(tmp_path):
    workspace, expected = (
        shutil.copytree(STORED / "workspace", tmp_path / "workspace"),
        json.loads((STORED / "expected.json").read_text()),
    )
    tables = {log.parent.name: read(log.parent) for log in workspace.rglob("_delta_log")}
    assert len(tables["events"]) == expected["events"] and len(tables["cohort"]) > 0
    in_service = stablerisk.history(make_study("claims", {"name": "stored"}), workspace)["model"]
    for name, folder in (("in service", in_service), ("blended", STORED / "blended_model")):
        scores = stablerisk.load_model(folder).predict(
            tables["events"], tables["subjects"].sort_values("subject_id"), expected["as_of"]
        )
        assert scores.probability[:8].tolist() == pytest.approx(expected["scores"][name], rel=1e-4)
    assert stablerisk.prune(make_study("claims", {"name": "stored"}), workspace, keep=0)["model"] == in_service
    assert stablerisk.load_model(in_service) and len(read(next(workspace.glob("data/*/events")))) == expected["events"]


def test_frames_as_people_spell_them_score_the_same():
    events, subjects = (read(next(STORED.glob(f"workspace/data/*/{name}"))) for name in ("events", "subjects"))
    model = stablerisk.load_model(STORED / "blended_model")
    spelled = events.assign(kind=events.kind.str.title(), system=events.system.str.removesuffix("cm").str.upper())
    named = subjects.assign(sex=subjects.sex.map({"M": "Male", "F": "female"}))
    assert model.predict(spelled, named, "2015-01-01").equals(model.predict(events, subjects, "2015-01-01"))
    with pytest.raises(stablerisk.InputError, match="sex must hold"):
        model.predict(events, subjects.assign(sex=1), "2015-01-01")


def test_a_format_2_model_scores_as_it_did():
    events, subjects = (read(next(STORED.glob(f"workspace/data/*/{name}"))) for name in ("events", "subjects"))
    folder = STORED.with_name("format_2")
    expected = json.loads((folder / "expected.json").read_text())
    scores = stablerisk.load_model(folder).predict(events, subjects.sort_values("subject_id"), expected["as_of"])
    assert scores.probability[:8].tolist() == pytest.approx(expected["scores"], rel=1e-4)
