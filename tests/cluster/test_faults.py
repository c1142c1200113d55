"""A killed driver and a full disk, in each stage. The next run must give the uninterrupted run's result."""

import json
import shutil
import subprocess
import sys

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


def test_the_driver_killed_in_each_stage(embedded, tmp_path):
    study, workspace = embedded.study(), tmp_path / "workspace"
    (tmp_path / "study.yaml").write_text(json.dumps(study.dump()))
    for name, sign, victim in KILLS:
        command, before = [sys.executable, "-m", "stablerisk", name, tmp_path / "study.yaml"], committed(workspace)
        with servers.server([*command, "--workspace", workspace], tmp_path / "log") as process:
            servers.wait_for(lambda sign=sign: any(workspace.glob(sign)) or is_gone(process))
            started = [process, *process.children(recursive=True)]
            (process if victim == "command" else process.children()[0]).kill()
            servers.wait_for(lambda started=started: all(map(is_gone, started)), 180)
        assert len(started) > 2 and committed(workspace) == before
        if sign.startswith("tensors"):
            assert "The tensors stage failed" in (tmp_path / "log").read_text()
            with open_pipeline(study, workspace) as pipeline:
                assert pipeline.tensors
        else:
            result = getattr(stablerisk, name)(study, workspace)
            assert list(result["ran"])[0] == name
    embedded.assert_repeated_by(result)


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
