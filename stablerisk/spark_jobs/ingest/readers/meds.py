"""MEDS 0.3 and 0.4. The standard leaves the spelling of codes open; the usual ones are understood."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from stablerisk.shared.codes.source_codes import ENCOUNTER, LOCAL, SourceCode, stored_code
from stablerisk.shared.sources.care_settings import EMERGENCY, INPATIENT, SETTING_WORDS
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.code_cells import Codes, code_text, read_result, with_bounds
from stablerisk.shared.sources.distinct import Distinct, combine, first_filled
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.shared.sources.records import SETTING
from stablerisk.shared.sources.vocabularies import ENROLMENT_END, ENROLMENT_START, kind_of, system_of
from stablerisk.spark_jobs.ingest.readers.base import Origin, is_true, positions_in, where

_ABOUT_THE_PERSON = ("MEDS_BIRTH", "MEDS_DEATH", "GENDER", "SEX", "RACE", "MARITAL_STATUS", "ENROLMENT")
_NAMED_KINDS = ("DIAGNOSIS", "PROCEDURE", "DRUG")


class _Spelling(NamedTuple):
    code: str
    # The first part, in capitals, and what follows it.
    head: str
    rest: str
    parts: tuple[str, ...]


@lru_cache(maxsize=2**17)
def _spelling(text: str | None) -> _Spelling:
    code = text or ""
    rest = re.sub(r"^[^/]*//?|//start$", "", code)
    return _Spelling(code, code.partition("/")[0].upper(), rest, tuple(code.split("//")))


def _meaning(spelling: _Spelling, has_value: bool) -> tuple[str, str, str]:
    """A code's kind, its system and the code in that system."""
    code, head, rest, parts = spelling
    if head in _ABOUT_THE_PERSON:
        return "demographic", "meds", code
    if code.endswith("//end"):
        return "other", LOCAL, code
    if head in ("DIAGNOSIS", "PROCEDURE") and len(parts) > 3 and parts[1] == "ICD":
        return head.lower(), "icd9" if parts[2] == "9" else "icd10", parts[3]
    if head in (*_NAMED_KINDS, "OTHER") and len(parts) == 3:
        return head.lower(), system_of(parts[1]), parts[2]
    if head in (*_NAMED_KINDS, "MEDICATION"):
        return "drug" if head == "MEDICATION" else head.lower(), LOCAL, rest
    if head == "LAB" and len(parts) > 1:
        return "lab", LOCAL, parts[1]
    if kind := kind_of(head):
        return "lab" if has_value and head == "SNOMED" else kind, system_of(head), rest
    return "lab" if has_value else "other", LOCAL, code


def _source_code(spelling: _Spelling, has_value: bool) -> SourceCode | None:
    return ENCOUNTER if spelling.code == "ENCOUNTER" else stored_code(*_meaning(spelling, has_value))


def _unit(spelling: _Spelling) -> str | None:
    has_unit = spelling.head == "LAB" and len(spelling.parts) > 2 and spelling.parts[2] != "UNK"
    return spelling.parts[2] if has_unit else None


def parse(cells: Cells, _: Origin) -> Parsed:
    cells.identify("subject_id")
    spellings = code_text(cells, "code").map(_spelling)
    cells.reject(spellings.where(lambda spelling: not spelling.code), "CODE is empty")
    day = cells.date("time")
    result = read_result(cells, "numeric_value", "unit", "range_low", "range_high")
    codes = combine(_source_code, spellings, Distinct.of(result.value.is_not_null()))
    needs_a_day = codes.where(lambda code: code and code.kind in ("diagnosis", "procedure", "drug"))
    cells.reject(needs_a_day & is_true(day.is_null()), "TIME is empty")
    result = replace(
        with_bounds(cells, "text_value", result),
        unit=first_filled(result.unit, spellings.map(_unit)),
        word=cells.lower("level"),
    )
    setting, admitted = _care(cells, spellings, day)
    claims = Claims(
        day,
        [Codes(codes, positions_in(cells, "position"), result)],
        setting=setting,
        claim_start=admitted,
        paid_on=cells.date("known_on"),
        amount=cells.number("amount", strict=True),
    )
    start = where(spellings.where(lambda spelling: spelling.code == ENROLMENT_START), day)
    end = where(spellings.where(lambda spelling: spelling.code == ENROLMENT_END), day)
    return Parsed([claims], _person(cells, spellings, day), [(start, end)])


