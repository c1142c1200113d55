"""MarketScan. Its tables share their column names, so the columns that a file has say what it holds."""

from dataclasses import replace

import numpy as np
import polars as pl

from stablerisk.shared.codes.source_codes import ANY_ICD, ANY_PROCEDURE, LOCAL
from stablerisk.shared.sources import care_settings
from stablerisk.shared.sources.care_settings import EMERGENCY, INPATIENT, OUTPATIENT
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.code_cells import CodeReader, Codes, code_text, eleven_digits, read_result, with_result
from stablerisk.shared.sources.distinct import Distinct, first_filled
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.shared.sources.records import SETTING
from stablerisk.spark_jobs.ingest.readers.base import Origin, covered_months, is_true, status_of, where

_CARE = r"pdx|dx\d+|pproc|proc\d+"
_VERSIONS = {None: ANY_ICD, "9": "icd9cm", "09": "icd9cm", "0": "icd10cm", "10": "icd10cm"}
_PROCEDURE_TYPES: dict[str | None, str] = {
    "*": "icd9proc",
    "0": "icd10pcs",
    "1": "cpt",
    "3": "revenue",
    "6": LOCAL,
    "7": "cpt",
    "8": "cpt",
}
# Status 21 is left out: since 2009 it has meant a transfer to a court or the police.
_DIED = {str(status) for status in (20, *range(22, 30), 40, 41, 42)}
_LONGEST_STAY_DAYS = 36_500
_NO_RESULT = -999_999
_RESULT_WORDS: dict[str | None, str] = {
    **dict.fromkeys(("low", "l"), "low"),
    **dict.fromkeys(("hig", "h"), "high"),
    **dict.fromkeys(("nrm", "n"), "normal"),
    **dict.fromkeys(("abn", "a"), "abnormal"),
    **dict.fromkeys(("pos", "+"), "positive"),
    **dict.fromkeys(("neg", "-"), "negative"),
}


def parse(cells: Cells, origin: Origin) -> Parsed:
    cells.identify("enrolid")
    claims = [_claims(cells, origin)] if cells.matching(f"{_CARE}|ndcnum|loinccd") else []
    return Parsed(claims, _person(cells, claims[0].date if claims else None), _periods(cells, origin))


def _claims(cells: Cells, origin: Origin) -> Claims:
    day, admitted = _dates(cells, origin.file.layout)
    paid_on = cells.date("pddate")
    if cells.has("loinccd"):
        # A lab row's diagnosis is the reason for the order, often a rule-out, and not a finding.
        return Claims(day, _lab(cells), paid_on=paid_on)
    drugs = CodeReader(cells, "drug", "ndc").read(eleven_digits(code_text(cells, "ndcnum")))
    amount = cells.number(cells.first_of("totpay", "totnet", "pay", "netpay"), strict=True)
    is_reversal = is_true(amount < 0)
    for quantity in cells.matching("qty|metqty|daysupp"):
        is_reversal = is_reversal | is_true(cells.number(quantity) < 0)
    setting = _setting(cells, origin.file.layout, admitted) if cells.matching(_CARE) else None
    # Admissions and facility headers add up service lines, so their amounts count only where those are missing.
    is_summary = origin.file.has_companion and (origin.file.layout == "facility" or cells.matching("totpay|totnet"))
    return Claims(
        day,
        [*_diagnoses(cells, day), *_procedures(cells), *drugs],
        setting=setting,
        claim_start=None if setting is None else where(setting == INPATIENT, admitted),
        paid_on=paid_on,
        amount=None if is_summary else amount,
        status=status_of(is_reversal),
    )


def _dates(cells: Cells, layout: str) -> tuple[pl.Series, pl.Series]:
    """A claim's last day and its first. A stay's codes are dated at discharge, since nobody knows them earlier."""
    if not cells.matching("admdate|disdate|tsvcdat"):
        cells.require("svcdate")
        day = cells.required_date("svcdate")
        return day, day
    admitted = cells.date("admdate")
    served = cells.date("svcdate")
    stay_days = cells.whole_number("days")
    stayed_until = (admitted.cast(pl.Int32) + stay_days).cast(pl.Date)
    # On a facility header TSVCDAT ends the stay; on an outpatient line it only ends a span of services.
    through = cells.date("tsvcdat" if layout != "outpatient" else None)
    day = evaluate(pl.coalesce(cells.date("disdate"), stayed_until, through, served, admitted))
    cells.reject(day.is_null(), "the claim has no date")
    cells.reject(stay_days > _LONGEST_STAY_DAYS, "DAYS is not a likely length of stay")
    cells.reject(day < admitted, "the stay ends before it starts")
    return day, evaluate(pl.coalesce(admitted, pl.min_horizontal(served, day)))


