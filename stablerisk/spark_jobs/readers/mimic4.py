"""The `hosp` tables of MIMIC-IV."""

from pyspark.sql import functions as F

from stablerisk.spark_jobs.sheet import Code, Parsed, Sheet


def parse(sheet: Sheet) -> Parsed:
    sheet.identify("subject_id")
    if sheet.layout == "patients":
        born = F.add_months(sheet.birth_year("anchor_year"), -12 * sheet.number("anchor_age", strict=True).cast("int"))
        return Parsed(person={"sex": sheet.sex("gender"), "birth_date": born, "death_date": sheet.date("dod")})
    if sheet.layout == "admissions":
        admitted = sheet.required_date("admittime")
        person = {"race": sheet.word("race"), "marital_status": sheet.word("marital_status")}
        return Parsed(admitted, person=person)
    if sheet.layout == "labevents":
        low, high = sheet.number("ref_range_lower"), sheet.number("ref_range_upper")
        code = Code("lab", "local", sheet.word("itemid"), sheet.number("valuenum"))
        return Parsed(
            sheet.required_date("charttime"), [code], {"unit": sheet.text("valueuom"), "low": low, "high": high}
        )
    if sheet.layout == "omr":
        code = Code("lab", "local", sheet.text("result_name"), sheet.number("result_value"))
        return Parsed(sheet.required_date("chartdate"), [code])
    if sheet.layout == "prescriptions":
        return Parsed(sheet.required_date("starttime", "stoptime"), [Code("drug", "local", sheet.text("drug"))])
    return _billed(sheet)


def _billed(sheet: Sheet) -> Parsed:
    """Dates are shifted into the 2100s, so only `icd_version` tells the version."""
    discharged = sheet.look_up(
        "admissions", sheet.word("hadm_id"), lambda at: (at.word("hadm_id"), at.date("dischtime"))
    )
    assert discharged is not None
    sheet.reject(discharged.isNull(), "HADM_ID has no discharge date in admissions")
    version = sheet.word("icd_version")
    sheet.reject(version.isNull() | ~version.isin("9", "10"), "ICD_VERSION is neither 9 nor 10")
    if sheet.layout == "diagnoses_icd":
        return Parsed(discharged, [sheet.diagnosis("icd_code", F.when(version == "9", "icd9cm").otherwise("icd10cm"))])
    system = F.when(version == "9", "icd9proc").otherwise("icd10pcs")
    return Parsed(discharged, [Code("procedure", system, sheet.code("icd_code"))])
