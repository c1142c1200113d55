"""A model's vocabulary: native codes to token ids and demographics to numbers, learned from the rows in its loss."""

from dataclasses import asdict, dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.ray_training.data.examples import CENSORED, DEATH, OUTCOME, Examples, Shape, Visits
from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.codes.features import incidence, names_of
from stablerisk.shared.codes.source_codes import NATIVE, bare, stored_system
from stablerisk.shared.study.settings import Features

UNKNOWN = "(unknown code)"
_CATEGORIES = ("race", "marital_status")


def _keys(codes: pd.DataFrame) -> list[str]:
    return ["|".join(key) for key in codes[NATIVE[:-1]].itertuples(index=False)]


def _as_now_stored(key: str) -> str:
    """A format-1 model may know a code system by its source's own spelling.

    >>> _as_now_stored("diagnosis|icd9|428.0||")
    'diagnosis|icd9cm|4280||'
    """
    kind, system, code, rest = key.split("|", 3)
    stored = stored_system(kind, system)
    return key if stored == system else "|".join([kind, stored, bare(code), rest])


def recode(
    histories: Histories, names: list[tuple[str, ...]], columns: dict[str, int], width: int, crosswalk: Crosswalk | None
) -> sparse.csr_array:
    """Visits x `columns`, where native code i is read as `names[i]`, or after the change as its predecessor."""
    usual = incidence(names, columns, width)
    if crosswalk is None or not crosswalk.moves:
        return histories.visits @ usual
    moves, moved = crosswalk.by_code(), sparse.lil_array(usual.shape, dtype=np.float32)
    for native, key in enumerate(histories.codes[NATIVE[:3]].itertuples(index=False, name=None)):
        for predecessor, share in moves.get(key, ()):
            moved[native, columns.get(predecessor, 0)] += share
    stays = sparse.diags_array(np.clip(1 - moved.sum(axis=1), 0, 1).astype(np.float32)) @ usual
    # Codes of visits after the change are shifted into a second block of columns, which has its own mapping.
    visits, natives = histories.visits, len(names)
    shifted = visits.indices + np.repeat((histories.days >= crosswalk.day) * np.int32(natives), np.diff(visits.indptr))
    both = sparse.csr_array((visits.data, shifted, visits.indptr), shape=(visits.shape[0], 2 * natives))
    return both @ sparse.vstack([usual, stays + moved.tocsr()], format="csr")


def _bin_edges(values: np.ndarray, counts: np.ndarray, bins: int) -> list[float]:
    """Each bin but the last holds the values up to and including its edge."""
    edges = np.quantile(values, np.arange(1, bins) / bins, weights=counts, method="inverted_cdf")
    return [float(edge) for edge in np.unique(edges) if edge < values.max()]


