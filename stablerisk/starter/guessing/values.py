"""Tests of what a column's cells are."""

import pandas as pd

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.source_codes import bare

# Real files have some bad cells.
MOST = 0.9
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = "|".join(
    (
        r"[12]\d{3}[-/.](0?[1-9]|1[0-2])[-/.][0-3]?\d",
        r"[12]\d{3}(0[1-9]|1[0-2])[0-3]\d(\.0)?",
        r"9999\D?12\D?31",
        r"[0-3]?\d[-/.][0-3]?\d[-/.](\d\d|[12]\d{3})",
        rf"[0-3]?\d[- ]?{_MONTH}[- ]?\d{{2,4}}",
        rf"{_MONTH} [0-3]?\d,? \d{{4}}",
    )
)


def mostly(cells: pd.Series, pattern: str, share: float = MOST) -> bool:
    counts = cells.head(5000).value_counts()
    matching = counts[counts.index.str.fullmatch(f"(?:{pattern})", case=False)]
    return bool(len(cells) and matching.sum() >= share * counts.sum())


def are_dates(cells: pd.Series) -> bool:
    """
    >>> [are_dates(pd.Series([cell])) for cell in ("2015-03-01 08:00", "01MAR2015", "20150301", "12345678", "Y")]
    [True, True, True, False, False]
    """
    return mostly(cells, rf"({_DATE})([ t:].*)?")


def are_day_counts(cells: pd.Series) -> bool:
    return mostly(cells, r"-?\d{1,5}(\.0)?")


def are_row_numbers(cells: pd.Series) -> bool:
    """A few rows may count up by chance."""
    return len(cells) >= 10 and bool((pd.to_numeric(cells, errors="coerce").astype(float).diff()[1:] == 1).all())


def are_numbers(cells: pd.Series, share: float = MOST) -> bool:
    return mostly(cells, r"[-<>$]?[\d,]*\.?\d+(e[-+]?\d+)?", share)


def _exist(cells: pd.Series, *systems: str) -> bool:
    codes = cells.head(5000).map(bare)
    return bool(len(codes) and codes.map(lambda code: any(icd.exists(each, code) for each in systems)).mean() >= 0.8)


def are_icd_diagnoses(cells: pd.Series) -> bool:
    """
    >>> are_icd_diagnoses(pd.Series(["428.0", "I50", "V4581"])), are_icd_diagnoses(pd.Series(["99213", "60614"]))
    (True, False)
    """
    return _exist(cells, "icd9cm", "icd10cm")


def are_icd_procedures(cells: pd.Series) -> bool:
    return _exist(cells, "icd9proc", "icd10pcs")
