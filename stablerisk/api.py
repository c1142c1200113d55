"""The commands, from Python. Each returns what `--json` prints, after any earlier stage that is not current."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from upath import UPath

from stablerisk import recipes, results
from stablerisk.pipeline import grid
from stablerisk.pipeline.engines import engines_for_command
from stablerisk.pipeline.progress import progress_bars
from stablerisk.pipeline.stages import Pipeline
from stablerisk.reporting import pages
from stablerisk.serving import retraining
from stablerisk.serving.service import Service
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.shared.storage.files import is_local, write_bytes
from stablerisk.shared.storage.workspace import Workspace
from stablerisk.shared.study.file import Overrides, load_study
from stablerisk.shared.study.model import Study
from stablerisk.simulation.files import write_simulation
from stablerisk.simulation.populations import Simulation
from stablerisk.starter import study_writer

StudyLike = Study | str | Path
Folder = str | Path
WORKSPACE = "workspace"


@contextmanager
def open_pipeline(study: StudyLike, workspace: Folder) -> Iterator[Pipeline]:
    loaded = study if isinstance(study, Study) else load_study(study)
    place = Workspace(workspace)
    with place.locked(), engines_for_command() as engines, progress_bars() as progress:
        yield Pipeline(loaded, place, engines, progress)


def _day(text: date | str) -> date:
    try:
        return date.fromisoformat(str(text))
    except ValueError:
        raise InputError(f"The as-of date must be written like 2016-01-31, not '{text}'.") from None


def init(path: Folder | None = None, out: Folder = "study.yaml") -> Summary:
    """Write a commented study for the files at `path`."""
    return study_writer.write_study(path, Path(out))


def simulate(folder: Folder, **settings: Any) -> Summary:
    """Write simulated claims. The settings are those of `stablerisk.simulation.populations.Simulation`."""
    try:
        simulation = Simulation(**settings)
    except ValidationError as error:
        raise InputError("; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())) from None
    with progress_bars() as progress:
        written = write_simulation(simulation, Path(folder), lambda *state: progress("simulate", *state))
    return {"path": str(Path(folder).resolve()), **written}


def ingest(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    with open_pipeline(study, workspace) as pipeline:
        return results.of_ingest(pipeline)


def cohort(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    """The cohort, and all else that training needs of Spark, so that `train` can follow where there is only Ray."""
    with open_pipeline(study, workspace) as pipeline:
        pipeline = pipeline.dated()
        found = results.of_cohort(pipeline)
        pipeline.from_spark(pipeline.cohort())
        return found


def train(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    """Fit and evaluate the study's model, and write its report."""
    with open_pipeline(study, workspace) as pipeline:
        return results.of_training(pipeline.dated().tuned(), with_drift=False)


def report(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    """As `train`, and the report also looks for drift."""
    with open_pipeline(study, workspace) as pipeline:
        pipeline = pipeline.dated()
        # Spark's stages go first, so that each engine starts once.
        results.of_cohort(pipeline)
        pipeline.drift()
        pipeline.outcome_rates()
        pipeline.from_spark(pipeline.cohort())
        comparison = grid.compare(pipeline) if pipeline.study.compare else None
        return results.of_training(pipeline.tuned(), with_drift=True, comparison=comparison)


run = report


def tune(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    """Search for the best settings, which `train` then uses."""
    with open_pipeline(study, workspace) as pipeline:
        return pipeline.dated().tune().summary | {"ran": pipeline.ran}


def compare(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    with open_pipeline(study, workspace) as pipeline:
        comparison = grid.compare(pipeline)
        return pages.comparison_report(pipeline, comparison) | comparison.as_json() | {"ran": pipeline.ran}


def drift(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    with open_pipeline(study, workspace) as pipeline:
        return results.of_drift(pipeline)


def explain(study: StudyLike, workspace: Folder = WORKSPACE, subject: str | None = None) -> Summary:
    """Risk and protective factors; with `subject`, also that one subject's visits."""
    with open_pipeline(study, workspace) as pipeline:
        pipeline = pipeline.dated().tuned()
        explained = pipeline.explain(subject)
        return pages.explanation_report(pipeline, explained) | explained.summary | {"ran": pipeline.ran}


def export(study: StudyLike, out: Folder, workspace: Folder = WORKSPACE) -> Summary:
    """Write events, splits, labels and predictions as MEDS into `out`: a new folder, or an earlier export."""
    folder = UPath(Path(out).resolve() if is_local(str(out)) else out)
    marker = folder / "metadata" / ".stablerisk"
    if folder.is_file() or (folder.exists() and any(folder.iterdir()) and not marker.exists()):
        raise InputError(f"{out} holds other files. An export needs a folder of its own.")
    with open_pipeline(study, workspace) as pipeline:
        pipeline = pipeline.dated().tuned()
        trained = pipeline.train()
        args = {
            "data": str(pipeline.ingest.folder),
            "cohort": str(pipeline.cohort().folder / "cohort"),
            "predictions": str(trained.folder / "predictions"),
            "threshold": trained.summary["threshold"],
            "splits": list(trained.summary["metrics"]),
            "simulated": pipeline.ingest.summary["simulated"],
        }
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_bytes(marker, b"")
        done = pipeline.run_job("spark", "export", folder, args)
        return {"meds": str(folder), **done}


def retrain(study: StudyLike, as_of: date | str, workspace: Folder = WORKSPACE) -> Summary:
    """One scheduled tick, safe to repeat."""
    with open_pipeline(study, workspace) as pipeline:
        return retraining.tick(pipeline, _day(as_of)) | {"ran": pipeline.ran}


def score(study: StudyLike, as_of: date | str, workspace: Folder = WORKSPACE) -> Summary:
    """Risks for everyone eligible on the date, from the model in service."""
    with open_pipeline(study, workspace) as pipeline:
        return retraining.score(pipeline, _day(as_of)) | {"ran": pipeline.ran}


def history(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    with open_pipeline(study, workspace) as pipeline:
        service = Service(pipeline.workspace, pipeline.study.name)
        return {"history": service.entries, "model": service.model_path()}


def rollback(study: StudyLike, workspace: Folder = WORKSPACE) -> Summary:
    """Put the model that served before the present one back in service."""
    with open_pipeline(study, workspace) as pipeline:
        service = Service(pipeline.workspace, pipeline.study.name)
        service.roll_back()
        return {"action": "rolled_back", "model": service.model_path()}


def prune(study: StudyLike, workspace: Folder = WORKSPACE, keep: int = 3) -> Summary:
    """Delete all but the model in service and the `keep` latest others, and what replaced source files left behind."""
    with open_pipeline(study, workspace) as pipeline:
        return retraining.prune(pipeline, keep)


def reproduce(
    paper: str,
    claims: Folder | None = None,
    workspace: Folder = WORKSPACE,
    quick: bool = False,
    overrides: Overrides = (),
) -> Summary:
    """A paper's tables and figures, from the files at `claims`, or else from simulated ones."""
    recipe = recipes.named(paper)
    if claims is None:
        claims = str(Workspace(workspace).root / "simulated" / f"{paper}-{'quick' if quick else 'full'}")
        simulate(claims, **recipe.simulation(quick))
    with open_pipeline(recipes.base_study(paper, claims, quick, overrides), workspace) as pipeline:
        return pages.recipe_report(pipeline, paper, recipe.TITLE, recipe.exhibits(pipeline, quick)) | {
            "ran": pipeline.ran
        }
