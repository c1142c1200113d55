"""Stages run in the test's own process. One embedded Ray is started by the first test that needs it."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import stablerisk
from tests.in_process import InProcessEngines
from tests.studies import make_study

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def engines():
    with pytest.MonkeyPatch.context() as patch, stablerisk.keep_engines(InProcessEngines()) as kept:
        # Far from UTC, so that any date that passes through local time lands on the wrong day.
        patch.setenv("TZ", "Pacific/Auckland")
        time.tzset()
        yield kept


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@dataclass
class Claims:
    folder: Path
    workspace: Path

    def study(self, **changes):
        design = {
            "kind": "landmark",
            "dates": ["2014-01-01", "2015-01-01", "2015-12-01", "2016-07-01"],
            "horizon_days": 180,
        }
        base = {"cohort.design": design, "cohort.min_visits": 3, "shift": {"date": "2015-10-01"}}
        return make_study(self.folder, base | {key.replace("__", "."): value for key, value in changes.items()})


@pytest.fixture(scope="session")
def claims(engines, tmp_path_factory):
    """Simulated claims with a population and a coding shift, and a workspace that tests share."""
    root = tmp_path_factory.mktemp("claims")
    stablerisk.simulate(root / "claims", patients=12_000, shifts=["population", "coding"], format="parquet")
    return Claims(root / "claims", root / "workspace")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=Path(__file__).parents[1],
        check=True,
    )
    return next(folder.glob("*.whl"))
