"""What the parts of the speed benchmark share: the claims, the study, and ways to run a command or a peer."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from pathlib import Path

from rich.console import Console
from rich.table import Table

import stablerisk
from benchmarks import peers
from benchmarks.speed.measuring import measured
from stablerisk import recipes
from stablerisk.api import open_pipeline

# PyHealth starts a Dask cluster, so it gets a network of its own with nothing but loopback.
_ON_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
OURS = "ours"


@dataclass
class Bench:
    work: Path
    patients: int
    pyhealth: Path
    synpuf: Path | None
    earlier: str | None
    gigabytes: float
    _comparisons: list = field(default_factory=list)

    def emptied(self, name):
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir(parents=True)
        return self.work / name

    def claims(self, patients):
        """The folder, and its number of claims."""
        made = stablerisk.simulate(self.work / f"claims-{patients}", patients=patients, shifts=["population", "coding"])
        return Path(made["path"]), sum(made["rows"][table] for table in ("outpat", "inpat", "drug"))

    def pipeline(self, folder, changes=None, workspace=None):
        """Of the `stable-prediction` recipe's study, whose only inputs are diagnoses, as the peers' are."""
        study = recipes.base_study("stable-prediction", folder, False, changes or {})
        return open_pipeline(study, workspace or self.work / "workspace")

    @cached_property
    def releases(self):
        """The folder of code for each name."""
        checkout = Path(stablerisk.__file__).parents[1]
        if not self.earlier:
            return {OURS: checkout}
        archive = subprocess.check_output(["git", "archive", self.earlier, "stablerisk"], cwd=checkout)
        folder = self.emptied("earlier")
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        return {OURS: checkout, self.earlier: folder}

    def python(self, release, *arguments):
        """The last line that the release prints, as JSON."""
        environment = os.environ | {"PYTHONPATH": str(self.releases[release])}
        return self._last_line([sys.executable, "-P", *arguments], "commands", environment)

    def command(self, release, name, study, workspace, *flags):
        """A command's seconds and memory from start to exit, with the seconds of each stage, and its result."""
        path = self.work / "study.yaml"
        path.write_text(json.dumps(study, default=str))
        with measured() as found:
            result = self.python(release, "-m", "stablerisk", name, path, "--workspace", workspace, "--json", *flags)
        return found | {f"s in {stage}": seconds for stage, seconds in result["ran"].items()}, result

    def peer(self, script, *arguments):
        python = [*_ON_LOOPBACK, self.pyhealth / "bin/python"] if script.startswith("pyhealth") else [sys.executable]
        return self._last_line([*python, Path(peers.__file__).with_name(f"{script}.py"), *arguments], script)

    def _last_line(self, command, log_name, environment=None):
        with (self.work / f"{log_name}.log").open("w") as log:
            # Ray's workers import from the current folder first, so it must not be a checkout.
            printed = subprocess.check_output(list(map(str, command)), stderr=log, env=environment, cwd=self.work)
        return json.loads(printed.splitlines()[-1])

    def compare(self, work, ours, beside, theirs, unit="s"):
        """Add a row to the closing table."""
        self._comparisons.append((work, f"{ours:,.1f} {unit}", beside, f"{theirs:,.1f} {unit}", f"{ours / theirs:.2f}"))

    def compare_releases(self, work, seconds):
        if self.earlier:
            self.compare(work, seconds[OURS], self.earlier, seconds[self.earlier])

    def print_table(self):
        table = Table("work", "ours", "beside", "theirs", "ours / theirs", box=None)
        for row in self._comparisons:
            table.add_row(*row)
        Console(width=120).print(table)
