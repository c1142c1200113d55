"""A model's vocabulary: source codes to token ids, and demographics to numbers."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.examples import CENSORED, DEATH, OUTCOME, Examples, Shape, Visits
from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.data.recoding import Names, recode
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.codes.features import names_of
from stablerisk.shared.storage.model_files import FORMAT
from stablerisk.shared.study.settings import Features

UNKNOWN = "(unknown code)"
UNKNOWN_AGE = "age unknown"
_STORED = ("tokens", "lookup", "bin_edges", "categories", "muted")


def lookup_keys(codes: pd.DataFrame) -> list[str]:
    columns = (codes[name].to_list() for name in ("kind", "system", "code", "unit", "level"))
    return ["|".join(key) for key in zip(*columns, strict=True)]


def bin_name(lab: str, edges: list[float], value: float) -> str:
    """Each bin but the last holds the values up to and including its edge.

    >>> [bin_name("ALT", [20, 40], value) for value in (20, 21, 41)]
    ['ALT=up to 20', 'ALT=up to 40', 'ALT=over 40']
    """
    if not edges:
        return f"{lab}=any"
    place = int(np.searchsorted(edges, value))
    return f"{lab}=up to {edges[place]:g}" if place < len(edges) else f"{lab}=over {edges[-1]:g}"


@dataclass(eq=False)
class Vocabulary:
    features: Features
    tokens: list[str]
    # Source code -> its features. Stored, so that a later GEM or rule cannot change what a model reads.
    lookup: dict[str, list[str]]
    bin_edges: dict[str, list[float]]
    categories: dict[str, list[str]]
    # Demographic inputs that are always 0, since too few people set them.
    muted: list[str] = field(default_factory=list)
    crosswalk: Crosswalk | None = None
    format: int = FORMAT
    _encoded: WeakKeyDictionary[Histories, tuple[Visits, np.ndarray]] = field(
        default_factory=WeakKeyDictionary, repr=False, init=False
    )

    def token_names(self, codes: pd.DataFrame) -> Names:
        by_rule = names_of(codes, self.features.code_length, usual_meaning=self.format > 2)
        names = [tuple(self.lookup.get(key, entry)) for key, entry in zip(lookup_keys(codes), by_rule, strict=True)]
        return [
            (bin_name(entry[0], self.bin_edges.get(entry[0], []), float(value)),) if value else entry
            for entry, value in zip(names, codes.value, strict=True)
        ]

    @property
    def static_names(self) -> list[str]:
        names = ["age", UNKNOWN_AGE] if "age" in self.features.demographics else []
        names += ["sex=M"] if "sex" in self.features.demographics else []
        return names + [f"{name}={value}" for name, values in self.categories.items() for value in values]

    @property
    def shape(self) -> Shape:
        features = [token.rpartition("=")[0] or token if token.startswith("lab:") else token for token in self.tokens]
        return Shape(tuple(pd.factorize(np.array(features))[0].tolist()), len(self.static_names), self.features.time)

    def _static(self, table: pd.DataFrame) -> np.ndarray:
        age = table.age.astype(float)
        columns = {
            "age": ((age - 55) / 15).fillna(0),
            UNKNOWN_AGE: age.isna(),
            "sex=M": 0.5 * (table.sex == "M") - 0.5 * (table.sex == "F"),
        }
        for name, values in self.categories.items():
            columns |= {f"{name}={value}": table[name] == value for value in values}
        frame = pd.DataFrame(columns).assign(**dict.fromkeys(self.muted, 0))
        return np.asarray(frame[self.static_names].to_numpy(np.float32))

    def _recoded(self, histories: Histories) -> tuple[Visits, np.ndarray]:
        """The visits as the model reads them, and for each visit how many of its codes are unknown, and known."""
        if histories not in self._encoded:
            tokens = recode(histories, self.token_names(histories.codes), self.tokens, self.crosswalk)
            is_unknown = np.arange(len(self.tokens)) == 0
            unknown = tokens @ is_unknown.astype(np.float32)
            # A category counts once a visit, however many of its codes were written.
            np.minimum(tokens.data, 1, out=tokens.data)
            counts = np.column_stack([unknown, tokens @ (~is_unknown).astype(np.float32)])
            if self.format > 2:
                # Were it learned from the rare codes, a change of coding would give their effect to everyone.
                tokens.data[tokens.indices == 0] = 0
            tokens.eliminate_zeros()
            self._encoded[histories] = Visits(tokens, histories.days), counts
        return self._encoded[histories]

    def visits(self, histories: Histories) -> Visits:
        return self._recoded(histories)[0]

    def unknown_codes(self, rows: Rows) -> np.ndarray:
        """How many codes of the rows' histories the model does not know, and how many there are."""
        unknown, known = rows.times_used(self.features.max_visits).astype(float) @ self._recoded(rows.histories)[1]
        return np.array([unknown, unknown + known])

    def encode(self, rows: Rows) -> Examples:
        """The inputs alone."""
        start, end = rows.window(self.features.max_visits)
        return Examples.of_inputs(self.visits(rows.histories), start, end, rows["day"], self._static(rows.table))

    def encode_for_fitting(self, rows: Rows, horizon_days: int, survival: bool) -> Examples:
        """Targets come from the `fit_` columns alone, which hold only what fitting may know."""
        table = rows.table
        weight = rows.loss_weights(survival).astype(np.float32)
        ended = table.fit_event.where(table.fit_event.notna(), np.where(table.label == 1, "outcome", "none"))
        event = np.select([weight == 0, ended == "outcome", ended == "death"], [CENSORED, OUTCOME, DEATH], CENSORED)
        time = np.where(weight > 0, table.fit_days.astype(float).fillna(horizon_days) / horizon_days, 0)
        return replace(
            self.encode(rows),
            weight=weight,
            event=event,
            time=time.astype(np.float32),
            domain=rows["domain"] if "domain" in table else np.zeros(len(rows), np.int64),
            person=pd.factorize(table.subject_id)[0],
        )

    def as_json(self) -> dict[str, Any]:
        return {"features": asdict(self.features), **{name: getattr(self, name) for name in _STORED}}

    @classmethod
    def from_json(cls, content: dict[str, Any], format: int) -> "Vocabulary":
        settings: Any = {
            key: tuple(value) if isinstance(value, list) else value for key, value in content["features"].items()
        }
        stored = {name: content[name] for name in _STORED if name in content}
        return cls(Features(**settings), **stored, format=format)
