"""OMOP CDM 5.2 to 5.4."""

import re
from dataclasses import replace
from datetime import date
from functools import partial

import polars as pl

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.source_codes import ANY_ICD, LOCAL, SourceCode, bare, stored_code
from stablerisk.shared.sources import lost_zeros
from stablerisk.shared.sources.care_settings import EMERGENCY, INPATIENT
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.code_cells import (
    Codes,
    Result,
    code_text,
    read_result,
    with_bounds,
    without_number_formats,
)
from stablerisk.shared.sources.distinct import Distinct, combine, first_filled
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.shared.sources.records import COMPARATOR, SETTING
from stablerisk.shared.sources.vocabularies import system_of
from stablerisk.spark_jobs.ingest.readers import omop_concepts as known
from stablerisk.spark_jobs.ingest.readers.base import Origin, everywhere, where
from stablerisk.spark_jobs.ingest.readers.omop_concepts import Concept, concepts

# Table -> (the prefix of its columns, its date column, the kind of its events).
_CLINICAL = {
    "condition_occurrence": ("condition", "condition_start_date", "diagnosis"),
    "procedure_occurrence": ("procedure", "procedure_date", "procedure"),
    "drug_exposure": ("drug", "drug_exposure_start_date", "drug"),
    "measurement": ("measurement", "measurement_date", "lab"),
    "observation": ("observation", "observation_date", "other"),
}
_ICD_SPELLING = re.compile(r"(E\d{3}|[0-9A-Z]\d[0-9A-Z])(\.?[0-9A-Z]{1,4})?")
_PROCEDURE_SPELLINGS = {"icd9proc": re.compile(r"\d\d\.?\d\d?"), "icd10pcs": re.compile(r"[0-9A-Z]{7}")}
# Outside the condition table, such a value is more likely a service than the diagnosis with the same characters.
_HCPCS = re.compile(r"[0-9A-EGHJ-MP-U]\d{4}")
_SHAPES = {"loinc": re.compile(r"\d{1,6}-\d"), "ndc": re.compile(r"\d{11}")}
_RULED_OUT = re.compile(r"rul(e|ed)[ _-]?out|^r/o|suspect|refuted|provisional|differential|unconfirmed|in[ _-]error")


def parse(cells: Cells, origin: Origin) -> Parsed:
    layout = origin.file.layout
    if layout == "concept":
        return Parsed(look_up=known.concept_table(cells))
    cells.identify("person_id")
    if layout == "person":
        return Parsed(person=_person(cells))
    if layout == "death":
        return Parsed(person=Person(death_date=cells.required_date("death_date", "death_datetime")))
    if layout == "observation_period":
        start = cells.required_date("observation_period_start_date")
        return Parsed(
            periods=[cells.period(start, cells.required_date("observation_period_end_date", open_ended=True))]
        )
    return Parsed(_visits(cells) if layout == "visit_occurrence" else [_clinical(cells, origin)])


def _birth_date(year: date | None, month: int | None, day: int | None) -> date | None:
    try:
        return year and year.replace(month=month or 1, day=day or 1)
    except ValueError:
        return year


def _person(cells: Cells) -> Person:
    sexes = [cells.sex(f"{name}_concept_id", known.MALE, known.FEMALE) for name in ("sex_at_birth", "gender")]
    sexes.append(cells.sex("sex_at_birth_source_value", ("sexatbirth_male",), ("sexatbirth_female",)))
    sexes.append(cells.sex("gender_source_value", (), ()))
    month, day = (cells.number(f"{part}_of_birth").cast(pl.Int32, strict=False) for part in ("month", "day"))
    born = combine(_birth_date, Distinct.of(cells.year("year_of_birth")), Distinct.of(month), Distinct.of(day))
    race = first_filled(cells.word("race_concept_id").map(known.RACES.get), cells.word("race_source_value"))
    return Person(evaluate(pl.coalesce(sexes)), born.series(pl.Date), race=race.series(pl.String))


def _visits(cells: Cells) -> list[Claims]:
    kinds = cells.word("visit_concept_id")
    setting = kinds.map(known.SETTINGS.get).series(SETTING)
    start = cells.required_date("visit_start_date")
    is_stay = (setting == INPATIENT) | pl.Series(kinds.where(known.OTHER_STAYS.__contains__))
    end = where(is_stay, pl.max_horizontal(start, cells.date("visit_end_date", "visit_end_datetime", open_ended=True)))
    # A stay that is under way may end in the year 9999.
    end = where(end.dt.year() < date.max.year, end)
    visits = Claims(
        end.fill_null(start),
        setting=setting,
        claim_start=where(setting == INPATIENT, start),
        visit_id=cells.id("visit_occurrence_id"),
        is_visit=start.is_not_null(),
        visit_end=end,
    )
    came_by_emergency = kinds.where(lambda kind: kind == known.EMERGENCY_THEN_STAY)
    return [visits, Claims(start, setting=everywhere(cells, EMERGENCY), only=came_by_emergency)]


