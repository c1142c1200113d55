"""What readers share."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stablerisk.shared.sources.care_settings import INPATIENT
from stablerisk.shared.sources.cells import Cells, Condition, evaluate
from stablerisk.shared.sources.distinct import Distinct
from stablerisk.shared.sources.records import SETTING, STATUS
from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.study.source import Source


@dataclass(frozen=True)
class Origin:
    source: Source
    file: SourceFile
    look_up: pl.DataFrame | None = None


def where(condition: Condition, column: pl.Series | pl.Expr) -> pl.Series:
    """The column in the rows that meet the condition, and null in the others."""
    return evaluate(pl.when(pl.Series(condition) if isinstance(condition, np.ndarray) else condition).then(column))


def is_true(condition: pl.Series) -> np.ndarray:
    return condition.fill_null(False).to_numpy()


def everywhere(cells: Cells, setting: str) -> pl.Series:
    return Distinct.constant(setting, cells.rows).series(SETTING)


def status_of(reversal: np.ndarray, denied: np.ndarray | bool = False) -> pl.Series | None:
    if not (reversal.any() or np.any(denied)):
        return None
    return Distinct((None, "reversal", "denied"), np.where(denied, 2, reversal)).series(STATUS)


def stay_start(cells: Cells, setting: pl.Series, admitted: pl.Series, day: pl.Series) -> pl.Series:
    start = where(setting == INPATIENT, admitted)
    cells.reject(day < start, "the stay ends before it starts")
    return start


def positions_in(cells: Cells, column: str | None) -> np.ndarray:
    return cells.whole_number(column).fill_null(0).clip(0).to_numpy()


def covered_months(year: pl.Series, covered: list[np.ndarray]) -> list[tuple[pl.Series, pl.Series]]:
    """One period for each run of covered months. `year` holds January 1st."""
    years = pl.lit(year).dt.year()
    periods = []
    first = np.zeros(len(year), np.intp)
    for month, is_covered in enumerate(covered):
        ends_a_run = is_covered & ~covered[month + 1] if month < 11 else is_covered
        if ends_a_run.any():
            start = evaluate(pl.date(years, pl.lit(pl.Series(first + 1)), 1))
            end = evaluate(pl.date(years, month + 1, 1).dt.month_end())
            periods.append((where(ends_a_run, start), where(ends_a_run, end)))
        first = np.where(is_covered, first, min(month + 1, 11))
    return periods
