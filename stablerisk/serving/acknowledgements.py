"""The alerts that a person has seen and accepted. They are still shown, but fail no run until they get worse."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Self, get_args

from pydantic import BaseModel
from upath import UPath

from stablerisk.serving.alerts import Alert, Kind
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.storage.workspace import Workspace, digest

_WORSE = 1.25


class Acknowledgement(BaseModel):
    time: datetime
    # Of the look that showed the alert.
    as_of: date
    alert: Alert
    note: str

    def covers(self, alert: Alert, as_of: date) -> bool:
        """Whether it is the same change, with nothing more amiss and nothing much worse."""
        accepted = self.alert.sizes
        is_same = alert.kind == self.alert.kind and alert.since <= self.as_of <= as_of
        return is_same and all(size <= _WORSE * accepted.get(name, -1) for name, size in alert.sizes.items())

    def listed(self) -> dict[str, str]:
        when = {"time": self.time.isoformat(), "as_of": self.as_of.isoformat()}
        return when | {"kind": self.alert.kind, "what": self.alert.what, "note": self.note}


class _Stored(BaseModel):
    # The latest look, and its alerts.
    as_of: date | None = None
    shown: list[Alert] = []
    acknowledgements: list[Acknowledgement] = []


@dataclass(frozen=True)
class AlertLog:
    """Of one line of models."""

    path: UPath
    stored: _Stored

    @classmethod
    def of(cls, workspace: Workspace, name: str) -> Self:
        path = workspace.folder("lines", f"{digest(name)}-alerts.json")
        try:
            return cls(path, _Stored.model_validate(read_json(path) or {}))
        except ValueError:
            raise InputError(f"{path} is damaged. Restore it, or delete it and acknowledge the alerts again.") from None

    def marked(self, alerts: list[Alert], as_of: date) -> list[Alert]:
        def accepted_on(alert: Alert) -> date | None:
            return max((each.as_of for each in self.stored.acknowledgements if each.covers(alert, as_of)), default=None)

        return [replace(alert, acknowledged=accepted_on(alert)) for alert in alerts]

    def record_look(self, alerts: list[Alert], as_of: date) -> None:
        self.stored.as_of = as_of
        self.stored.shown = alerts
        write_json(self.path, self.stored.model_dump(mode="json"))

    def acknowledge(self, kind: str | None, note: str) -> list[Acknowledgement]:
        """Only what was shown can be accepted, so no alert is silenced before anyone has seen it."""
        if kind not in (None, *get_args(Kind)):
            raise InputError(f"--kind must be one of {', '.join(get_args(Kind))}.")
        as_of = self.stored.as_of
        if as_of is None:
            raise InputError("No alert has been shown for this study. Run `monitor` first.")
        chosen = [each for each in self.stored.shown if not each.acknowledged and kind in (None, each.kind)]
        if not chosen:
            raise InputError(f"The latest look, as of {as_of}, has no {kind or 'open'} alert to acknowledge.")
        accepted = [Acknowledgement(time=datetime.now(UTC), as_of=as_of, alert=each, note=note) for each in chosen]
        self.stored.acknowledgements += accepted
        self.record_look(self.marked(self.stored.shown, as_of), as_of)
        return accepted