@dataclass(eq=False)
class Vocabulary:
    features: Features
    tokens: list[str]
    # Native code -> its features. Stored, so that a later GEM or rule cannot change what a model reads.
    lookup: dict[str, list[str]]
    bin_edges: dict[str, list[float]]
    categories: dict[str, list[str]]
    crosswalk: Crosswalk | None = None
    _encoded: WeakKeyDictionary[Histories, Visits] = field(default_factory=WeakKeyDictionary, repr=False)

    @classmethod
    def learn(cls, sets: list[Rows], features: Features, crosswalk: Crosswalk | None, group: Group) -> "Vocabulary":
        parts = []
        for rows in sets:
            visits, in_loss = rows.histories.visits, (rows.times_used(features.max_visits) > 0).astype(np.float32)
            later = in_loss * (rows.histories.days >= crosswalk.day) if crosswalk else 0 * in_loss
            counted = rows.histories.codes[NATIVE].assign(count=in_loss @ visits, later=later @ visits)
            parts.append(counted[counted["count"] > 0])
        seen = pd.concat(part for shard in group.gather(parts) for part in shard).groupby(NATIVE, as_index=False).sum()
        names = names_of(seen, features.code_length)
        measured = seen.assign(name=[entry[0] for entry in names])[seen.value != ""]
        edges = {
            str(name): _bin_edges(lab.value.astype(float).to_numpy(), lab["count"].to_numpy(), features.lab_bins)
            for name, lab in measured.groupby("name")
        }
        categories: dict[str, list[str]] = {}
        for name in (name for name in _CATEGORIES if name in features.demographics):
            mine = {value for rows in sets for value in rows.table[name].dropna().unique()}
            categories[name] = sorted(set().union(*group.gather(mine)))
        vocabulary = cls(
            features, [], dict(zip(_keys(seen), map(list, names), strict=True)), edges, categories, crosswalk
        )

        moves, tokens = crosswalk.by_code() if crosswalk else {}, set[str]()
        for native, entry in zip(seen.itertuples(), vocabulary._token_names(seen), strict=True):
            moved = moves.get((native.kind, native.system, native.code), []) if native.later else []
            tokens.update(predecessor for predecessor, _ in moved)
            if native.later < native.count or sum(share for _, share in moved) < 1:
                tokens.update(entry)
        vocabulary.tokens = [UNKNOWN, *sorted(tokens)]
        return vocabulary

    def _token_names(self, codes: pd.DataFrame) -> list[tuple[str, ...]]:
        by_rule = names_of(codes, self.features.code_length)
        names = [tuple(self.lookup.get(key, entry)) for key, entry in zip(_keys(codes), by_rule, strict=True)]
        return [
            (self._binned(entry[0], float(value)),) if value else entry
            for entry, value in zip(names, codes.value, strict=True)
        ]

    def _binned(self, lab: str, value: float) -> str:
        edges = self.bin_edges.get(lab, [])
        place = int(np.searchsorted(edges, value))
        return f"{lab}=" + (
            f"up to {edges[place]:g}" if place < len(edges) else f"over {edges[-1]:g}" if edges else "any"
        )

    @property
    def static_names(self) -> list[str]:
        used = self.features.demographics
        categories = [f"{name}={value}" for name, values in self.categories.items() for value in values]
        return [*(["age", "age unknown"] if "age" in used else []), *(["sex=M"] if "sex" in used else []), *categories]

    @property
    def shape(self) -> Shape:
        features = [token.rpartition("=")[0] or token if token.startswith("lab:") else token for token in self.tokens]
        return Shape(tuple(pd.factorize(np.array(features))[0].tolist()), len(self.static_names), self.features.time)

    def _static(self, table: pd.DataFrame) -> np.ndarray:
        age = table.age.astype(float)
        columns = {"age": ((age - 55) / 15).fillna(0), "age unknown": age.isna()}
        columns["sex=M"] = table.sex.map({"M": 0.5, "F": -0.5}).astype(float).fillna(0)
        columns |= {
            f"{name}={value}": table[name] == value for name, values in self.categories.items() for value in values
        }
        return np.asarray(pd.DataFrame(columns)[self.static_names].to_numpy(np.float32))

    def visits(self, histories: Histories) -> Visits:
        if histories not in self._encoded:
            columns = {token: column for column, token in enumerate(self.tokens)}
            tokens = recode(histories, self._token_names(histories.codes), columns, len(columns), self.crosswalk)
            tokens.eliminate_zeros()
            # A category counts once a visit, however many of its codes were written.
            np.minimum(tokens.data, 1, out=tokens.data)
            self._encoded[histories] = Visits(tokens, histories.days)
        return self._encoded[histories]

    def encode(self, rows: Rows, horizon_days: int = 1, survival: bool = False) -> Examples:
        """Targets come from the `fit_` columns alone, which hold only what fitting may know."""
        table, start, end = rows.table, *rows.window(self.features.max_visits)
        weight = rows.loss_weights(survival).astype(np.float32)
        ended = table.fit_event.where(table.fit_event.notna(), np.where(table.label == 1, "outcome", "none"))
        event = np.select([weight == 0, ended == "outcome", ended == "death"], [CENSORED, OUTCOME, DEATH], CENSORED)
        time = np.where(weight > 0, table.fit_days.astype(float).fillna(horizon_days) / horizon_days, 0).astype(
            np.float32
        )
        domain = rows["domain"] if "domain" in table else np.zeros(len(rows), np.int64)
        return Examples(
            self.visits(rows.histories), start, end, rows["day"], self._static(table), weight, event, time, domain
        )

    def as_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in ("tokens", "lookup", "bin_edges", "categories")}
        return {"features": asdict(self.features), **stored}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Vocabulary":
        settings: Any = {
            key: tuple(value) if isinstance(value, list) else value for key, value in content["features"].items()
        }
        stored = (content[name] for name in ("tokens", "lookup", "bin_edges", "categories"))
        tokens, lookup, edges, categories = stored
        lookup = {_as_now_stored(key): names for key, names in lookup.items()}
        return cls(Features(**settings), tokens, lookup, edges, categories)