def _system_shown_by(text: str, kind: str, standard: Concept | None) -> str | None:
    """The system of a source value that no concept describes. It is ICD only if that code exists."""
    if shaped := [system for system, shape in _SHAPES.items() if shape.fullmatch(text)]:
        return None if kind == "diagnosis" else shaped[0]
    # Diagnoses are mapped to SNOMED, so a standard concept in another vocabulary says otherwise.
    vocabulary = system_of(standard.vocabulary) if standard and standard.vocabulary else "snomed"
    if standard and (vocabulary not in ("snomed", "icd9proc", "icd10pcs") or standard.code == text):
        return None
    code = bare(text)
    if kind == "procedure":
        for system, spelling in _PROCEDURE_SPELLINGS.items():
            if spelling.fullmatch(text) and icd.exists(system, code):
                return system
    may_be_another_code = text.isdigit() and (kind != "other" or icd.exists("icd9proc", code))
    is_unclear = kind != "diagnosis" and (may_be_another_code or _HCPCS.fullmatch(text))
    if is_unclear or not _ICD_SPELLING.fullmatch(text.upper()):
        return None
    return ANY_ICD if icd.exists("icd9cm", code) or icd.exists("icd10cm", code) else None


def _source_code(
    kind: str, declared: str | None, source: Concept | None, text: str | None, standard: Concept | None, era: bool
) -> SourceCode | None:
    """The source concept's code; else the source value, if its system is known; else the standard concept's."""
    if source and source.vocabulary and source.code:
        system = system_of(source.vocabulary)
        text = source.code
    elif text and (shown := declared or _system_shown_by(text, kind, standard)):
        system = system_of(shown)
    elif standard and standard.vocabulary and standard.code:
        system = system_of(standard.vocabulary)
        text = standard.code
    elif standard:
        system = "omop"
        text = standard.id
    else:
        system = LOCAL
    # An ETL files some ICD diagnoses, such as histories and screenings, under other domains.
    return stored_code("diagnosis" if system in (ANY_ICD, "icd9cm", "icd10cm") else kind, system, text, era)


def _unless_ruled_out(code: SourceCode | None, is_ruled_out: bool) -> SourceCode | None:
    return SourceCode("other", LOCAL, f"unconfirmed {code.system} {code.code}") if code and is_ruled_out else code


def _condition_values(cells: Cells) -> Distinct[str | None]:
    """Plain digits may be a local id, so only a number with a point is taken for an ICD code that has lost zeros."""
    column = "condition_source_value"
    texts = without_number_formats(cells, code_text(cells, column), column)
    mended = lost_zeros.restored([text for text in texts.values if text and "." in text])
    return texts.map(lambda text: mended.get(text or "", text))


def _clinical(cells: Cells, origin: Origin) -> Claims:
    prefix, date_column, kind = _CLINICAL[origin.file.layout]
    day = cells.required_date(date_column)
    is_condition = kind == "diagnosis"
    codes = combine(
        partial(_source_code, kind, origin.source.condition_system if is_condition else None),
        concepts(cells, f"{prefix}_source_concept_id", origin.look_up),
        _condition_values(cells) if is_condition else cells.text(f"{prefix}_source_value"),
        concepts(cells, f"{prefix}_concept_id", origin.look_up),
        Distinct.of(day >= origin.source.icd10_from),
    )
    status = cells.word("condition_status_concept_id")
    is_ruled_out = status.where(known.UNCONFIRMED.__contains__) | cells.lower("condition_status_source_value").where(
        lambda text: _RULED_OUT.search(text or "")
    )
    codes = combine(_unless_ruled_out, codes, Distinct.of(pl.Series(is_ruled_out)))
    positions = first_filled(
        *(ids.map(known.POSITIONS.get) for ids in (status, cells.word(f"{prefix}_type_concept_id")))
    )
    result = _result(cells, origin, kind) if kind in ("lab", "other") else None
    return Claims(
        day,
        [Codes(codes, positions.map(lambda position: position or 0).array(int), result)],
        visit_id=cells.id("visit_occurrence_id"),
        # Only a stay's diagnoses are unknown until it ends.
        keeps_date=pl.Series(codes.where(lambda code: not code or code.kind != "diagnosis")),
    )


def _result(cells: Cells, origin: Origin, kind: str) -> Result:
    def named(concept: Concept | None, names: dict[str | None, str]) -> str | None:
        return concept and names.get(concept.id, f"concept {concept.id}")

    def unit_of(concept: Concept | None) -> str | None:
        return concept.code if concept and concept.code else named(concept, known.UNITS)

    result = read_result(cells, "value_as_number" if kind == "lab" else None, None, "range_low", "range_high")
    operators = cells.word("operator_concept_id").map(known.OPERATORS.get).series(COMPARATOR)
    result = replace(result, comparator=where(result.value.is_not_null(), operators.fill_null(result.comparator)))
    units = concepts(cells, "unit_concept_id", origin.look_up).map(unit_of)
    return replace(
        with_bounds(cells, "value_source_value", result) if kind == "lab" else result,
        unit=first_filled(cells.word("unit_source_value"), units),
        word=concepts(cells, "value_as_concept_id", None).map(lambda concept: named(concept, known.RESULTS)),
    )
