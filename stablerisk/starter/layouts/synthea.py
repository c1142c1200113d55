"""Synthea's CSV export. Many of its files have the same columns, so their names say what they hold."""

from stablerisk.starter.draft import Draft, Entry, Question, as_one, entry, every
from stablerisk.starter.samples import Table

_CODED = {
    "conditions": ("diagnosis", "snomed"),
    "procedures": ("procedure", "snomed"),
    "medications": ("drug", "rxnorm"),
    "immunizations": ("drug", "cvx"),
    "observations": ("lab", "loinc"),
}
SNOMED_HEART_FAILURE = Question(
    "heart-failure",
    {"name": "heart failure", "codes": ["88805009", "84114007"]},
    every(12, 365),
    "SNOMED CT: chronic congestive heart failure, and heart failure.",
)


def draft(tables: list[Table]) -> Draft | None:
    people = [table for table in tables if table.has("id", "birthdate", "deathdate", "gender")]
    visits = [table for table in tables if table.has("id", "patient", "start", "encounterclass")]
    events = [
        _coded(table, kind, system, has_visits=bool(visits))
        for name, (kind, system) in _CODED.items()
        for table in tables
        if table.is_named(name) and table.has("patient", "code", "start|date")
    ]
    if not (people and events):
        return None
    return Draft(
        "Synthea's CSV export",
        question=SNOMED_HEART_FAILURE,
        subjects=as_one([_subjects(table) for table in people], tables),
        events=events + [_visits(table) for table in visits],
    )


def _subjects(table: Table) -> Entry:
    return entry(
        table,
        "id",
        sex="gender",
        birth_date="birthdate",
        death="deathdate",
        race=table.first("race"),
        marital_status=table.first("marital"),
    )


def _coded(table: Table, kind: str, system: str, has_visits: bool) -> Entry:
    return entry(
        table,
        "patient",
        kind=kind,
        system=system,
        system_column=table.first("system"),
        code="code",
        date=table.first("start", "date"),
        value=table.first("value"),
        unit=table.first("units"),
        # A stay's diagnoses carry the day of admission, but are known only at discharge.
        visit=table.first("encounter") if has_visits and kind == "diagnosis" else "",
    )


def _visits(table: Table) -> Entry:
    return entry(
        table,
        "patient",
        visit="id",
        date=table.each("stop", "start"),
        admitted="start",
        setting="encounterclass",
        amount=table.first("payer_coverage"),
    )
