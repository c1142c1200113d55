"""Which model is in service, and how it came to be: a small Delta table that changes by one atomic commit."""

import json
from datetime import UTC, date, datetime
from typing import Literal, NamedTuple

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError
from deltalake.transaction import CommitProperties
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import model_files, tables
from stablerisk.shared.storage.workspace import Workspace, digest

Action = Literal["promoted", "proposed", "kept", "not_promoted", "rolled_back"]


class Entry(NamedTuple):
    time: str
    as_of: str | None
    action: Action
    # The model in service after the entry, if there is one.
    version: str | None
    # A digest of what that model predicts.
    question: str
    reason: str
    # The winner, where it was proposed.
    candidate: str | None = None
    # As JSON: what monitoring showed of the model that was in service before the entry, or else of the first one.
    figures: str | None = None


class Promotion(NamedTuple):
    as_of: date
    version: str


_SCHEMA = pa.schema(dict.fromkeys(Entry._fields, pa.string()))


class Overtaken(Exception):
    """Another command changed the history after this one read it."""


def _entries(table: DeltaTable) -> list[Entry]:
    return [Entry(**row) for row in table.to_pyarrow_dataset().to_table().to_pylist()]


def read_history(path: UPath) -> list[Entry]:
    return _entries(tables.open_table(path)) if tables.exists(path) else []


def model_folder(workspace: Workspace, version: str) -> UPath:
    # Workspaces of format 1 have another name for the stage, and programs hold the paths of their models.
    earlier = workspace.root / "tick" / version
    return (earlier if earlier.exists() else workspace.root / "contest" / version) / "model"


def is_pruned(model: UPath) -> bool:
    return not (model / "model.json").exists()


class Service:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace = workspace
        self.name = name
        self.path = workspace.folder("service", digest(name))
        if tables.exists(self.path) and not tables.is_whole(self.path):
            raise InputError(f"The history of '{name}' is damaged. Restore {self.path}, or give the study a new name.")
        self._table = tables.open_table(self.path) if tables.exists(self.path) else None
        self.entries = _entries(self._table) if self._table else []

    @property
    def version(self) -> str | None:
        return self.entries[-1].version if self.entries else None

    @property
    def candidate(self) -> str | None:
        """The version that waits for approval. Any later entry withdraws it."""
        return self.entries[-1].candidate if self.entries else None

    def model_folder(self, version: str) -> UPath:
        return model_folder(self.workspace, version)

    def model_path(self) -> str | None:
        return str(self.model_folder(self.version)) if self.version else None

    def promotions(self) -> list[Promotion]:
        """Those that were not rolled back, oldest first; the last is the model in service."""
        standing: list[Promotion] = []
        for entry in self.entries:
            if entry.action == "promoted" and entry.as_of and entry.version:
                standing.append(Promotion(date.fromisoformat(entry.as_of), entry.version))
            elif entry.action == "rolled_back":
                standing.pop()
        return standing

    def version_on(self, day: date) -> str:
        promotions = self.promotions()
        served = [promotion.version for promotion in promotions if promotion.as_of <= day]
        if not served:
            raise InputError(f"The first model is as of {promotions[0].as_of}, so it saw events after {day}.")
        if is_pruned(self.model_folder(served[-1])):
            raise InputError(f"The model that was in service on {day} has been pruned.")
        return served[-1]

    def listed(self) -> list[dict[str, object]]:
        return [entry._asdict() | {"figures": json.loads(entry.figures or "null")} for entry in self.entries]

    def run_dates(self) -> list[date]:
        """A run that left no model in service is not among them, so it can be tried again with other settings."""
        return [date.fromisoformat(entry.as_of) for entry in self.entries if entry.as_of and entry.version]

    def record(
        self,
        as_of: date | None,
        action: Action,
        version: str | None,
        question: str,
        reason: str,
        candidate: str | None = None,
        figures: str | None = None,
    ) -> None:
        now = datetime.now(UTC).isoformat()
        day = as_of.isoformat() if as_of else None
        entries = [*self.entries, Entry(now, day, action, version, question, reason, candidate, figures)]
        try:
            write_deltalake(
                self._table or str(self.path),
                pa.Table.from_pylist([entry._asdict() for entry in entries], _SCHEMA),
                mode="overwrite" if self._table else "error",
                schema_mode="overwrite" if self._table else None,
                storage_options=tables.storage_options(self.path),
                commit_properties=CommitProperties(max_commit_retries=0),
            )
        except DeltaError:
            if read_history(self.path) != self.entries:
                raise Overtaken from None
            raise
        self._table = self._table or tables.open_table(self.path)
        self.entries = entries

    def approve(self) -> None:
        if self.candidate is None:
            raise InputError("No model is waiting for approval. A later retraining run or a rollback withdraws one.")
        if not model_files.is_whole(self.model_folder(self.candidate)):
            raise InputError(f"The proposed model is damaged. Restore {self.model_folder(self.candidate)} first.")
        proposal = self.entries[-1]
        assert proposal.as_of is not None
        reason = f"approved: {proposal.reason}"
        self.record(date.fromisoformat(proposal.as_of), "promoted", self.candidate, proposal.question, reason)

    def roll_back(self) -> None:
        promotions = self.promotions()
        if len(promotions) < 2:
            raise InputError("There is no earlier model to roll back to.")
        earlier = promotions[-2].version
        if is_pruned(self.model_folder(earlier)):
            raise InputError(f"The earlier model, {earlier}, was pruned.")
        if not model_files.is_whole(self.model_folder(earlier)):
            raise InputError(f"The earlier model is damaged. Restore {self.model_folder(earlier)} first.")
        self.record(None, "rolled_back", earlier, self.entries[-1].question, f"from {self.version}")
