"""MEDS 0.3 and 0.4. The standard leaves the spelling of codes open; the usual ones are understood."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from stablerisk.spark_jobs.readers.vocabularies import kind_of, system_of
from stablerisk.spark_jobs.sheet import Code, Parsed, Sheet

ENROLMENT_START, ENROLMENT_END = "ENROLMENT//START", "ENROLMENT//END"


def _meaning(kind: Column | str, system: Column | str, code: Column) -> Column:
    return F.struct(F.lit(kind).alias("kind"), F.lit(system).alias("system"), code.alias("code"))


def parse(sheet: Sheet) -> Parsed:
    sheet.identify("subject_id")
    code, day, value = sheet.code("code"), sheet.date("time"), sheet.number("numeric_value")
    sheet.reject(code.isNull(), "CODE is empty")
    parts = sheet.derive(F.split(code, "//"))
    head = sheet.derive(F.upper(F.substring_index(code, "/", 1)))
    rest = sheet.derive(F.regexp_replace(code, r"^[^/]*//?|//start$", ""))
    procedures = F.when(parts[2] == "9", "icd9proc").otherwise("icd10pcs")
    icd = F.when(head == "PROCEDURE", procedures).when(parts[2] == "9", "icd9cm").otherwise("icd10cm")
    about_person = head.isin("MEDS_BIRTH", "MEDS_DEATH", "GENDER", "SEX", "RACE", "MARITAL_STATUS", "ENROLMENT")
    meaning = sheet.derive(
        F.when(about_person, _meaning("demographic", "meds", code))
        .when(code.endswith("//end"), _meaning("other", "local", code))
        .when(head.isin("DIAGNOSIS", "PROCEDURE") & (parts[1] == "ICD"), _meaning(F.lower(head), icd, parts[3]))
        .when(
            head.isin("DIAGNOSIS", "PROCEDURE", "DRUG", "OTHER") & (F.size(parts) == 3),
            _meaning(F.lower(head), system_of(parts[1]), parts[2]),
        )
        .when(head.isin("DIAGNOSIS", "PROCEDURE", "DRUG"), _meaning(F.lower(head), "local", rest))
        .when(head == "MEDICATION", _meaning("drug", "local", rest))
        .when((head == "LAB") & (F.size(parts) > 1), _meaning("lab", "local", parts[1]))
        .when(value.isNotNull() & (head == "SNOMED"), _meaning("lab", "snomed", rest))
        .when(kind_of(head).isNotNull(), _meaning(kind_of(head), system_of(head), rest))
        .otherwise(_meaning(F.when(value.isNull(), "other").otherwise("lab"), "local", code))
    )
    sheet.reject(day.isNull() & meaning["kind"].isin("diagnosis", "procedure", "drug"), "TIME is empty")
    initial = F.when(head.isin("GENDER", "SEX"), F.upper(rest).substr(1, 1))
    changeable = {
        "race": F.coalesce(F.when(head == "RACE", rest), sheet.word("race")),
        "marital_status": F.coalesce(F.when(head == "MARITAL_STATUS", rest), sheet.word("marital_status")),
    }
    person = {
        "sex": F.when(initial.isin("M", "F"), initial),
        "birth_date": F.when(head == "MEDS_BIRTH", day),
        "death_date": F.when(head == "MEDS_DEATH", day),
    }
    unit = F.coalesce(sheet.text("unit"), F.when(head == "LAB", F.nullif(parts[2], F.lit("UNK"))))
    return Parsed(
        day,
        [Code(meaning["kind"], meaning["system"], meaning["code"], value)],
        {"unit": unit, "low": sheet.number("range_low"), "high": sheet.number("range_high")},
        person | changeable,
        [(F.when(code == ENROLMENT_START, day), F.when(code == ENROLMENT_END, day))],
    )
