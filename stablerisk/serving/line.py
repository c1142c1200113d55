"""What a line of models is for: its question, who is eligible, and whose data it was fitted on."""

from typing import Any

from pydantic import BaseModel
from upath import UPath

from stablerisk.pipeline.stages import Pipeline
from stablerisk.serving import population
from stablerisk.serving.service import Service
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.storage.model_files import VOCABULARY, damaged
from stablerisk.shared.storage.workspace import Workspace, digest
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.settings import Kind

_NEW_LINE = "Give the study a new name, or another workspace, to start a new line of models."


class Line(BaseModel):
    """It describes single subjects, so it stays in the workspace and never goes into a model's folder."""

    # A digest for each key of the study that decides who is eligible.
    eligibility: dict[str, str]
    # None where it was 0 in a workspace of format 1, whose studies had that by default.
    history_days: int | None
    sample: list[population.Sampled]
    # The ingest that was sampled. Where there is no sample, the source must be where it was.
    data_key: str | None = None
    source_path: str | None = None


def line_file(workspace: Workspace, history: UPath) -> UPath:
    return workspace.folder("lines", f"{history.name}.json")


def _meaning(value: Any) -> Any:
    """A rule without its name, and without the keys that it leaves alone, so that a new key changes no digest."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, dict):
        return {key: _meaning(each) for key, each in value.items() if key != "name"}
    return [_meaning(each) for each in value] if isinstance(value, tuple | list) else value


def question(pipeline: Pipeline) -> str:
    """A model can be compared with, and stand in for, only one with the same outcome, inputs and testing subjects."""
    study = pipeline.study
    kinds = study.features.kinds or pipeline.served_kinds or pipeline.kinds
    return digest(study.seed, _meaning(study.cohort.outcome), study.cohort.horizon_days, sorted(set(kinds)))


def kinds_in_service(pipeline: Pipeline) -> tuple[Kind, ...] | None:
    """They decide what a visit is, and so who is eligible: neither a new default nor a new file may change them."""
    service = Service(pipeline.workspace, pipeline.study.name)
    if service.version is None:
        return None
    folder = service.model_folder(service.version)
    try:
        return tuple(read_json(folder / VOCABULARY)["features"]["kinds"])
    except (ValueError, KeyError, TypeError):
        raise damaged(folder, VOCABULARY) from None


def eligibility(cohort: Cohort) -> dict[str, str]:
    assert cohort.design.kind == "landmark"
    settings = {
        "require": sorted(digest(_meaning(rule)) for rule in cohort.require),
        "exclude": sorted(digest(_meaning(rule)) for rule in cohort.exclude),
        "min_visits": cohort.min_visits,
        "min_age": cohort.min_age,
        "max_age": cohort.max_age,
        "washout_days": cohort.washout,
        "design.index": _meaning(cohort.design.index),
        "design.offset_days": cohort.design.offset_days,
        "design.each": cohort.design.each,
    }
    return {key: digest(value) for key, value in settings.items()}


def _changed_keys(line: Line, cohort: Cohort) -> list[str]:
    now = eligibility(cohort)
    changed = [key for key, stored in line.eligibility.items() if now.get(key) != stored]
    same_history = (
        not cohort.min_history_days if line.history_days is None else line.history_days == cohort.history_days
    )
    return changed if same_history else [*changed, "min_history_days"]


def _is_of_its_data(line: Line, pipeline: Pipeline) -> bool:
    if not line.sample:
        return line.source_path == pipeline.study.source.path
    return population.is_same(line.sample, pipeline.ingest.folder, pipeline.span.start)


def require_same(pipeline: Pipeline, service: Service) -> None:
    """Refuse a study that is not the one that the model in service was made for."""
    if service.version is None:
        return
    study = pipeline.study
    model = f"The model in service for '{study.name}'"
    if service.entries[-1].question != question(pipeline):
        raise InputError(f"{model} has another outcome, horizon, seed or features.kinds than this study. {_NEW_LINE}")
    path = line_file(service.workspace, service.path)
    try:
        line = Line.model_validate(read_json(path))
    except ValueError:
        raise InputError(f"{model} has lost its record of its data and rules. Restore {path}. {_NEW_LINE}") from None
    if changed := _changed_keys(line, study.cohort):
        keys = ", ".join(f"cohort.{key}" for key in changed)
        raise InputError(f"{model} was made for other eligibility rules: this study changes {keys}. {_NEW_LINE}")
    if line.data_key == pipeline.data.key:
        return
    if not _is_of_its_data(line, pipeline):
        raise InputError(f"{model} was fitted on other data: this source does not hold the same people. {_NEW_LINE}")
    # The sample follows the source, or years of turnover would use it up.
    line.sample = population.sample(pipeline.ingest.folder)
    line.data_key = pipeline.data.key
    write_json(path, line.model_dump(mode="json"))


def begin(pipeline: Pipeline, service: Service) -> None:
    """Before the first promotion."""
    line = Line(
        eligibility=eligibility(pipeline.study.cohort),
        history_days=pipeline.study.cohort.history_days,
        sample=population.sample(pipeline.ingest.folder),
        data_key=pipeline.data.key,
        source_path=pipeline.study.source.path,
    )
    write_json(line_file(service.workspace, service.path), line.model_dump(mode="json"))