def _person(cells: Cells, spellings: Distinct[_Spelling], day: pl.Series) -> Person:
    def said(*heads: str) -> Distinct[str | None]:
        return spellings.map(lambda spelling: spelling.rest if spelling.head in heads else None)

    initials = said("GENDER", "SEX").map(lambda sex: (sex or "")[:1].upper())
    return Person(
        sex=initials.map(lambda initial: initial if initial in ("M", "F") else None).series(pl.String),
        birth_date=where(said("MEDS_BIRTH").where(bool), day),
        death_date=where(said("MEDS_DEATH").where(bool), day),
        race=first_filled(said("RACE"), cells.word("race")).series(pl.String),
        marital_status=first_filled(said("MARITAL_STATUS"), cells.word("marital_status")).series(pl.String),
        recorded_on=day,
    )


def _care(cells: Cells, spellings: Distinct[_Spelling], day: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each row's setting and the first day of its stay, from its own columns or else from the hospital's rows."""
    given = cells.lower("setting").map(lambda word: SETTING_WORDS.get(word or "")).series(SETTING)
    heads = spellings.map(lambda spelling: spelling.head).merged()
    rows = pl.DataFrame({"subject": cells.subject, "day": day, "visit": cells.id("hadm_id")})
    admitted = _admission_days(rows.with_columns(head=heads.series(pl.String)))
    is_emergency = pl.Series(heads.where(lambda head: head == "ED_REGISTRATION"))
    inferred = pl.when(admitted.is_not_null()).then(pl.lit(INPATIENT)).when(is_emergency).then(pl.lit(EMERGENCY))
    setting = given.fill_null(evaluate(inferred).cast(SETTING))
    first_day = cells.date("admitted").fill_null(admitted)
    return setting, where((setting == INPATIENT) & first_day.is_not_null(), pl.min_horizontal(first_day, day))


def _admission_days(rows: pl.DataFrame) -> pl.Series:
    """For a discharge and its codes, the day of admission. An admission without a discharge is a stay under way."""
    head = pl.col("head")
    is_admission = head == "HOSPITAL_ADMISSION"
    is_discharge = head == "HOSPITAL_DISCHARGE"
    is_billed = head.is_in(["DIAGNOSIS", "PROCEDURE", "DRG"])
    care = rows.with_row_index().filter(is_admission | is_discharge | is_billed).sort("subject", "day", "index")
    days = pl.Series([None], dtype=pl.Date).new_from_index(0, len(rows))
    if not care.select((is_admission | is_discharge).any()).item():
        return days
    # Without an id, a stay runs from one admission to the subject's next.
    by_order = pl.when(pl.col("visit").is_null()).then((is_admission & pl.col("visit").is_null()).cum_sum())
    stay = ["subject", "visit", "order"]
    care = care.with_columns(order=by_order).with_columns(
        first=pl.col("day").filter(is_admission).min().over(stay),
        last=pl.col("day").filter(is_discharge).min().over(stay),
    )
    # A procedure billed to a stay but dated after its discharge must not prolong it over the next admission.
    by_discharge = (pl.col("day") <= pl.col("last")).fill_null(True)
    is_of_stay = pl.when(pl.col("visit").is_null()).then(pl.col("day") == pl.col("last")).otherwise(by_discharge)
    admitted = (
        pl.when(is_admission)
        .then(pl.when(pl.col("last").is_null()).then("day"))
        .when(is_discharge & (pl.col("day") > pl.col("last")))
        .then("day")
        .when(is_of_stay)
        .then(pl.coalesce("first", "last"))
    )
    return days.scatter(care["index"].sort(), care.sort("index").select(admitted).to_series())
