"""The Charlson and Elixhauser indices, from the tables of the package pycomorb.

Both use the codes of Quan et al. (2005). Charlson has its original weights, and Elixhauser those of van Walraven.
"""

import csv
from dataclasses import dataclass
from functools import cache
from string import digits

import numpy as np
import polars as pl

from stablerisk.shared.codes.packaged import packaged_text

_WEIGHTS = {"charlson": "charlson_weights", "elixhauser": "van_walraven_weights"}
_SYSTEMS = {"icd9cm": "icd9_codes", "icd10cm": "icd10_codes"}
# Who has both conditions scores for the graver alone.
_GRAVER = {
    "Diabetes without chronic complication": "Diabetes with chronic complication",
    "Mild liver disease": "Moderate or severe liver disease",
    "Any malignancy": "Metastatic solid tumor",
    "Diabetes uncomplicated": "Diabetes complicated",
    "Hypertension uncomplicated": "Hypertension complicated",
    "Solid tumor without metastasis": "Metastatic cancer",
}


@dataclass(frozen=True)
class Index:
    weights: np.ndarray
    # For each condition, the beginnings of its codes by code system.
    prefixes: list[dict[str, tuple[str, ...]]]
    # A condition's place, and that of its graver form.
    graver: dict[int, int]

    def _has(self, place: int, system: str, code: str) -> bool:
        """A code that was cut short counts for the milder form, if every way to finish it gives one of the two."""
        if code.startswith(self.prefixes[place][system]):
            return True
        if place not in self.graver:
            return False
        either = self.prefixes[place][system] + self.prefixes[self.graver[place]][system]
        return not code.startswith(either) and all((code + digit).startswith(either) for digit in digits)

    def conditions(self, codes: pl.DataFrame) -> np.ndarray:
        """[source codes, conditions]."""
        found = np.zeros((len(codes), len(self.weights)), bool)
        stems = {system: {prefix[:2] for each in self.prefixes for prefix in each[system]} for system in _SYSTEMS}
        for row, (kind, system, code) in enumerate(codes.select("kind", "system", "code").iter_rows()):
            if kind == "diagnosis" and code[:2] in stems.get(system, ()):
                found[row] = [self._has(place, system, code) for place in range(len(self.weights))]
        return found

    def too_short(self, codes: pl.DataFrame) -> np.ndarray:
        """The source codes that would need more characters to tell whether they are one of the conditions."""
        beginnings = [
            f"{system}:{prefix[:length]}"
            for each in self.prefixes
            for system, prefixes in each.items()
            for prefix in prefixes
            for length in range(3, len(prefix))
        ]
        return codes.select(pl.format("{}:{}", "system", "code").is_in(beginnings)).to_series().to_numpy()

    def points(self, present: np.ndarray) -> np.ndarray:
        """From [rows, conditions]."""
        counted = present.copy()
        for milder, graver in self.graver.items():
            counted[:, milder] &= ~present[:, graver]
        return np.asarray(counted @ self.weights)


def _table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(packaged_text("pycomorb", f"common/{name.upper()}.csv").splitlines()))


@cache
def index_named(name: str) -> Index:
    weights = {row["category"]: row[_WEIGHTS[name]] for row in _table(f"{name}_weights")}
    rows = [row for row in _table(f"{name}_quan") if row["category"] != "Age"]
    names = [row["category"].partition(",")[0] for row in rows]
    return Index(
        weights=np.array([float(weights[each]) for each in names]),
        prefixes=[{system: tuple(row[column].split("|")) for system, column in _SYSTEMS.items()} for row in rows],
        graver={place: names.index(_GRAVER[each]) for place, each in enumerate(names) if each in _GRAVER},
    )


def is_icd_diagnosis(codes: pl.DataFrame) -> np.ndarray:
    return ((codes["kind"] == "diagnosis") & codes["system"].is_in(list(_SYSTEMS))).to_numpy()
