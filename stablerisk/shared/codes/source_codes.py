"""Native codes: how a source's codes are stored, and what tells one from another."""

import re
from decimal import ROUND_HALF_UP, Context

import numpy as np
import pandas as pd

# `level` is a lab's place in its reference range. Without a range, `value` holds its result to three figures, which a
# model's vocabulary turns into a bin.
NATIVE = ["kind", "system", "code", "unit", "level", "value"]
# The columns of an event that decide its native code.
EVENT_COLUMNS = ["kind", "system", "code", "unit", "value", "low", "high"]
STANDARD_SYSTEMS = ("icd9cm", "icd10cm", "icd9proc", "icd10pcs", "cpt", "ndc")
_SPELLINGS = {"icd9": "icd9cm", "icd10": "icd10cm", "cpt4": "cpt", "hcpcs": "cpt"}
_OF_PROCEDURES = {"icd9cm": "icd9proc", "icd10cm": "icd10pcs"}
_PUNCTUATION = re.compile(r"[. -]")
_THREE_FIGURES = Context(prec=3, rounding=ROUND_HALF_UP)


def bare(code: str) -> str:
    """A code of one of the standard systems, as it is stored.

    >>> bare("v76.2"), bare("0002-3227-30")
    ('V762', '0002322730')
    """
    return _PUNCTUATION.sub("", code).upper()


def stored_system(kind: str, system: str) -> str:
    """The name under which a code system is stored, from the way that a user may write it.

    >>> stored_system("diagnosis", "ICD10"), stored_system("procedure", "icd9"), stored_system("lab", "LOINC")
    ('icd10cm', 'icd9proc', 'loinc')
    """
    name = _SPELLINGS.get(system.lower(), system.lower())
    return _OF_PROCEDURES.get(name, name) if kind == "procedure" else name


def distinct_rows(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows, and which of them each row is. A missing value equals another."""
    which, bound = np.zeros(len(frame), np.int64), 1
    for _, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            places, values = column.cat.codes.to_numpy(), column.cat.categories
        else:
            places, values = pd.factorize(column)
        if bound * (len(values) + 1) > np.iinfo(np.int64).max:
            which, bound = pd.factorize(which)[0], len(frame)
        which, bound = which * (len(values) + 1) + places + 1, bound * (len(values) + 1)
    which = pd.factorize(which)[0]
    examples = np.empty(which.max(initial=-1) + 1, np.int64)
    examples[which] = np.arange(len(frame))
    return frame.iloc[examples].reset_index(drop=True), which


def _to_three_figures(value: float) -> str:
    return "" if np.isnan(value) else f"{float(_THREE_FIGURES.create_decimal(repr(value))):.2e}"


def natives_of(events: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The events' distinct native codes, with '' for what one lacks, and which of them each event has."""
    value, low, high = (events[name].to_numpy(float) for name in ("value", "low", "high"))
    ranged = ~np.isnan(value) & ~(np.isnan(low) & np.isnan(high))
    binned = ~np.isnan(value) & ~ranged
    level = np.select([~ranged, value < low, value > high], [np.int8(n) for n in range(3)], np.int8(3))
    keys = events[NATIVE[:3]].assign(
        unit=events.unit.where(binned),
        level=pd.Categorical.from_codes(level, ["", "low", "high", "normal"]),
        # Adding 0 turns -0 into 0.
        value=np.where(binned, value + 0.0, np.nan),
    )
    exact, which = distinct_rows(keys)
    texts = {name: np.where(exact[name].isna(), "", exact[name].astype(object)) for name in NATIVE[:-1]}
    texts["value"] = np.array([_to_three_figures(each) for each in exact.value.tolist()], object)
    natives, merged = distinct_rows(pd.DataFrame(texts, dtype=object))
    return natives, merged[which]
