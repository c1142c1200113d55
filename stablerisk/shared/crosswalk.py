"""A crosswalk: from its date on, a share of each listed code is read as its predecessor feature."""

import datetime
import io
from dataclasses import dataclass
from typing import Any

import pandas as pd
from upath import UPath

from stablerisk.shared.days import day_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.headers import read_header
from stablerisk.shared.layouts import Layout
from stablerisk.shared.spreadsheets import from_cell, to_csv

_NEEDED = ("kind", "system", "code", "predecessor", "share")
_COLUMNS = [*_NEEDED, "evidence", "description", "predecessor_description"]


@dataclass(frozen=True)
class Crosswalk:
    date: datetime.date
    moves: list[dict[str, Any]]

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Crosswalk":
        return cls(datetime.date.fromisoformat(str(content["date"])), content["moves"])

    @property
    def day(self) -> int:
        return day_number(self.date)

    def as_json(self) -> dict[str, Any]:
        return {"date": self.date.isoformat(), "moves": self.moves}

    @classmethod
    def from_csv(cls, path: UPath, day: datetime.date) -> "Crosswalk":
        header = read_header(path, path.name, Layout("crosswalk", "", _NEEDED), "utf-8")
        assert header is not None
        text = io.StringIO(path.read_bytes().decode("utf-8-sig", errors="replace"))
        table = pd.read_csv(text, sep=header.separator, names=range(len(header.columns)), dtype=str, na_filter=False)
        table = table.map(lambda cell: from_cell(cell.strip())).set_axis(header.columns, axis=1)
        table = table[(table != "").any(axis=1)].iloc[len(header.top_rows) :]
        table = table.assign(kind=table.kind.str.lower(), system=table.system.str.lower())
        table["share"] = pd.to_numeric(table.share.str.replace(",", "."), errors="coerce")
        for column, is_icd in (
            ("code", table.system.str.startswith("icd")),
            ("predecessor", ~table.predecessor.str.contains(":")),
        ):
            table.loc[is_icd, column] = table[column][is_icd].str.upper().str.replace(".", "")
        if (table[list(_NEEDED[:4])] == "").any(axis=None):
            raise InputError(f"{path.name} has a row without its kind, system, code or predecessor.")
        if not table.share.between(0, 1).all() or (table.groupby(list(_NEEDED[:3])).share.sum() > 1.001).any():
            raise InputError(
                f"In {path.name}, each code's shares must be numbers from 0 to 1 that add up to 1 at most."
            )
        return cls(day, table.to_dict("records"))

    def as_csv(self) -> bytes:
        return to_csv(pd.DataFrame(self.moves, columns=_COLUMNS))

    def by_code(self) -> dict[tuple[str, str, str], list[tuple[str, float]]]:
        found: dict[tuple[str, str, str], list[tuple[str, float]]] = {}
        for move in self.moves:
            found.setdefault((move["kind"], move["system"], move["code"]), []).append(
                (move["predecessor"], move["share"])
            )
        return found
