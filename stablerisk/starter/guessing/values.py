"""Tests of what a column's cells are."""

import re
from collections.abc import Callable

import pandas as pd

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.source_codes import bare
from stablerisk.shared.sources.spellings import read_day, read_number

# Real files have some bad cells.
MOST = 0.9
_TESTED_CELLS = 5000


def pass_test(cells: pd.Series, test: Callable[[str], object], share: float = MOST) -> bool:
    counts = cells.head(_TESTED_CELLS).value_counts()
    return bool(len(cells) and sum(count for cell, count in counts.items() if test(cell)) >= share * counts.sum())


def mostly(cells: pd.Series, pattern: str, share: float = MOST) -> bool:
    return pass_test(cells, re.compile(pattern, re.IGNORECASE).fullmatch, share)


def are_dates(cells: pd.Series) -> bool:
    """
    >>> [are_dates(pd.Series([cell])) for cell in ("2015-03-01 08:00", "01MAR2015", "20150301", "12345678", "Y")]
    [True, True, True, False, False]
    """
    return pass_test(cells, lambda cell: read_day(cell).date or read_day(cell, day_first=True).date)


def are_day_counts(cells: pd.Series) -> bool:
    return mostly(cells, r"-?\d{1,5}(\.0)?")


def are_row_numbers(cells: pd.Series) -> bool:
    """A few rows may count up by chance."""
    return len(cells) >= 10 and bool((pd.to_numeric(cells, errors="coerce").astype(float).diff()[1:] == 1).all())


def are_numbers(cells: pd.Series, share: float = MOST) -> bool:
    return pass_test(cells, lambda cell: read_number(cell, usual_mark=",").value is not None, share)


def _exist(cells: pd.Series, *systems: str) -> bool:
    return pass_test(cells, lambda cell: any(icd.exists(system, bare(cell)) for system in systems), share=0.8)


def are_icd_diagnoses(cells: pd.Series) -> bool:
    """
    >>> are_icd_diagnoses(pd.Series(["428.0", "I50", "V4581"])), are_icd_diagnoses(pd.Series(["99213", "60614"]))
    (True, False)
    """
    return _exist(cells, "icd9cm", "icd10cm")


def are_icd_procedures(cells: pd.Series) -> bool:
    return _exist(cells, "icd9proc", "icd10pcs")
