"""From source codes to the features that models and code distributions use."""

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.groups import GROUP, describe_group
from stablerisk.shared.codes.number_names import describe_number, is_number
from stablerisk.shared.codes.wording import code_in_words, with_system


def feature_names(
    kind: str, system: str, code: str, unit: str, level: str, length: int | None, usual_meaning: bool = True
) -> tuple[str, ...]:
    """
    >>> feature_names("diagnosis", "icd9cm", "4280", "", "", 3)
    ('I50',)
    >>> feature_names("lab", "loinc", "1742-6", "U/L", "high", 3)
    ('lab:loinc:1742-6=high',)
    """
    if kind == "diagnosis" and system == "icd10cm":
        return (code[:length],)
    if kind == "diagnosis" and system == "icd9cm":
        # An unmapped code keeps its own name, marked, since E and V codes mean something else in ICD-10.
        kept = length + code.startswith("E") if length else None
        return icd.to_icd10(code, length, usual_meaning) or (f"diagnosis:icd9cm:{code[:kept]}",)
    detail = f"={level}" if level else f" [{unit}]" if unit else ""
    return (f"{kind}:{system}:{code}{detail}",)


def describe_feature(name: str) -> str:
    if ":" not in name:
        return icd.describe("icd10cm", name)
    if name.startswith(GROUP):
        return describe_group(name)
    if is_number(name):
        return describe_number(name)
    _, system, code = name.split(":", 2)
    return icd.describe(system, code)


def feature_in_words(name: str) -> str:
    """
    >>> [feature_in_words(name) for name in ("I50", "diagnosis:icd9cm:707", "drug:ndc:123")]
    ['Heart failure (I50)', 'Chronic ulcer of skin (ICD-9 707)', 'Drug NDC 123']
    """
    description = describe_feature(name)
    if name.startswith(GROUP) or is_number(name):
        return description
    kind, system, code = name.split(":", 2) if ":" in name else ("diagnosis", "icd10cm", name)
    if description:
        return f"{description} ({with_system(system, icd.dotted(system, code))})"
    return code_in_words(kind, system, code)


def names_of(codes: pd.DataFrame, length: int | None, usual_meaning: bool = True) -> list[tuple[str, ...]]:
    """Each source code's features. Models of format 2 were fitted without the usual meanings of short ICD-9 codes."""
    keys = codes[["kind", "system", "code", "unit", "level"]].itertuples(index=False)
    return [
        feature_names(kind, system, code, unit, level, length, usual_meaning)
        for kind, system, code, unit, level in keys
    ]


def incidence(names: list[tuple[str, ...]], columns: dict[str, int], width: int) -> sparse.csr_array:
    """A 0/1 matrix with a row for each entry of `names`. Names that `columns` lacks fall in column 0."""
    indices = np.array([columns.get(name, 0) for entry in names for name in entry], dtype=np.int32)
    offsets = np.cumsum([0, *map(len, names)], dtype=np.int32)
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, offsets), shape=(len(names), width))


def feature_matrix(codes: pd.DataFrame, length: int | None) -> tuple[sparse.csr_array, list[str]]:
    """Source codes x features, over every feature that the codes give."""
    names = names_of(codes, length)
    features = sorted({name for entry in names for name in entry})
    return incidence(names, {name: column for column, name in enumerate(features)}, len(features)), features
