"""CMS DE-SynPUF in its raw layout."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.care_settings import EMERGENCY, INPATIENT, OUTPATIENT, is_emergency_service
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.code_cells import CodeReader, Codes, code_text, eleven_digits
from stablerisk.shared.sources.distinct import Distinct
from stablerisk.shared.sources.layouts import year_in_name
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.shared.sources.records import SETTING
from stablerisk.spark_jobs.ingest.readers.base import Origin, everywhere, status_of, where

_RACES: dict[str | None, str] = {"1": "white", "2": "black", "3": "other", "5": "hispanic"}
# Allowed, reprocessed, and paid as the second payer.
_PAID_LINES = ("a", "r", "s")


def parse(cells: Cells, origin: Origin) -> Parsed:
    cells.identify("desynpuf_id")
    layout = origin.file.layout
    if layout == "beneficiaries":
        return _beneficiaries(cells, year_in_name(layout, cells.name))
    if layout == "drugs":
        drugs = CodeReader(cells, "drug", "ndc").read(eleven_digits(code_text(cells, "prod_srvc_id")))
        cost = cells.number("tot_rx_cst_amt", strict=True)
        return Parsed([Claims(cells.required_date("srvc_dt"), drugs, amount=cost)])
    day = cells.required_date("nch_bene_dschrg_dt", "clm_thru_dt", "clm_from_dt", "clm_admsn_dt")
    # A negative payment is no reversal here: the deductible was more than the price.
    payments = [cells.number(column, strict=True) for column in cells.matching(r"clm_pmt_amt|line_nch_pmt_amt_\d+")]
    is_stay = layout == "inpatient"
    claims = Claims(
        day,
        _codes(cells),
        setting=everywhere(cells, INPATIENT) if is_stay else _setting(cells),
        claim_start=evaluate(pl.min_horizontal(cells.date("clm_admsn_dt", "clm_from_dt"), day)) if is_stay else None,
        amount=evaluate(pl.sum_horizontal(payments)) if payments else None,
        status=status_of(np.zeros(cells.rows, bool), _is_denied(cells)),
    )
    return Parsed([claims])


def _position(column: str) -> int:
    """The admitting diagnosis, and those of a claim's lines, have no place in its order."""
    return int(column.rpartition("_")[2]) if column.startswith("icd9_") and column[-1].isdigit() else 0


def _codes(cells: Cells) -> list[Codes]:
    diagnoses = CodeReader(cells, "diagnosis", "icd9cm")
    procedures = CodeReader(cells, "procedure", "icd9proc")
    services = CodeReader(cells, "procedure", "cpt")
    found = []
    for column in cells.matching(r"(admtng_|line_)?icd9_dgns_cd(_\d+)?"):
        found += diagnoses.column(column, _position(column))
    for column in cells.matching(r"icd9_prcdr_cd_\d+"):
        found += procedures.column(column, _position(column))
    for column in cells.matching(r"hcpcs_cd_\d+"):
        found += services.column(column)
    return found


def _setting(cells: Cells) -> pl.Series:
    """A doctor's bill for a visit to a hospital bed is neither a stay nor outpatient care."""
    places = np.zeros(cells.rows, np.intp)
    services = [cells.text(column) for column in cells.matching(r"hcpcs_cd_\d+")]
    for service in services:
        places[service.where(lambda code: code and "99221" <= code <= "99239")] = 1
    for service in services:
        places[service.where(is_emergency_service)] = 2
    return Distinct((OUTPATIENT, None, EMERGENCY), places).series(SETTING)


def _is_denied(cells: Cells) -> np.ndarray:
    """A carrier claim none of whose lines was allowed."""
    is_judged = np.zeros(cells.rows, bool)
    is_paid = np.zeros(cells.rows, bool)
    for column in cells.matching(r"line_prcsg_ind_cd_\d+"):
        is_judged |= cells.lower(column).where(bool)
        is_paid |= cells.lower(column).where(_PAID_LINES.__contains__)
    return is_judged & ~is_paid


def _beneficiaries(cells: Cells, year: str) -> Parsed:
    if not year:
        raise InputError(f"{cells.name} needs its year in its name, as CMS gives it: no column holds the year.")
    covered = cells.whole_number("bene_hi_cvrage_tot_mons")
    cells.reject(covered.is_null(), "BENE_HI_CVRAGE_TOT_MONS is empty")
    # An HMO sends Medicare no claims. The file counts months without naming them; they are taken to start in January.
    months = (covered.clip(0, 12) - cells.whole_number("bene_hmo_cvrage_tot_mons").fill_null(0)).clip(0, 12)

    def last_day(count: int | None) -> date | None:
        return date(int(year) + count // 12, count % 12 + 1, 1) - timedelta(1) if count else None

    person = Person(
        sex=cells.sex("bene_sex_ident_cd"),
        birth_date=cells.date("bene_birth_dt"),
        death_date=cells.date("bene_death_dt"),
        race=cells.word("bene_race_cd").map(_RACES.get).series(pl.String),
    )
    start = where(months > 0, pl.lit(date(int(year), 1, 1)))
    return Parsed(person=person, periods=[(start, Distinct.of(months).map(last_day).series(pl.Date))])
