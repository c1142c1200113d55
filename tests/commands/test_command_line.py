"""The installed command, with its own embedded engines."""

import ast
import inspect
import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import stablerisk
from tests.studies import read

COMMAND = str(Path(sys.executable).parent / "stablerisk")


def test_the_version_is_printed():
    assert subprocess.check_output([COMMAND, "--version"], text=True) == f"stablerisk {stablerisk.__version__}\n"


def test_help_imports_no_engine():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stablerisk", "--help"], capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "retrain" in done.stdout and "typer" in imported
    assert not imported & {"pyspark", "ray", "torch", "pandas"}


def test_the_commands_import_no_library_that_only_pages_and_fits_need():
    program = "import sys, stablerisk.api, stablerisk.cli.terminal; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not set(imported) & {"matplotlib", "jinja2", "scipy", "pandas", "torch", "ray", "pyspark"}


def test_a_type_checker_sees_every_name_that_a_program_does():
    tree = ast.parse(Path(stablerisk.__file__).read_text())
    (for_editors,) = [node.body for node in tree.body if isinstance(node, ast.If)]
    homes = {name.name: node.module for node in for_editors for name in node.names}
    assert sorted(homes) == sorted(stablerisk.__all__)
    assert all(callable(getattr(import_module(home), name)) for name, home in homes.items())
    assert list(inspect.signature(stablerisk.run).parameters) == ["study", "workspace"]


def test_a_fault_in_the_study_is_exit_status_2_with_no_traceback(tmp_path):
    subprocess.run([COMMAND, "init"], cwd=tmp_path, check=True)
    done = subprocess.run(
        [COMMAND, "run", "study.yaml", "--set", "train.bakbone=gru", "--json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "Did you mean 'backbone'" in json.loads(done.stdout)["error"]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_an_embedded_run_on_two_workers_stays_on_loopback_and_leaves_nothing_running(claims, tmp_path):
    study = claims.study(train__backbone="gru", train__method="reweight", cohort__min_visits=4)
    one_worker = stablerisk.train(study, claims.workspace)
    # With its cohort undone, the command has to start Spark as well as Ray.
    (Path(one_worker["cohort"]).parent / "done.json").unlink()
    (tmp_path / "study.yaml").write_text(json.dumps(study.dump()))
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto,sendmmsg",
        "-e",
        "signal=none",
        "-s",
        "0",
    ]
    command = [COMMAND, "train", tmp_path / "study.yaml", "-w", claims.workspace, "--set", "ray.workers=2", "--json"]
    # strace returns only when every process that the command started has ended.
    done = subprocess.run(
        [*trace, "-o", tmp_path / "trace", *command],
        capture_output=True,
        text=True,
        timeout=900,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    two_workers = json.loads(done.stdout)
    assert list(two_workers["ran"]) == ["cohort", "train"]
    assert all(re.match("(cohort|train): ", line) for line in done.stderr.splitlines())

    calls = re.findall(
        r'(connect|bind|send\w+)\(.*?port=htons\((\d+)\).*?"([\d.:a-f]+)"', (tmp_path / "trace").read_text()
    )
    outside = {call for call in calls if not re.fullmatch(r"(::ffff:)?127\..*|::1", call[2])}
    # Binding port 0 asks the system for a free port's number; nothing connects or listens through it.
    assert len(calls) > 20 and {call for call in outside if call[:2] != ("bind", "0")} == set()
    assert len(read(two_workers["predictions"])) == len(read(one_worker["predictions"]))
    np.testing.assert_allclose(*(each["weighting"]["effective_share"] for each in (one_worker, two_workers)), rtol=1e-3)
