"""The input layer of the Tuva Project: a row for each claim line, with the claim's diagnoses on every line."""

from stablerisk.starter.draft import Draft, Entry, as_one, entry
from stablerisk.starter.samples import Table

# Earlier versions have only `patient_id`.
_SUBJECT = ("person_id", "patient_id")


def draft(tables: list[Table]) -> Draft | None:
    tables = [table for table in tables if table.first(*_SUBJECT)]
    claims = [table for table in tables if table.has("claim_id", "claim_start_date", "diagnosis_code_1")]
    if not claims:
        return None
    members = [table for table in tables if table.has("enrollment_start_date", "enrollment_end_date")]
    return Draft(
        "Tuva's input layer",
        subjects=as_one([_subjects(table) for table in members if table.has("birth_date")], tables),
        follow_up=as_one([_follow_up(table) for table in members], tables),
        events=[
            *(each for table in claims for each in _medical(table)),
            *(_pharmacy(table) for table in tables if table.has("ndc_code", "dispensing_date", "claim_id")),
        ],
    )


def _subjects(table: Table) -> Entry:
    return entry(
        table,
        table.first(*_SUBJECT),
        sex=table.first("gender", "sex"),
        birth_date="birth_date",
        death=table.first("death_date"),
        race=table.first("race"),
    )


def _follow_up(table: Table) -> Entry:
    return entry(table, table.first(*_SUBJECT), start="enrollment_start_date", end="enrollment_end_date")


def _medical(table: Table) -> list[Entry]:
    subject = table.first(*_SUBJECT)
    claim = {
        "date": table.each("discharge_date", "claim_end_date", "claim_start_date"),
        "admitted": table.each("admission_date", "claim_start_date"),
        "known_on": table.first("paid_date"),
        "bill_type": table.first("bill_type_code"),
        "revenue_code": table.first("revenue_center_code"),
        "place_of_service": table.first("place_of_service_code"),
    }
    diagnoses = entry(
        table,
        subject,
        kind="diagnosis",
        system="icd",
        system_column=table.first("diagnosis_code_type"),
        code=table.all(r"diagnosis_code_\d+"),
        amount=table.first("paid_amount"),
        **claim,
    )
    operations = entry(
        table,
        subject,
        kind="procedure",
        system="icd",
        system_column=table.first("procedure_code_type"),
        code=table.all(r"procedure_code_\d+"),
        **claim,
    )
    services = entry(table, subject, kind="procedure", system="cpt", code=table.first("hcpcs_code"), **claim)
    return [each for each in (diagnoses, operations, services) if "code" in each]


def _pharmacy(table: Table) -> Entry:
    return entry(
        table,
        table.first(*_SUBJECT),
        kind="drug",
        system="ndc",
        code="ndc_code",
        date="dispensing_date",
        known_on=table.first("paid_date"),
        amount=table.first("paid_amount"),
    )