def _setting(cells: Cells, layout: str, admitted: pl.Series) -> pl.Series:
    """A line of the outpatient table belongs to no admission, even if its place is a hospital."""
    if layout in ("inpatient", "services"):
        return Distinct.constant(INPATIENT, cells.rows).series(SETTING)
    is_emergency = (
        cells.word("stdplac").where(lambda place: place == "23")
        | cells.word("revcode").where(care_settings.by_revenue_code)
        | cells.word("svcscat").where(lambda category: category and category.endswith("20"))
        | cells.text("proc1").where(care_settings.is_emergency_service)
    )
    places = is_emergency.astype(np.intp)
    if layout != "outpatient":
        places[_is_stay(cells)] = 2
    return Distinct((OUTPATIENT, EMERGENCY, INPATIENT), places).series(SETTING)


def _is_stay(cells: Cells) -> np.ndarray:
    by_bill = cells.word("billtyp").map(care_settings.by_bill_type)
    by_place = cells.word("stdplac" if cells.has("tsvcdat") else None).map(care_settings.by_place_of_service)
    is_stay = first_filled(by_bill, by_place).where(lambda setting: setting == INPATIENT)
    for column in cells.matching("caseid|admdate|disdate"):
        is_stay = is_stay | cells.word(column).where(bool)
    return is_stay


def _in_order(cells: Cells, column: str, principal: str) -> int | np.ndarray:
    """Where a claim names its principal code, no other column holds the primary one."""
    number = 1 if column == principal else int(column.lstrip("dxproc"))
    if column == principal or number > 1 or not cells.has(principal):
        return number
    return 1 + cells.word(principal).where(bool)


def _diagnoses(cells: Cells, day: pl.Series) -> list[Codes]:
    columns = cells.matching(r"pdx|dx\d+")
    versions = cells.word("dxver")
    cells.reject(versions.where(lambda version: version not in _VERSIONS), "DXVER is neither 9 nor 0")
    reader = CodeReader(cells, "diagnosis", versions.map(lambda version: _VERSIONS.get(version, ANY_ICD)), day)
    return [codes for column in columns for codes in reader.column(column, _in_order(cells, column, "pdx"))]


def _procedures(cells: Cells) -> list[Codes]:
    found = []
    for column in cells.matching(r"pproc|proc\d+"):
        # PROCTYP describes PROC1 alone.
        types = cells.word("proctyp" if column == "proc1" else None)
        systems = types.map(lambda letter: _PROCEDURE_TYPES.get(letter, ANY_PROCEDURE))
        found += CodeReader(cells, "procedure", systems).column(column, _in_order(cells, column, "pproc"))
    return found


def _lab(cells: Cells) -> list[Codes]:
    """RESULT is 0 or a large negative number where the result is the word in RESLTCAT."""
    result = read_result(cells, "result", "resunit", "reflow", "refhigh")
    category = cells.lower("resltcat")
    is_word = category.where(lambda word: word and word.strip("0."))
    is_placeholder = (result.value <= _NO_RESULT) | ((result.value == 0) & pl.Series(is_word))
    has_range = (result.low > _NO_RESULT) | (result.high > _NO_RESULT)
    has_range &= ((result.low != 0) | (result.high != 0)).fill_null(True)
    result = replace(
        result,
        value=where(~is_placeholder, result.value),
        low=where(has_range & (result.low > _NO_RESULT), result.low),
        high=where(has_range & (result.high > _NO_RESULT), result.high),
        word=first_filled(
            category.map(lambda word: _RESULT_WORDS.get(word, word)), cells.lower("abnormal").map(_RESULT_WORDS.get)
        ),
    )
    return with_result(CodeReader(cells, "lab", "loinc").column("loinccd"), result)


def _person(cells: Cells, day: pl.Series | None) -> Person | None:
    if not cells.matching("dobyr|sex|deathdt|dstatus"):
        return None
    death = cells.date("deathdt")
    if day is not None and cells.has("dstatus"):
        death = death.fill_null(where(cells.word("dstatus").where(_DIED.__contains__), day))
    return Person(sex=cells.sex("sex"), birth_date=cells.year("dobyr"), death_date=death, recorded_on=day)


def _periods(cells: Cells, origin: Origin) -> list[tuple[pl.Series, pl.Series]]:
    """Beside drug files, a time whose drug claims were not captured is not observed: nobody would seem to take any."""
    if not cells.matching("dtstart|enrind1"):
        return []
    observed = cells.word("rx").where(lambda captured: captured != "0" or not origin.file.has_companion)
    if cells.has("dtstart"):
        cells.require("dtend")
        start, end = cells.period(cells.required_date("dtstart"), cells.required_date("dtend", open_ended=True))
        return [(start, end) if observed.all() else (where(observed, start), where(observed, end))]
    cells.require("year")
    year = cells.year("year")
    cells.reject(year.is_null(), "YEAR is empty")
    months = [cells.lower(f"enrind{month}").where(lambda flag: flag in ("1", "true")) for month in range(1, 13)]
    return covered_months(year, [enrolled & observed for enrolled in months])
