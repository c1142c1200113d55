"""The commands, from Python. Each returns what `--json` prints, after any earlier stage that is not current.

A command imports what only it needs, since imports are a good part of a small study's time.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pydantic import ValidationError

from stablerisk import result_types as shown
from stablerisk import results, studying
from stablerisk.pipeline import fitting
from stablerisk.pipeline.engines import engines_for_command
from stablerisk.pipeline.progress import progress_bars
from stablerisk.pipeline.stages import Pipeline
from stablerisk.reporting import pages
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.workspace import FORMAT, Workspace
from stablerisk.shared.study.file import Overrides, load_study
from stablerisk.shared.study.model import Study

if TYPE_CHECKING:
    from stablerisk.ray_training.dataset import Dataset

# A study, the path of its file, or a dict of the same keys.
StudyLike = Study | str | Path | Mapping[str, Any]
Folder = str | Path
WORKSPACE = "workspace"


def _loaded(study: StudyLike) -> Study:
    return study if isinstance(study, Study) else load_study(study)


@contextmanager
def open_pipeline(study: StudyLike, workspace: Folder, command: str = "a command") -> Iterator[Pipeline]:
    loaded = _loaded(study)
    place = Workspace(workspace)
    with progress_bars() as progress, place.locked(command, progress.waiting_for), engines_for_command() as engines:
        progress.stop_waiting()
        if place.format < FORMAT:
            from stablerisk.serving.upgrade import upgrade

            upgrade(place)
        yield Pipeline(loaded, place, engines, progress)


def _day(written: date | str) -> date:
    if isinstance(written, datetime):
        return written.date()
    try:
        return date.fromisoformat(str(written))
    except ValueError:
        raise InputError(f"The as-of date must be written like 2016-01-31, not '{written}'.") from None


def init(path: Folder | None = None, out: Folder = "study.yaml") -> shown.Initialised:
    """Write a commented study, to the file `out`, for the files at `path`."""
    from stablerisk.starter.study_writer import write_study

    return write_study(path, Path(out))


def simulate(folder: Folder, **settings: Any) -> shown.Simulated:
    """Write simulated claims. The settings are those of `stablerisk.simulation.populations.Simulation`."""
    from stablerisk.simulation.files import write_simulation
    from stablerisk.simulation.populations import Simulation

    try:
        simulation = Simulation(**settings)
    except ValidationError as error:
        problems = [": ".join([*map(str, problem["loc"][:1]), problem["msg"]]) for problem in error.errors()]
        raise InputError("; ".join(problems)) from None
    with progress_bars() as progress:
        written = write_simulation(simulation, Path(folder), lambda *state: progress("simulate", *state))
    return cast(shown.Simulated, {"path": str(Path(folder).resolve()), **written})


def ingest(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Ingested:
    """Read the source's new files into the workspace's tables, and check their quality."""
    with open_pipeline(study, workspace, "ingest") as pipeline:
        return results.of_ingest(pipeline)


def cohort(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Cohorted:
    """The cohort, and all else that training needs of Spark, so that `train` can follow where there is only Ray."""
    with open_pipeline(study, workspace, "cohort") as pipeline:
        return studying.cohort(pipeline)


def train(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Trained:
    """Fit and evaluate the study's model, and write its report."""
    with open_pipeline(study, workspace, "train") as pipeline:
        return studying.train(pipeline, whole_report=False)


