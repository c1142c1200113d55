"""MIMIC-III. Billed codes have no date of their own, and take that of their admission's discharge."""

from stablerisk.starter.draft import READMISSION, Draft, Entry, as_one, entry
from stablerisk.starter.samples import Table

_BILLED = {"diagnoses_icd": ("diagnosis", "icd9cm"), "procedures_icd": ("procedure", "icd9proc")}


def draft(tables: list[Table]) -> Draft | None:
    tables = [table for table in tables if table.has("subject_id")]
    stays = [table for table in tables if table.has("hadm_id", "admittime", "dischtime")]
    billed = [
        _billed(table, kind, system)
        for name, (kind, system) in _BILLED.items()
        for table in tables
        if table.is_named(name) and table.has("hadm_id", "icd9_code")
    ]
    if not (stays and billed):
        return None
    return Draft(
        "MIMIC-III",
        question=READMISSION,
        subjects=as_one([_subjects(table) for table in tables if table.has("gender", "dob")], tables),
        events=[
            *billed,
            *(_stays(table) for table in stays),
            *(_labs(table) for table in tables if table.is_named("labevents") and table.has("itemid", "valuenum")),
            *(_drugs(table) for table in tables if table.has("drug", "startdate")),
        ],
    )


def _subjects(table: Table) -> Entry:
    return entry(table, "subject_id", sex="gender", birth_date="dob", death=table.first("dod"))


def _billed(table: Table, kind: str, system: str) -> Entry:
    position = table.first("seq_num")
    return entry(table, "subject_id", kind=kind, system=system, code="icd9_code", position=position, visit="hadm_id")


def _stays(table: Table) -> Entry:
    return entry(
        table, "subject_id", visit="hadm_id", date="dischtime", admitted="admittime", default_setting="inpatient"
    )


def _labs(table: Table) -> Entry:
    unit = table.first("valueuom")
    return entry(table, "subject_id", kind="lab", code="itemid", date="charttime", value="valuenum", unit=unit)


def _drugs(table: Table) -> Entry:
    return entry(table, "subject_id", kind="drug", code="drug", date=table.each("startdate", "enddate"))
