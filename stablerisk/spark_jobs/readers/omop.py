"""OMOP CDM 5.2 to 5.4."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from stablerisk.spark_jobs.blocks.codes import ANY_ICD
from stablerisk.spark_jobs.readers.vocabularies import system_of
from stablerisk.spark_jobs.sheet import Code, Parsed, Sheet

# Table -> (the prefix of its columns, its date column, the kind of its events).
_CLINICAL = {
    "condition_occurrence": ("condition", "condition_start_date", "diagnosis"),
    "procedure_occurrence": ("procedure", "procedure_date", "procedure"),
    "drug_exposure": ("drug", "drug_exposure_start_date", "drug"),
    "measurement": ("measurement", "measurement_date", "lab"),
    "observation": ("observation", "observation_date", "other"),
}
_STAYS = ("9201", "262", "8717")
_RACES = {"8527": "white", "8516": "black", "8515": "asian", "8657": "american indian", "8557": "pacific islander"}
_ICD_SHAPED = r"^(\d{3}\.?\d{0,2}|E\d{3}\.\d|[A-Z]\d[0-9A-Z]\.?[0-9A-Z]{0,4})$"


def parse(sheet: Sheet) -> Parsed:
    sheet.identify("person_id")
    if sheet.layout == "person":
        return _person(sheet)
    if sheet.layout == "death":
        return Parsed(person={"death_date": sheet.required_date("death_date", "death_datetime")})
    if sheet.layout == "observation_period":
        start = sheet.required_date("observation_period_start_date")
        return Parsed(
            periods=[sheet.period(start, sheet.required_date("observation_period_end_date", open_ended=True))]
        )
    if sheet.layout == "visit_occurrence":
        return Parsed(sheet.required_date("visit_start_date"))
    return _clinical(sheet)


def _person(sheet: Sheet) -> Parsed:
    year = sheet.birth_year("year_of_birth")
    month, day = (F.coalesce(sheet.number(f"{part}_of_birth").cast("int"), F.lit(1)) for part in ("month", "day"))
    races = F.create_map(*(F.lit(item) for pair in _RACES.items() for item in pair))
    person = {
        "sex": F.coalesce(
            sheet.sex("gender_concept_id", ("8507",), ("8532",)), sheet.sex("gender_source_value", (), ())
        ),
        "birth_date": F.coalesce(F.make_date(F.year(year), month, day), year),
        "race": F.coalesce(races[sheet.word("race_concept_id")], sheet.word("race_source_value")),
    }
    return Parsed(person=person)


def _concept(sheet: Sheet, column: str) -> Column:
    """The system and code of the concept that a column names, or null."""

    def pick(concepts: Sheet) -> tuple[Column, Column]:
        system = system_of(concepts.text("vocabulary_id"))
        return concepts.word("concept_id"), _coded(system, concepts.code("concept_code"))

    found = sheet.look_up("concept", F.nullif(sheet.word(column), F.lit("0")), pick)
    return F.lit(None).cast("struct<system:string,code:string>") if found is None else found


def _coded(system: Column, code: Column) -> Column:
    return F.when(code.isNotNull() & system.isNotNull(), F.struct(system.alias("system"), code.alias("code")))


def _discharge(sheet: Sheet) -> Column:
    def pick(visits: Sheet) -> tuple[Column, Column]:
        ended = visits.date("visit_end_date")
        return visits.word("visit_occurrence_id"), F.when(visits.word("visit_concept_id").isin(*_STAYS), ended)

    found = sheet.look_up("visit_occurrence", sheet.word("visit_occurrence_id"), pick)
    return F.lit(None).cast("date") if found is None else found


def _clinical(sheet: Sheet) -> Parsed:
    prefix, date_column, kind = _CLINICAL[sheet.layout]
    standard = F.nullif(sheet.word(f"{prefix}_concept_id"), F.lit("0"))
    if kind == "diagnosis":
        source_value = sheet.code("condition_source_value")
        declared = sheet.source.condition_system
        by_shape = F.when(F.upper(source_value).rlike(_ICD_SHAPED), ANY_ICD)
        from_source = _coded(system_of(F.lit(declared)) if declared else by_shape, source_value)
    else:
        source_value = sheet.text(f"{prefix}_source_value")
        by_shape = F.when(source_value.rlike(r"^\d{1,6}-\d$"), "loinc").when(source_value.rlike(r"^\d{11}$"), "ndc")
        from_source = _coded(by_shape, source_value)
    choices = [_concept(sheet, f"{prefix}_source_concept_id"), from_source, _concept(sheet, f"{prefix}_concept_id")]
    coded = sheet.derive(F.coalesce(*choices, _coded(F.lit("omop"), standard), _coded(F.lit("local"), source_value)))
    day = sheet.required_date(date_column)
    if kind in ("drug", "lab"):
        lab = {
            "unit": sheet.text("unit_source_value"),
            "low": sheet.number("range_low"),
            "high": sheet.number("range_high"),
        }
        return Parsed(day, [Code(kind, coded["system"], coded["code"], sheet.number("value_as_number"))], lab)
    # The ETL files some ICD diagnoses, such as histories and screenings, under other domains.
    actual_kind = F.when(coded["system"].isin("icd9cm", "icd10cm"), "diagnosis").otherwise(kind)
    known_on = F.greatest(day, F.when(actual_kind == "diagnosis", _discharge(sheet)))
    return Parsed(known_on, [Code(actual_kind, coded["system"], coded["code"])])
