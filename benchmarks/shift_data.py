"""What the two benchmarks of shift share: simulated studies, their rows, and results that are kept for a rerun."""

import json
from pathlib import Path

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages.experiment import Experiment
from tests.in_process import InProcessEngines

PROJECT = Path(__file__).parents[1]
_ALL_THREE = ["population", "coding", "outcome"]
SCENARIOS = {
    "none": {},
    "coding": {"shifts": ["coding"]},
    "population": {"shifts": ["population"]},
    "outcome": {"shifts": ["outcome"]},
    "combined": {"shifts": _ALL_THREE},
    "gradual": {"shifts": _ALL_THREE, "shift_months": 12},
}
MATCHED_STUDY = PROJECT / "examples" / "matched_heart_failure.yaml"


def simulated(work, world, patients, scenario, harsh=False, study=MATCHED_STUDY):
    folder = work / f"world {world}, {patients} patients, {'harsh' if harsh else 'mild'}, {scenario}"
    stablerisk.simulate(folder, patients=patients, world=world, harsh=harsh, format="parquet", **SCENARIOS[scenario])
    return stablerisk.load_study(study, {"source.path": str(folder), "source.ignore": ["drug*"]})


def experiment_of(study, work):
    workspace = work / "workspaces" / Path(study.source.path).name
    with stablerisk.keep_engines(InProcessEngines()), open_pipeline(study, workspace) as pipeline:
        fit = fitting.training_inputs(pipeline, pipeline.cohort())
    return Experiment.load(fit, pipeline.workspace.root, Context())


def stored(path, measure):
    """Delete the file to measure again."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())
