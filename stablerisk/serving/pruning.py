"""Keeping a workspace that serves for years from growing with every run."""

from pathlib import PurePosixPath
from typing import Literal

from upath import UPath

from stablerisk import result_types as shown
from stablerisk.serving.service import Service, is_pruned
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import read_json, remove, write_json
from stablerisk.shared.storage.workspace import DONE, Workspace

# A recalibrated model's card points to its parent's.
_KEPT_OF_A_PRUNED_MODEL = ("card.html", "manifest.json")


def _remove_stage(folder: UPath) -> None:
    """The mark goes first, so that a half-removed stage is never taken for a finished one."""
    remove(folder / DONE)
    remove(folder)


def _cohort_of(model: UPath) -> str | None:
    manifest = read_json(model / "manifest.json")
    return f"cohort/{PurePosixPath(manifest['tables']['cohort']['path']).parent.name}" if manifest else None


def _remove_unless_used(workspace: Workspace, folders: list[str]) -> None:
    """Studies with the same rules share their cohorts, so every line of the workspace has a say."""
    models = [model for stage in ("contest", "tick") for model in workspace.root.glob(f"{stage}/*/model")]
    used = {_cohort_of(model) for model in models if not is_pruned(model)}
    used |= {folder for latest in workspace.root.glob("latest/*.json") for folder in read_json(latest)}
    for folder in set(folders) - used:
        _remove_stage(workspace.root / folder)


def keep_only_latest(
    service: Service, purpose: Literal["retraining", "scoring", "monitoring"], folders: list[UPath]
) -> None:
    """Remove what the line's previous run made for this purpose, but for the cohort of a promoted model."""
    path = service.workspace.folder("latest", f"{service.path.name}-{purpose}.json")
    previous = read_json(path) or []
    latest = [f"{folder.parent.name}/{folder.name}" for folder in folders]
    if latest != previous:
        write_json(path, latest)
        _remove_unless_used(service.workspace, previous)


def _remove_model(model: UPath) -> None:
    for path in [*model.parent.glob(DONE), *model.glob("*"), *model.parent.glob("*")]:
        if path.name not in (model.name, *_KEPT_OF_A_PRUNED_MODEL):
            remove(path)


def _remove_tables_of_format_1(workspace: Workspace) -> None:
    """No stage reads them. The mark's form tells them from today's, and from a user's own folders."""
    for stage in ("tensors", "data", "cohort", "drift"):
        for done in list(workspace.root.glob(f"{stage}/*/{DONE}")):
            if set(read_json(done)) == {"key", "finished", "summary"}:
                _remove_unless_used(workspace, [f"{stage}/{done.parent.name}"])


def prune(workspace: Workspace, name: str, keep: int) -> shown.Pruned:
    if keep < 0:
        raise InputError("--keep must be 0 or more.")
    service = Service(workspace, name)
    standing = [promotion.version for promotion in service.promotions()]
    promoted = [entry.version for entry in service.entries if entry.action == "promoted" and entry.version]
    proposed = [entry.candidate for entry in service.entries[:-1] if entry.candidate]
    promoted = list(dict.fromkeys(version for version in proposed + promoted if version != service.candidate))
    # A model that was rolled back, or never approved, goes before one that a rollback may still need.
    others = [version for version in promoted if version not in standing] + standing[:-1]
    old = {version: service.model_folder(version) for version in others[: max(len(others) - keep, 0)]}
    pruned = [version for version, model in old.items() if not is_pruned(model)]
    for model in old.values():
        _remove_model(model)
    _remove_unless_used(workspace, [cohort for model in old.values() if (cohort := _cohort_of(model))])
    _remove_tables_of_format_1(workspace)
    return {"pruned": pruned, "model": service.model_path()}
