"""Which model is in service, and how it came to be: a small Delta table that changes by one atomic commit."""

from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError
from deltalake.transaction import CommitProperties
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.workspace import Workspace, digest

# `version` is the model in service after the entry, and `question` a digest of what that model predicts, and for whom.
_SCHEMA = pa.schema(dict.fromkeys(("time", "as_of", "action", "version", "question", "reason"), pa.string()))


class Overtaken(Exception):
    """Another command changed the history after this one read it."""


def _entries(table: DeltaTable) -> list[dict[str, Any]]:
    return list(table.to_pyarrow_dataset().to_table().to_pylist())


class Service:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.path = workspace, workspace.folder("service", digest(name))
        self._table = tables.open_table(self.path) if tables.exists(self.path) else None
        self.entries: list[dict[str, Any]] = _entries(self._table) if self._table else []

    def model_folder(self, version: str) -> UPath:
        return self.workspace.folder("tick", version) / "model"

    def model_path(self) -> str | None:
        return str(self.model_folder(self.entries[-1]["version"])) if self.entries else None

    def lineage(self) -> list[dict[str, Any]]:
        """The promotions that were not rolled back, oldest first; the last is the model in service."""
        standing: list[dict[str, Any]] = []
        for entry in self.entries:
            if entry["action"] == "promoted":
                standing.append(entry)
            elif entry["action"] == "rolled_back":
                standing.pop()
        return standing

    def ticks(self) -> list[date]:
        return [date.fromisoformat(entry["as_of"]) for entry in self.entries if entry["as_of"]]

    def record(self, as_of: date | None, action: str, version: str, question: str, reason: str) -> None:
        values = (datetime.now(UTC).isoformat(), as_of and as_of.isoformat(), action, version, question, reason)
        entries = [*self.entries, dict(zip(_SCHEMA.names, values, strict=True))]
        try:
            write_deltalake(
                self._table or str(self.path),
                pa.Table.from_pylist(entries, _SCHEMA),
                mode="overwrite" if self._table else "error",
                storage_options=tables.storage_options(self.path),
                commit_properties=CommitProperties(max_commit_retries=0),
            )
        except DeltaError:
            if self._read_again() != self.entries:
                raise Overtaken from None
            raise
        self._table, self.entries = tables.open_table(self.path) if self._table is None else self._table, entries

    def _read_again(self) -> list[dict[str, Any]]:
        return _entries(tables.open_table(self.path)) if tables.exists(self.path) else []

    def roll_back(self) -> None:
        lineage = self.lineage()
        if len(lineage) < 2:
            raise InputError("There is no earlier model to roll back to.")
        earlier = lineage[-2]
        if not (self.model_folder(earlier["version"]) / "model.json").exists():
            raise InputError(f"The earlier model, {earlier['version']}, was pruned.")
        self.record(None, "rolled_back", earlier["version"], earlier["question"], f"from {lineage[-1]['version']}")
