"""A model's vocabulary: source codes to token ids, and the scales of demographics and numbers."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.examples import CENSORED, DEATH, OUTCOME, Examples, Shape, Visits
from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.data.recoding import Names, recode
from stablerisk.ray_training.data.scales import Scale, number_inputs
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.codes.features import names_of
from stablerisk.shared.codes.groups import GROUP, groups_of, groups_of_feature
from stablerisk.shared.codes.number_names import TABLE, origin, series_name, subject_of, table_series
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.model_files import FORMAT
from stablerisk.shared.study.settings import Features

UNKNOWN = "(unknown code)"
AGE = "age"
UNKNOWN_AGE = "age unknown"
SEX = "sex=M"
_STORED = ("tokens", "lookup", "bin_edges", "categories", "muted", "history_days")


def scaled_age(years: np.ndarray) -> np.ndarray:
    return ((years - 55) / 15).astype(np.float32)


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
    numbers: dict[str, Scale] = field(default_factory=dict)
    # Older visits are not read.
    history_days: int | None = None
    _encoded: WeakKeyDictionary[Histories, tuple[Visits, np.ndarray]] = field(
        default_factory=WeakKeyDictionary, repr=False, init=False
    )

    def names_by_rule(self, codes: pd.DataFrame) -> Names:
        """Each source code's features, and then its groups."""
        names = names_of(codes, self.features.code_length, usual_meaning=self.format > 2)
        if "groups" not in self.features.derived:
            return names
        groups = map(groups_of, codes.kind, codes.system, codes.code)
        return [entry + its_groups for entry, its_groups in zip(names, groups, strict=True)]

    def groups_of_predecessor(self, feature: str) -> tuple[str, ...]:
        return groups_of_feature(feature) if "groups" in self.features.derived else ()

    def token_names(self, codes: pd.DataFrame) -> Names:
        by_rule = self.names_by_rule(codes)
        names = [tuple(self.lookup.get(key, entry)) for key, entry in zip(lookup_keys(codes), by_rule, strict=True)]
        return [
            (bin_name(entry[0], self.bin_edges.get(entry[0], []), float(value)),) if value else entry
            for entry, value in zip(names, codes.value, strict=True)
        ]

    @property
    def demographic_names(self) -> list[str]:
        names = [AGE, UNKNOWN_AGE] if "age" in self.features.demographics else []
        names += [SEX] if "sex" in self.features.demographics else []
        return names + [f"{name}={value}" for name, values in self.categories.items() for value in values]

    @property
    def static_names(self) -> list[str]:
        return [*self.demographic_names, *self.numbers]

    @property
    def input_names(self) -> list[str]:
        """What an explanation can name: the tokens, and then the numbers."""
        return [*self.tokens, *self.numbers]

    @property
    def shape(self) -> Shape:
        features = [token.rpartition("=")[0] or token if token.startswith("lab:") else token for token in self.tokens]
        return Shape(
            groups=tuple(pd.factorize(np.array(features))[0].tolist()),
            statics=len(self.static_names),
            time=self.features.time,
            numbers=len(self.numbers),
            recency=self.features.time and "recency" in self.features.derived,
            summaries="summaries" in self.features.derived,
            demographic_names=tuple(self.demographic_names),
        )

    def _demographics(self, table: pd.DataFrame) -> np.ndarray:
        age = table.age.astype(float)
        columns = {
            AGE: np.nan_to_num(scaled_age(age.to_numpy())),
            UNKNOWN_AGE: age.isna(),
            SEX: 0.5 * (table.sex == "M") - 0.5 * (table.sex == "F"),
        }
        for name, values in self.categories.items():
            columns |= {f"{name}={value}": table[name] == value for value in values}
        frame = pd.DataFrame(columns).assign(**dict.fromkeys(self.muted, 0))
        return np.asarray(frame[self.demographic_names].to_numpy(np.float32))

    def _recoded(self, histories: Histories) -> tuple[Visits, np.ndarray]:
        """The visits as the model reads them, and for each visit how many of its codes are unknown, and known."""
        if histories not in self._encoded:
            known = set(self.tokens)
            # A group that the model lacks is no unknown code.
            names = [
                tuple(name for name in entry if name in known or not name.startswith(GROUP))
                for entry in self.token_names(histories.codes)
            ]
            tokens = recode(histories, names, self.tokens, self.crosswalk, self.groups_of_predecessor)
            is_group = np.array([token.startswith(GROUP) for token in self.tokens])
            is_unknown = np.arange(len(self.tokens)) == 0
            unknown = tokens @ is_unknown.astype(np.float32)
            # A category counts once a visit, however many of its codes were written.
            np.minimum(tokens.data, 1, out=tokens.data)
            counts = np.column_stack([unknown, tokens @ (~is_unknown & ~is_group).astype(np.float32)])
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
        used = rows.times_used(self.features.max_visits, self.history_days)
        unknown, known = used.astype(float) @ self._recoded(rows.histories)[1]
        return np.array([unknown, unknown + known])

    @property
    def own_values(self) -> list[str]:
        """The columns of `features.tables` that the model reads."""
        return sorted({subject_of(name).partition(":")[2] for name in self.numbers if origin(name) == TABLE})

    def unknown_by_row(self, rows: Rows, lookback_days: int) -> np.ndarray:
        """[rows, 2]: as `unknown_codes`, for each row's last days."""
        start, end = rows.window(lookback_days=lookback_days)
        running = np.vstack([np.zeros(2), self._recoded(rows.histories)[1].cumsum(axis=0, dtype=float)])
        return np.asarray((running[end] - running[start]).cumsum(axis=1))

    def encode(self, rows: Rows) -> Examples:
        """The inputs alone."""
        given = rows.histories.numbers.names
        if lacking := [name for name in self.own_values if series_name("latest", table_series(name)) not in given]:
            raise InputError(f"The model reads {', '.join(lacking)} from features.tables, which this study lacks.")
        return self._inputs(rows)

    def _inputs(self, rows: Rows) -> Examples:
        start, end = rows.window(self.features.max_visits, self.history_days)
        static = np.hstack([self._demographics(rows.table), number_inputs(rows, self.numbers, self.history_days)])
        return Examples.of_inputs(self.visits(rows.histories), start, end, rows["day"], static)

    def encode_for_fitting(self, rows: Rows, horizon_days: int, survival: bool) -> Examples:
        """Targets come from the `fit_` columns alone, which hold only what fitting may know."""
        table = rows.table
        weight = rows.loss_weights(survival).astype(np.float32)
        ended = table.fit_event.where(table.fit_event.notna(), np.where(table.label == 1, "outcome", "none"))
        event = np.select([weight == 0, ended == "outcome", ended == "death"], [CENSORED, OUTCOME, DEATH], CENSORED)
        time = np.where(weight > 0, table.fit_days.astype(float).fillna(horizon_days) / horizon_days, 0)
        return replace(
            self._inputs(rows),
            weight=weight,
            event=event,
            time=time.astype(np.float32),
            domain=rows["domain"] if "domain" in table else np.zeros(len(rows), np.int64),
            person=pd.factorize(table.subject_id)[0],
        )

    def as_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in _STORED}
        numbers = {name: asdict(scale) for name, scale in self.numbers.items()}
        return {"features": asdict(self.features), **stored, "numbers": numbers}

    @classmethod
    def from_json(cls, content: dict[str, Any], format: int) -> "Vocabulary":
        settings: Any = {
            key: tuple(value) if isinstance(value, list) else value for key, value in content["features"].items()
        }
        stored = {name: content[name] for name in _STORED if name in content}
        numbers = {name: Scale(**scale) for name, scale in content.get("numbers", {}).items()}
        # A model of 0.2.0 has no derived inputs, whatever a study's default is now.
        return cls(Features(**{"derived": (), **settings}), **stored, format=format, numbers=numbers)
