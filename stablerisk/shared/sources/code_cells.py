"""From columns of codes and lab results to source codes."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import polars as pl

from stablerisk.shared.codes.source_codes import (
    ANY_ICD,
    ANY_PROCEDURE,
    LOCAL,
    STANDARD_SYSTEMS,
    SourceCode,
    stored_code,
    stored_system,
    three_figures,
)
from stablerisk.shared.errors import InputError
from stablerisk.shared.sources import lost_zeros
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.distinct import Distinct, combine
from stablerisk.shared.sources.records import COMPARATOR
from stablerisk.shared.sources.spellings import read_number
from stablerisk.shared.sources.typed_cells import LIST_MARK

_BETWEEN_CODES = re.compile(r"[\s,;|\[\]{}'\"]+")
_LISTED_SHAPES = {"ndc": re.compile(r"[\d-]{9,13}"), "loinc": re.compile(r"\d+-\d")}
# The systems whose codes look like numbers, and the stand-in that may turn out to be each.
_UNDECIDED = {"icd9cm": ANY_ICD, "icd9proc": ANY_PROCEDURE}
_FORMATTED_NUMBER = re.compile(r"\d\d?([,.\s]\d{3})+|\d([.,]\d+)?[eE]\+\d+|\d[.,]\d+[eE]\d+")
_DECIMAL_COMMA = re.compile(r"\d{1,3},\d\d?")
_BLOOD_PRESSURE = re.compile(r"(\d{2,3}) ?/ ?(\d{2,3})")
# The kind, the system, and whether the row is of the ICD-10 era.
_Context = tuple[str, str, bool]


@dataclass(frozen=True)
class Result:
    """A lab result for each row."""

    value: pl.Series
    comparator: pl.Series
    unit: Distinct[str | None]
    low: pl.Series
    high: pl.Series
    # A result such as `positive`, which counts where there is no number.
    word: Distinct[str | None] | None = None


@dataclass(frozen=True)
class Codes:
    """At most one code for each row."""

    codes: Distinct[SourceCode | None]
    # 1 is primary, and 0 unknown.
    position: int | np.ndarray = 0
    result: Result | None = None


def read_result(
    cells: Cells, value: str | None, unit: str | None = None, low: str | None = None, high: str | None = None
) -> Result:
    return Result(*cells.result(value), cells.text(unit), cells.number(low), cells.number(high))


def require_text(cells: Cells, column: str | None) -> None:
    if column and cells.has(column) and cells.holds_numbers(column):
        raise InputError(
            f"{cells.name} holds the codes of column {column.upper()} as numbers, which lose their leading "
            "zeros. Save that column as text."
        )


def code_text(cells: Cells, column: str | None) -> Distinct[str | None]:
    require_text(cells, column)
    return cells.text(column)


def without_number_formats(cells: Cells, texts: Distinct[str | None], column: str) -> Distinct[str | None]:
    """A spreadsheet writes 428.0 as 428,0, which is read, and 25000 as 25,000 or 2.5E+04, which are rejected."""
    odd = [text for text in texts.values if text and not text.isalnum()]
    if mangled := set(filter(_FORMATTED_NUMBER.fullmatch, odd)):
        cells.reject(texts.where(mangled.__contains__), f"{column.upper()} holds a number, not a code")
    pointed: dict[str | None, str] = {text: text.replace(",", ".") for text in filter(_DECIMAL_COMMA.fullmatch, odd)}
    return texts.map(lambda text: pointed.get(text, text)) if pointed else texts


def _is_standard(code: SourceCode | None) -> bool:
    if code is None or code.system in _LISTED_SHAPES:
        return code is not None and bool(_LISTED_SHAPES[code.system].fullmatch(code.code))
    return code.system in ("icd9cm", "icd10cm", "icd10pcs", "cpt") or (code.system == "icd9proc" and len(code.code) > 2)


@lru_cache(maxsize=2**18)
def _codes_in(text: str | None, context: _Context) -> tuple[SourceCode, ...]:
    """Text is taken for a list only if it is no standard code itself, and each of its parts is one."""
    kind, system, era = context
    if text and LIST_MARK in text:
        return tuple(code for item in text.split(LIST_MARK) for code in _codes_in(item.strip(), context))
    whole = stored_code(kind, system, text, era)
    if text and not _is_standard(whole) and _BETWEEN_CODES.search(text) and stored_system(kind, system) != LOCAL:
        parts = [stored_code(kind, system, part, era) for part in _BETWEEN_CODES.split(text) if part]
        if all(map(_is_standard, parts)):
            return tuple(filter(None, parts))
    return (whole,) if whole else ()


class CodeReader:
    """Reads columns that share each row's kind and system. `day` tells the ICD version where nothing else does."""

    def __init__(
        self, cells: Cells, kind: str | Distinct[str], system: str | Distinct[str], day: pl.Series | None = None
    ) -> None:
        kinds = Distinct.constant(kind, cells.rows) if isinstance(kind, str) else kind.merged()
        systems = Distinct.constant(system, cells.rows) if isinstance(system, str) else system.merged()
        contexts = combine(lambda kind, system: (kind, stored_system(kind, system), False), kinds, systems)
        if day is not None and any(context[1] == ANY_ICD for context in contexts.values):
            eras = Distinct((False, True), (day >= cells.conventions.icd10_from).fill_null(False).to_numpy() + 0)
            contexts = combine(lambda context, era: (*context[:2], era and context[1] == ANY_ICD), contexts, eras)
        self._cells = cells
        self._contexts: Distinct[_Context] = contexts.merged()

    def column(self, column: str, position: int | np.ndarray = 0) -> list[Codes]:
        texts = code_text(self._cells, column)
        if any(context[1] in (*STANDARD_SYSTEMS, *_UNDECIDED.values()) for context in self._contexts.values):
            texts = without_number_formats(self._cells, texts, column)
        for system in _UNDECIDED:
            texts = self._with_zeros(texts, column, system)
        return self.read(texts, position)

    def read(self, texts: Distinct[str | None], position: int | np.ndarray = 0) -> list[Codes]:
        """One item, or as many as the longest list in a cell has codes."""
        if not any(texts.values):
            return []
        lists = combine(_codes_in, texts, self._contexts)
        longest = max(map(len, lists.values), default=0)
        return [
            Codes(
                Distinct([codes[place] if len(codes) > place else None for codes in lists.values], lists.index),
                position + place * (position > 0),
            )
            for place in range(longest)
        ]

    def _with_zeros(self, texts: Distinct[str | None], column: str, system: str) -> Distinct[str | None]:
        names = (system, _UNDECIDED[system])
        if not any(context[1] in names for context in self._contexts.values):
            return texts
        may_be = self._contexts.map(lambda context: context[1] in names).merged()
        suspects = texts if may_be.is_constant else combine(lambda text, may: text if may else None, texts, may_be)
        if not (mended := lost_zeros.restored(suspects.values, system)):
            return texts
        unsure = suspects.where(lambda text: mended.get(text or "", "") is None)
        self._cells.reject(unsure, f"{column.upper()} holds a number that may stand for several ICD codes")
        return combine(lambda text, may: mended.get(text, text) if may else text, texts, may_be)


