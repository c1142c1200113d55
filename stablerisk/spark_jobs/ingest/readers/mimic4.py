"""The `hosp` tables of MIMIC-IV."""

import polars as pl

from stablerisk.shared.codes.source_codes import LOCAL
from stablerisk.shared.sources.care_settings import EMERGENCY, INPATIENT
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.code_cells import CodeReader, read_result, split_pressures, with_bounds, with_result
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.spark_jobs.ingest.readers.base import Origin, everywhere, is_true, positions_in


def parse(cells: Cells, origin: Origin) -> Parsed:
    cells.identify("subject_id")
    layout = origin.file.layout
    if layout == "patients":
        year = cells.year("anchor_year").dt.year() - cells.whole_number("anchor_age").clip(0, 1000)
        return Parsed(person=Person(cells.sex("gender"), evaluate(pl.date(pl.lit(year), 1, 1)), cells.date("dod")))
    if layout == "admissions":
        return _admissions(cells)
    labs = CodeReader(cells, "lab", LOCAL)
    if layout == "labevents":
        result = read_result(cells, "valuenum", "valueuom", "ref_range_lower", "ref_range_upper")
        codes = with_result(labs.read(cells.word("itemid")), with_bounds(cells, "value", result))
        return Parsed([Claims(cells.required_date("charttime"), codes)])
    if layout == "omr":
        names = labs.read(cells.text("result_name"))
        codes = split_pressures(cells, "result_value", names, read_result(cells, "result_value"))
        return Parsed([Claims(cells.required_date("chartdate"), codes)])
    if layout == "prescriptions":
        drugs = CodeReader(cells, "drug", LOCAL).read(cells.text("drug"))
        return Parsed([Claims(cells.required_date("starttime", "stoptime"), drugs)])
    return _billed(cells, "diagnosis" if layout == "diagnoses_icd" else "procedure")


def _admissions(cells: Cells) -> Parsed:
    admitted = cells.required_date("admittime")
    discharged = cells.date("dischtime")
    stays = Claims(
        discharged.fill_null(admitted),
        setting=everywhere(cells, INPATIENT),
        # Some patients who died on arrival were discharged before they were admitted.
        claim_start=evaluate(pl.min_horizontal(admitted, discharged)),
        visit_id=cells.id("hadm_id"),
        is_visit=discharged.is_not_null(),
        visit_end=discharged,
    )
    registered = cells.date("edregtime")
    emergencies = Claims(registered, setting=everywhere(cells, EMERGENCY), only=is_true(registered.is_not_null()))
    person = Person(
        death_date=cells.date("deathtime"),
        race=cells.word("race").series(pl.String),
        marital_status=cells.word("marital_status").series(pl.String),
        recorded_on=admitted,
    )
    return Parsed([stays, emergencies], person)


def _billed(cells: Cells, kind: str) -> Parsed:
    """Dates are shifted into the 2100s, so only `icd_version` tells the version."""
    versions = cells.word("icd_version")
    cells.reject(versions.where(lambda version: version not in ("9", "10")), "ICD_VERSION is neither 9 nor 10")
    visit = cells.id("hadm_id")
    cells.reject(visit.is_null(), "HADM_ID is empty")
    reader = CodeReader(cells, kind, versions.map(lambda version: "icd9" if version == "9" else "icd10"))
    codes = reader.column("icd_code", positions_in(cells, "seq_num"))
    return Parsed([Claims(cells.nulls(pl.Date), codes, visit_id=visit)])
