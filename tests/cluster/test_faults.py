"""A killed driver and a full disk, in each stage. The next run must give the uninterrupted run's result."""

import json
import shutil
import subprocess
import sys
from datetime import date

import pandas as pd
import psutil
import pytest

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.shared.errors import EngineError
from tests.cluster import servers

pytestmark = pytest.mark.cluster
# The command, what shows that its stage is under way, and whether to kill the engine's driver or the command itself.
KILLS = [
    ("ingest", "data/*/events/part-*", "command"),
    ("cohort", "tensors/*/sequences/part-*", "engine"),
    ("cohort", "cohort/*/cohort/part-*", "command"),
    ("drift", "drift/*/monthly/part-*", "command"),
    ("train", "train/*/checkpoints/*/state.safetensors", "engine"),
]


def committed(workspace):
    return {path: path.read_bytes() for path in workspace.glob("*/*/done.json")}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_midway(arguments, study, workspace, under_way, victim):
    """Runs the command until `under_way` holds, and kills it. Its log is `log`, beside the workspace."""
    file, before = workspace.with_name("study.yaml"), committed(workspace)
    file.write_text(json.dumps(study.dump()))
    command = [sys.executable, "-m", "stablerisk", *arguments, file, "--workspace", workspace]
    with servers.server(command, workspace.with_name("log")) as process:
        servers.wait_for(lambda: under_way() or is_gone(process))
        started = [process, *process.children(recursive=True)]
        (process if victim == "command" else process.children()[0]).kill()
        servers.wait_for(lambda: all(map(is_gone, started)), 180)
    assert len(started) > 2 and committed(workspace) == before


def test_the_driver_killed_in_each_stage(embedded, tmp_path):
    study, workspace = embedded.study(), tmp_path / "workspace"
    for name, sign, victim in KILLS:
        kill_midway([name], study, workspace, lambda sign=sign: any(workspace.glob(sign)), victim)
        if sign.startswith("tensors"):
            assert "The tensors stage failed" in (tmp_path / "log").read_text()
            with open_pipeline(study, workspace) as pipeline:
                assert pipeline.tensors
        else:
            result = getattr(stablerisk, name)(study, workspace)
            assert list(result["ran"])[0] == name
    embedded.assert_repeated_by(result)


def test_the_driver_killed_in_a_crosswalk_a_tick_and_scoring(embedded, claims, tmp_path):
    design = {"kind": "landmark", "dates": ["2015-01-01"], "every_months": 6, "horizon_days": 180}
    study = claims.study(cohort__design=design, train__method="crosswalk", train__backbone="gru", train__epochs=6)
    workspace, log, as_of = tmp_path / "workspace", tmp_path / "log", "2016-08-01"
    retrain, score = ["retrain", "--as-of", as_of], ["score", "--as-of", as_of]
    whole = stablerisk.score(study, as_of, claims.workspace)
    # Starting from the stages before these spares their cold runs.
    shutil.copytree(claims.workspace, workspace, ignore=shutil.ignore_patterns("crosswalk", "tick", "service", "score"))

    kill_midway(retrain, study, workspace, lambda: "crosswalk: counting" in log.read_text(), "engine")
    with open_pipeline(study, workspace) as pipeline:
        assert pipeline.crosswalk(date(2015, 10, 1), date.fromisoformat(as_of)) and list(pipeline.ran) == ["crosswalk"]
    kill_midway(retrain, study, workspace, lambda: any(workspace.glob("tick/*/checkpoints/*/state.*")), "command")
    assert stablerisk.history(study, workspace)["model"] is None
    assert list(stablerisk.retrain(study, as_of, workspace)["ran"]) == ["tick"]
    kill_midway(score, study, workspace, lambda: "score: scoring" in log.read_text(), "engine")

    scored = stablerisk.score(study, as_of, workspace)
    assert list(scored["ran"]) == ["score"] and len(stablerisk.history(study, workspace)["history"]) == 1
    risks = (embedded.frame(each["predictions"]).drop(columns="model_version") for each in (scored, whole))
    pd.testing.assert_frame_equal(*risks, atol=1e-5)


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_in_each_stage(embedded, small_disk):
    workspace, ballast = small_disk / "workspace", small_disk / "ballast"
    with open_pipeline(embedded.study(), workspace) as pipeline:
        for stage in (lambda: pipeline.ingest, lambda: pipeline.tensors, pipeline.cohort, pipeline.train):
            before = committed(workspace)
            ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 60_000))
            with pytest.raises((EngineError, OSError), match="disk is full|No space left"):
                stage()
            assert committed(workspace) == before
            ballast.unlink()
            stage()
    embedded.assert_repeated_by(stablerisk.train(embedded.study(), workspace))


def test_a_submitted_job_ends_when_its_command_has_withdrawn_it(embedded, tmp_path):
    job = {"stage": "", "study": embedded.study().dump(), "out": "", "args": {}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    script = "import time, stablerisk.shared.jobs as jobs; jobs.serve(lambda job: job.progress('') or time.sleep(900))"
    with servers.server([sys.executable, "-c", script, tmp_path], tmp_path / "log") as process:
        servers.wait_for((tmp_path / "progress.json").exists)
        assert not is_gone(process)
        (tmp_path / "job.json").unlink()
        servers.wait_for(lambda: is_gone(process), 60)
