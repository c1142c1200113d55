"""From workspace format 1 to 2, in which each line of models knows its data and its eligibility rules.

It runs before any ingest, which would replace the tables that those models were fitted on.
"""

from pathlib import PurePosixPath

from pydantic import ValidationError
from upath import UPath

from stablerisk.serving import population
from stablerisk.serving.line import Line, eligibility, line_file
from stablerisk.serving.service import model_folder, read_history
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.storage.workspace import Workspace
from stablerisk.shared.study.cohort import Cohort


def _line_from_manifest(workspace: Workspace, model: UPath) -> Line | None:
    manifest = read_json(model / "manifest.json")
    if manifest is None:
        return None
    try:
        cohort = Cohort.model_validate(manifest["study"]["cohort"])
    except ValidationError:
        # Its rules are refused today, so a study that loads has other rules.
        return Line(eligibility={"rules": ""}, history_days=None, sample=[])
    # The manifest has the table's whole path, and the workspace may have been moved since.
    data = workspace.root / "data" / PurePosixPath(manifest["tables"]["subjects"]["path"]).parent.name
    return Line(
        eligibility=eligibility(cohort),
        history_days=cohort.min_history_days or None,
        sample=population.sample(data) if tables.exists(data / "subjects") else [],
        source_path=manifest["study"]["source"]["path"],
    )


def upgrade(workspace: Workspace) -> None:
    """It only adds files, and marks the workspace last, so an upgrade that was stopped is simply done again."""
    for history in workspace.root.glob("service/*"):
        entries = read_history(history)
        version = entries[-1].version if entries else None
        if version and (line := _line_from_manifest(workspace, model_folder(workspace, version))):
            write_json(line_file(workspace, history), line.model_dump(mode="json"))
    workspace.mark_current()
