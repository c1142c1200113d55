"""A crosswalk: from its date on, a share of each listed code is read as its predecessor feature."""

import datetime
import io
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, get_args

import pandas as pd
from upath import UPath

from stablerisk.shared.codes.features import feature_names
from stablerisk.shared.codes.source_codes import STANDARD_SYSTEMS, bare, stored_system
from stablerisk.shared.days import day_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import read_header
from stablerisk.shared.sources.layouts import Layout
from stablerisk.shared.stages.drift import Move
from stablerisk.shared.storage.spreadsheets import from_cell, to_csv
from stablerisk.shared.study.settings import Kind

_NEEDED = ("kind", "system", "code", "predecessor", "share")


def _features(predecessor: str, length: int | None) -> tuple[str, ...]:
    """A coder may write a whole diagnosis where the model knows only its category.

    >>> _features("i50.9", 3), _features("428.0", 3), _features("drug:ndc:1", 3)
    (('I50',), ('I50',), ('drug:ndc:1',))
    """
    if ":" in predecessor:
        return (predecessor,)
    return feature_names(
        "diagnosis", "icd9cm" if predecessor[0].isdigit() else "icd10cm", bare(predecessor), "", "", length
    )


def _since(cell: str, path: UPath) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(cell) if cell else None
    except ValueError:
        raise InputError(f"In {path.name}, `since` must be empty, or a date written like 2015-10-01.") from None


def _moves(row: dict[str, Any], code_length: int | None, known: Container[str]) -> list[Move]:
    written = row["predecessor"]
    names = (written,) if written in known else _features(written, code_length)
    given = {name: row[name] for name in Move.model_fields if pd.notna(row.get(name))}
    return [Move.model_validate(given | {"predecessor": name, "share": row["share"] / len(names)}) for name in names]


@dataclass(frozen=True)
class Crosswalk:
    date: datetime.date
    moves: list[Move]

    @property
    def day(self) -> int:
        return day_number(self.date)

    @property
    def days(self) -> list[int]:
        """Those on which some moves begin to apply, in order."""
        return sorted({self.day, *(day_number(move.since) for move in self.moves if move.since)})

    @classmethod
    def from_csv(
        cls, path: UPath, day: datetime.date, code_length: int | None, known: Container[str] = ()
    ) -> "Crosswalk":
        """A predecessor that is a `known` feature is taken as it is written."""
        header = read_header(path, path.name, Layout("crosswalk", "", _NEEDED), "utf-8")
        assert header is not None
        text = io.StringIO(path.read_bytes().decode("utf-8-sig", errors="replace"))
        table = pd.read_csv(text, sep=header.separator, names=range(len(header.columns)), dtype=str, na_filter=False)
        table = table.map(lambda cell: from_cell(cell.strip())).set_axis(header.columns, axis=1)
        table = table[(table != "").any(axis=1)].iloc[len(header.top_rows) :]
        table["kind"] = table.kind.str.lower()
        table["system"] = list(map(stored_system, table.kind, table.system))
        table["code"] = table.code.mask(table.system.isin(STANDARD_SYSTEMS), table.code.map(bare))
        table["share"] = pd.to_numeric(table.share.str.replace(",", "."), errors="coerce")
        table["evidence"] = pd.to_numeric(table.get("evidence", ""), errors="coerce")
        table["since"] = [_since(cell, path) for cell in table.get("since", [""] * len(table))]
        if (table[list(_NEEDED[:4])] == "").any(axis=None):
            raise InputError(f"{path.name} has a row without its kind, system, code or predecessor.")
        if not table.share.between(0, 1).all() or (table.groupby(list(_NEEDED[:3])).share.sum() > 1.001).any():
            raise InputError(
                f"In {path.name}, each code's shares must be numbers from 0 to 1 that add up to 1 at most."
            )
        if not table.kind.isin(get_args(Kind)).all():
            raise InputError(f"In {path.name}, each kind must be one of {', '.join(get_args(Kind))}.")
        return cls(day, [move for row in table.to_dict("records") for move in _moves(row, code_length, known)])

    def as_csv(self) -> bytes:
        return to_csv(pd.DataFrame([move.model_dump() for move in self.moves], columns=list(Move.model_fields)))

    def by_code(self, day: int) -> dict[tuple[str, str, str], list[tuple[str, float]]]:
        """The moves that apply on a day."""
        found: dict[tuple[str, str, str], list[tuple[str, float]]] = {}
        for move in (each for each in self.moves if day_number(each.since or self.date) <= day):
            found.setdefault((move.kind, move.system, move.code), []).append((move.predecessor, move.share))
        return found
