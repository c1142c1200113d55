"""Any files, by the column map in the study."""

from pyspark.sql import functions as F

from stablerisk.shared.codes.source_codes import stored_system
from stablerisk.shared.sources.layouts import table_maps
from stablerisk.shared.study.source import EventsTable, FollowUpTable, SubjectsTable
from stablerisk.spark_jobs.blocks.codes import ANY_ICD
from stablerisk.spark_jobs.sheet import Code, Parsed, Sheet
from stablerisk.spark_jobs.subjects import NO_START

_YES, _NO = ("1", "true", "t", "yes", "y", "x"), ("0", "false", "f", "no", "n")


def parse(sheet: Sheet) -> Parsed:
    table = table_maps(sheet.source)[sheet.layout]
    sheet.identify(table.subject)
    if isinstance(table, FollowUpTable):
        start = sheet.required_date(table.start) if table.start else F.lit(NO_START)
        return Parsed(periods=[sheet.period(start, sheet.required_date(table.end, open_ended=True))])
    if isinstance(table, SubjectsTable):
        return _subjects(sheet, table)
    assert isinstance(table, EventsTable)
    return _events(sheet, table)


def _subjects(sheet: Sheet, table: SubjectsTable) -> Parsed:
    age = sheet.number(table.age, strict=True)
    by_age = F.add_months(F.lit(sheet.source.day_zero).cast("date"), F.round(-12 * age).cast("int"))
    died = sheet.date(table.death)
    for column, value in table.death_if.items():
        died = F.when(F.lower(sheet.word(column)) == value.lower(), died)
    sex = sheet.sex(table.sex, table.male, table.female)
    # A coded sex column that the map does not explain would leave every subject's sex unknown without a word.
    unexplained = sex.isNull() & sheet.word(table.sex).isin("0", "1", "2")
    sheet.reject(unexplained, f"{(table.sex or '').upper()} has a value that neither `male` nor `female` lists")
    person = {
        "sex": sex,
        "birth_date": F.coalesce(sheet.date(table.birth_date), sheet.birth_year(table.birth_year), by_age),
        "death_date": died,
        "race": sheet.word(table.race),
        "marital_status": sheet.word(table.marital_status),
    }
    if table.attributes:
        person["attributes"] = F.create_map(*(x for name in table.attributes for x in (F.lit(name), sheet.word(name))))
    return Parsed(person=person)


def _events(sheet: Sheet, table: EventsTable) -> Parsed:
    system = stored_system(table.kind, table.system)
    if (table.kind, system) == ("procedure", ANY_ICD):
        system = "procedure"
    value = sheet.number(table.value)
    codes = [
        sheet.diagnosis(column, system)
        if table.kind == "diagnosis" and system.startswith(ANY_ICD)
        else Code(table.kind, system, sheet.code(column), value)
        for column in table.code_columns
    ]
    for column in table.flags:
        flag = F.lower(sheet.word(column))
        sheet.reject(~flag.isin(*_YES, *_NO), f"{column.upper()} is neither yes nor no")
        codes.append(Code(table.kind, system, F.when(flag.isin(*_YES), column)))
    for column in table.values:
        codes.append(Code("lab", system, F.when(sheet.word(column).isNotNull(), column), sheet.number(column)))
    lab = {"unit": sheet.text(table.unit), "low": sheet.number(table.low), "high": sheet.number(table.high)}
    return Parsed(sheet.required_date(table.date), codes, lab)
