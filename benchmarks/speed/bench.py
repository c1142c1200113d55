"""What the parts of the speed benchmark share: the claims, the study, and a way to run a peer."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import stablerisk
from benchmarks import peers
from stablerisk import recipes
from stablerisk.api import open_pipeline

# PyHealth starts a Dask cluster, so it gets a network of its own with nothing but loopback.
_ON_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@dataclass
class Bench:
    work: Path
    patients: int
    pyhealth: Path

    @property
    def workspace(self):
        return self.work / "workspace"

    def claims(self, patients):
        """The folder, and its number of claims."""
        made = stablerisk.simulate(self.work / f"claims-{patients}", patients=patients, shifts=["population", "coding"])
        return made["path"], sum(made["rows"][table] for table in ("outpat", "inpat", "drug"))

    def pipeline(self, folder, changes=None):
        """Of the first paper's heart-failure study, whose only inputs are diagnoses, as the peers' are."""
        study = recipes.base_study("stable-prediction", folder, False, changes or {})
        return open_pipeline(study, self.workspace)

    def peer(self, script, *arguments):
        """What the script prints last."""
        python = [*_ON_LOOPBACK, self.pyhealth / "bin/python"] if script.startswith("pyhealth") else [sys.executable]
        command = [*python, Path(peers.__file__).with_name(f"{script}.py"), *arguments]
        with (self.work / f"{script}.log").open("w") as log:
            done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=log, text=True, check=True)
        return json.loads(done.stdout.splitlines()[-1])
