"""The GPU check's own logic, with the CPU in the GPU's place."""

import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.gpu_check.checks import Checks
from stablerisk.ray_training.fitting import objective
from stablerisk.ray_training.fitting.loop import Trainer

# Runs it where only these four distributions, and what they require, can be imported.
WITH_FOUR_PACKAGES = """
import re, runpy, sys
from importlib.metadata import packages_distributions, requires

plain = lambda name: name.lower().replace("_", "-")
installed = packages_distributions()
names = {plain(name) for each in installed.values() for name in each}
allowed = ["torch", "numpy", "scipy", "pandas"]
for name in allowed:
    needed = {plain(re.match(r"[\\w.-]+", each)[0]) for each in requires(name) or () if "extra ==" not in each}
    allowed += needed & names - set(allowed)
for module, owners in installed.items():
    if module not in ("stablerisk", "benchmarks") and not set(map(plain, owners)) & set(allowed):
        sys.modules.setdefault(module, None)
assert sys.modules["pydantic"] is sys.modules["safetensors"] is None
runpy.run_module("benchmarks.gpu_check", run_name="__main__")
"""


def test_it_passes_and_prints_a_pace_with_only_pytorch_numpy_scipy_and_pandas():
    options = "--device cpu --hidden 16 --most-visits 10 --patients 200 --only gru reweight dg adadiag".split()  # noqa: SIM905
    command = [sys.executable, "-c", WITH_FOUR_PACKAGES, *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok ") == 4 and done.stdout.splitlines()[-1].startswith("gru")


def test_it_catches_gradients_that_pass_through_float16(monkeypatch):
    monkeypatch.setattr(sys.modules[Trainer.__module__], "gains_from_bfloat16", lambda *_: True)
    monkeypatch.setattr(objective, "in_bfloat16", lambda _, on: torch.autocast("cpu", torch.float16, enabled=on))
    failed = [each.name for each in Checks(torch.device("cpu"), 64, 40).objective() if not each.passed]
    assert "gradient of non-cases" in failed