def run(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Trained:
    """As `train`, and the report also has drift and the study's `compare`."""
    with open_pipeline(study, workspace, "run") as pipeline:
        return studying.train(pipeline, whole_report=True)


report = run


def validate(
    study: StudyLike, model: Folder, workspace: Folder = WORKSPACE, recalibrate: bool = False
) -> shown.Validated:
    """Test the model in a folder on the study's data. With `recalibrate`, also write one whose risks fit that data."""
    from stablerisk import validating

    with open_pipeline(study, workspace, "validate") as pipeline:
        return validating.validate(pipeline, model, recalibrate)


def dataset(study: StudyLike, workspace: Folder = WORKSPACE) -> "Dataset":
    """The cohort's rows, feature matrix and sequences, all in this process's memory. They are patient data."""
    from stablerisk.ray_training.dataset import load

    with open_pipeline(study, workspace, "dataset") as pipeline:
        return load(studying.inputs(pipeline), pipeline.workspace.root)


def tune(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Tuned:
    """Search for the best settings. Models use them only if the study has a `tune` section."""
    with open_pipeline(study, workspace, "tune") as pipeline:
        return studying.tune(pipeline)


def compare(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Compared:
    """Fit the study's grid of outcomes, windows, backbones, methods and seeds."""
    from stablerisk.pipeline import grid

    with open_pipeline(study, workspace, "compare") as pipeline:
        pipeline.expect_ray()
        comparison = grid.compare(pipeline)
        page = pages.comparison_report(pipeline, comparison)
        data = results.of_ingest(pipeline, *comparison.warnings)
        paths = {"report": str(page), "csv": str(page.parent)}
        return cast(shown.Compared, {**data, **comparison.as_json(), **paths})


def drift(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Drifted:
    """Find when and how the population's codes, and the outcome's rate, changed."""
    with open_pipeline(study, workspace, "drift") as pipeline:
        return studying.drift(pipeline)


def explain(study: StudyLike, workspace: Folder = WORKSPACE, subject: str | None = None) -> shown.Explained:
    """Risk and protective factors; with `subject`, also that one subject's visits."""
    with open_pipeline(study, workspace, "explain") as pipeline:
        pipeline.expect_ray()
        pipeline = fitting.tuned(pipeline.dated())
        explained = fitting.explain(pipeline, subject)
        page = pages.explanation_report(pipeline, explained)
        return results.of_explanation(results.of_ingest(pipeline), explained.result, str(page), str(page.parent))


def export(study: StudyLike, out: Folder, workspace: Folder = WORKSPACE) -> shown.Exported:
    """Write events, splits, labels and predictions as MEDS into `out`: a new folder, or an earlier export."""
    with open_pipeline(study, workspace, "export") as pipeline:
        return studying.export(pipeline, out)


def retrain(study: StudyLike, as_of: date | str, workspace: Folder = WORKSPACE) -> shown.Retrained:
    """One scheduled retraining run, which sees nothing after `as_of`. It is safe to repeat."""
    from stablerisk.serving import retraining

    with open_pipeline(study, workspace, "retrain") as pipeline:
        return retraining.retrain(pipeline, _day(as_of))


def score(
    study: StudyLike,
    as_of: date | str,
    workspace: Folder = WORKSPACE,
    top: float | None = None,
    out: Folder | None = None,
) -> shown.Scored:
    """Risks for everyone eligible on the date, from the model that was in service then.

    With `out`, the `top` share of them, or else `evaluate.capacity`, go to that CSV file with their reasons.
    """
    from stablerisk.serving import scoring

    with open_pipeline(study, workspace, "score") as pipeline:
        return scoring.score(pipeline, _day(as_of), top, None if out is None else str(out))


def monitor(study: StudyLike, as_of: date | str, workspace: Folder = WORKSPACE) -> shown.Monitored:
    """The health of the model that was in service on the date, from what was known then. See `alerts` and `report`."""
    from stablerisk.serving import retraining

    with open_pipeline(study, workspace, "monitor") as pipeline:
        return retraining.monitor(pipeline, _day(as_of))


def approve(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.Approved:
    """Put in service the model that the last retraining run proposed."""
    from stablerisk.serving.service import Service

    with open_pipeline(study, workspace, "approve") as pipeline:
        service = Service(pipeline.workspace, pipeline.study.name)
        service.approve()
        return {"action": "promoted", "model": service.model_path()}


def acknowledge(
    study: StudyLike, workspace: Folder = WORKSPACE, kind: str | None = None, note: str = ""
) -> shown.Acknowledged:
    """Accept the alerts that `monitor` or `retrain` last showed, or those of one kind, until they get worse."""
    from stablerisk.serving.acknowledgements import AlertLog

    with open_pipeline(study, workspace, "acknowledge") as pipeline:
        accepted = AlertLog.of(pipeline.workspace, pipeline.study.name).acknowledge(kind, note)
        return {"acknowledgements": [each.listed() for each in accepted]}


def history(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.History:
    """The study's retraining runs, promotions and rollbacks. It reads one commit, so it waits for no other command."""
    from stablerisk.serving.acknowledgements import AlertLog
    from stablerisk.serving.service import Service

    name = _loaded(study).name
    service = Service(Workspace(workspace), name)
    accepted = [each.listed() for each in AlertLog.of(service.workspace, name).stored.acknowledgements]
    return {"history": service.listed(), "acknowledgements": accepted, "model": service.model_path()}


def rollback(study: StudyLike, workspace: Folder = WORKSPACE) -> shown.RolledBack:
    """Put the model that served before the present one back in service."""
    from stablerisk.serving.service import Service

    with open_pipeline(study, workspace, "rollback") as pipeline:
        service = Service(pipeline.workspace, pipeline.study.name)
        service.roll_back()
        return {"action": "rolled_back", "model": service.model_path()}


def prune(study: StudyLike, workspace: Folder = WORKSPACE, keep: int = 3) -> shown.Pruned:
    """Delete all but the model in service and the `keep` latest others, and tables that no stage reads any more."""
    from stablerisk.serving import pruning

    with open_pipeline(study, workspace, "prune") as pipeline:
        return pruning.prune(pipeline.workspace, pipeline.study.name, keep)


def reproduce(
    paper: str,
    claims: Folder | None = None,
    workspace: Folder = WORKSPACE,
    quick: bool = False,
    overrides: Overrides = (),
    parts: Sequence[str] = (),
    patients: int | None = None,
) -> shown.Reproduced:
    """A paper's tables and figures, or some `parts`, from the files at `claims` or else from simulated `patients`."""
    from stablerisk import recipes
    from stablerisk.recipes.parts import chosen, grid_of, run

    recipe = recipes.named(paper)
    wanted = chosen(recipe.PARTS, parts)
    if claims is not None and patients is not None:
        raise InputError("`patients` is the size of a simulation, so it cannot be given with `claims`.")
    simulation = recipes.simulation(paper, quick, patients)
    simulated = Workspace(workspace).folder("simulated", f"{paper}-{simulation['patients']}")
    study = recipes.base_study(paper, claims or str(simulated), quick, overrides)
    if claims is None:
        simulate(str(simulated), **simulation)
    with open_pipeline(study, workspace, "reproduce") as pipeline:
        pipeline.expect_ray()
        findings, exhibits = run(pipeline, wanted, grid_of(study).seeds or tuple(range(recipe.SEEDS)))
        page = pages.recipe_report(pipeline, paper, recipe.TITLE, exhibits)
        paths = {"report": str(page), "csv": str(page.parent)}
        return cast(shown.Reproduced, {**results.of_ingest(pipeline), "findings": list(map(vars, findings)), **paths})