def eleven_digits(texts: Distinct[str | None]) -> Distinct[str | None]:
    """Claims write every NDC with eleven digits, so the zeros that a number has lost are certain."""

    def pad(text: str | None) -> str | None:
        digits = (text or "").removesuffix(".0")
        return digits.zfill(11) if digits.isdecimal() else text

    return texts.map(pad)


def with_result(found: list[Codes], result: Result) -> list[Codes]:
    return [replace(codes, result=result) for codes in found]


def split_pressures(cells: Cells, column: str | None, found: list[Codes], result: Result) -> list[Codes]:
    """`120/70` is two results, whose codes end in `systolic` and `diastolic`."""
    # Most columns are all numbers, and need not be read again as text.
    pairs = cells.text(column if result.value.has_nulls() else None).map(
        lambda text: _BLOOD_PRESSURE.fullmatch(text or "")
    )
    if not any(pairs.values):
        return with_result(found, result)
    is_pair = pairs.map(bool).merged()
    systolic = pairs.map(lambda pair: pair and float(pair[1])).series(pl.Float64)
    diastolic = pairs.map(lambda pair: pair and float(pair[2])).series(pl.Float64)

    def upper(code: SourceCode | None, pair: bool) -> SourceCode | None:
        return code._replace(code=f"{code.code} systolic") if code and pair else code

    def lower(code: SourceCode | None, pair: bool) -> SourceCode | None:
        return code._replace(code=f"{code.code} diastolic") if code and pair else None

    first = replace(result, value=systolic.fill_null(result.value))
    second = replace(result, value=diastolic, low=cells.nulls(pl.Float64), high=cells.nulls(pl.Float64))
    return [
        Codes(combine(part, each.codes, is_pair), each.position, of_part)
        for each in found
        for part, of_part in ((upper, first), (lower, second))
    ]


def with_levels(codes: Distinct[SourceCode | None], result: Result) -> Distinct[SourceCode | None]:
    """A result with a reference range adds its level to the code, and one without adds its unit and value."""
    value = result.value
    has_range = result.low.is_not_null() | result.high.is_not_null()
    is_low = (value < result.low) | ((value == result.low) & (result.comparator == "<"))
    is_high = (value > result.high) | ((value == result.high) & (result.comparator == ">"))
    place = pl.when(is_low).then(1).when(is_high).then(2).when(has_range).then(3).otherwise(4)
    places = evaluate(pl.when(value.is_null()).then(0).otherwise(place)).to_numpy().astype(np.intp)
    levels = Distinct((None, "low", "high", "normal", ""), places)
    figures = Distinct.of(evaluate(pl.when(~has_range).then(value))).map(three_figures).merged()
    words = result.word or Distinct.constant(None, len(value))

    def whole(
        code: SourceCode | None, level: str | None, word: str | None, unit: str | None, figure: str
    ) -> SourceCode | None:
        if code is None:
            return None
        return SourceCode(*code[:3], (figure and unit) or "", (word or "") if level is None else level, figure)

    return combine(whole, codes, levels, words, result.unit, figures)


def with_bounds(cells: Cells, column: str, result: Result) -> Result:
    """Some sources keep a result such as `<15` only as text, beside their column of numbers."""
    bounds = cells.text(column).map(lambda text: read_number(text if text and text[0] in "<>≤≥" else None))
    return replace(
        result,
        value=result.value.fill_null(bounds.map(lambda bound: bound.value).series(pl.Float64)),
        comparator=result.comparator.fill_null(bounds.map(lambda bound: bound.comparator).series(COMPARATOR)),
    )
