"""A killed driver and a full disk, in each stage. The next run must give the uninterrupted run's result."""

import json
import shutil
import subprocess
import sys
from datetime import date

import pandas as pd
import pytest
from upath import UPath

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.shared.errors import EngineError
from stablerisk.shared.jobs import Job, write_job
from stablerisk.shared.stages.ingest import SnapshotRequest
from tests.cluster.processes import is_gone, server, wait_for

pytestmark = pytest.mark.cluster
# The command, what shows that its stage is under way, and whether to kill the engine's driver or the command itself.
KILLS = [
    ("ingest", "ingest: reading", "command"),
    ("cohort", "cohort: applying", "engine"),
    ("drift", "drift: counting", "command"),
]


def committed(workspace):
    return {path: path.read_bytes() for path in workspace.glob("*/*/done.json")}


def kill_midway(arguments, study, workspace, under_way, victim):
    """Runs the command until `under_way` holds, and kills it. Its log is `log`, beside the workspace."""
    file, before = workspace.with_name("study.yaml"), committed(workspace)
    file.write_text(json.dumps(study.dump()))
    command = [sys.executable, "-m", "stablerisk", *arguments, file, "--workspace", workspace]
    with server(command, workspace.with_name("log")) as process:
        wait_for(lambda: under_way() or is_gone(process))
        started = [process, *process.children(recursive=True)]
        for each in [process] if victim == "command" else process.children():
            each.kill()
        wait_for(lambda: all(map(is_gone, started)), 180)
    assert len(started) > 1 and committed(workspace) == before


def test_the_driver_killed_in_each_stage(embedded, tmp_path):
    study = embedded.study()
    workspace = tmp_path / "workspace"
    log = tmp_path / "log"
    for name, sign, victim in KILLS:
        kill_midway([name], study, workspace, lambda sign=sign: sign in log.read_text(), victim)
        assert victim == "command" or f"The {name} stage failed" in log.read_text()
        assert list(getattr(stablerisk, name)(study, workspace)["ran"])[0] == name
    kill_midway(["train"], study, workspace, lambda: any(workspace.glob("train/*/checkpoints/*/state.*")), "engine")
    embedded.assert_repeated_by(stablerisk.train(study, workspace))


def test_the_driver_killed_in_a_crosswalk_a_contest_and_scoring(embedded, claims, tmp_path):
    design = {"kind": "landmark", "dates": ["2013-01-01"], "every_months": 6, "horizon_days": 180}
    study = claims.study(cohort__design=design, train__method="crosswalk", train__backbone="gru", train__epochs=6)
    workspace, log, as_of = tmp_path / "workspace", tmp_path / "log", "2016-08-01"
    retrain, score = ["retrain", "--as-of", as_of], ["score", "--as-of", as_of]
    whole = stablerisk.score(study, as_of, claims.workspace)
    # Starting from the stages before these spares their cold runs.
    shutil.copytree(
        claims.workspace, workspace, ignore=shutil.ignore_patterns("crosswalk", "contest", "service", "score")
    )

    kill_midway(retrain, study, workspace, lambda: "crosswalk: counting" in log.read_text(), "engine")
    with open_pipeline(study, workspace) as pipeline:
        assert pipeline.crosswalk(date(2015, 10, 1), date.fromisoformat(as_of)) and list(pipeline.ran) == ["crosswalk"]
    kill_midway(retrain, study, workspace, lambda: any(workspace.glob("contest/*/checkpoints/*/state.*")), "command")
    assert stablerisk.history(study, workspace)["model"] is None
    assert list(stablerisk.retrain(study, as_of, workspace)["ran"]) == ["contest"]
    kill_midway(score, study, workspace, lambda: "score: scoring" in log.read_text(), "engine")

    scored = stablerisk.score(study, as_of, workspace)
    assert list(scored["ran"]) == ["score"] and len(stablerisk.history(study, workspace)["history"]) == 1
    risks = (embedded.frame(each["predictions"]).drop(columns="model_version") for each in (scored, whole))
    pd.testing.assert_frame_equal(*risks, atol=1e-5)


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_in_each_stage(embedded, small_disk):
    workspace, ballast = small_disk / "workspace", small_disk / "ballast"
    with open_pipeline(embedded.study(), workspace) as pipeline:
        for stage in (lambda: pipeline.ingest, pipeline.cohort, lambda: fitting.train(pipeline)):
            before = committed(workspace)
            ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 60_000))
            with pytest.raises((EngineError, OSError), match="disk is full|No space left"):
                stage()
            assert committed(workspace) == before
            ballast.unlink()
            stage()
    embedded.assert_repeated_by(stablerisk.train(embedded.study(), workspace))


def test_a_submitted_job_ends_when_its_command_has_withdrawn_it(tmp_path):
    request = SnapshotRequest(tables={}, database=None, format="")
    write_job(UPath(tmp_path), Job(request, UPath(tmp_path), UPath(tmp_path)))
    script = (
        "import time; from stablerisk.shared.jobs import serve; "
        "from stablerisk.shared.stages.ingest import SnapshotRequest; "
        "serve({SnapshotRequest: lambda job: job.progress('') or time.sleep(900)})"
    )
    with server([sys.executable, "-c", script, tmp_path], tmp_path / "log") as process:
        wait_for((tmp_path / "progress.json").exists)
        assert not is_gone(process)
        (tmp_path / "job.json").unlink()
        wait_for(lambda: is_gone(process), 60)
