"""From a parsed sheet to rows of the workspace's tables. Each input row goes to `rejects` or to the others."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from stablerisk.shared.features import STANDARD_SYSTEMS
from stablerisk.shared.tables import PARTITION
from stablerisk.spark_jobs import cells
from stablerisk.spark_jobs.sheet import ANY_ICD, ANY_PROCEDURE, Code, Parsed, Sheet

SCHEMAS = {
    "events": "subject_id string, date date, kind string, system string, code string, "
    "value double, unit string, low double, high double",
    "people": "subject_id string, sex string, birth_date date, death_date date, race string, marital_status string, "
    "recorded_on date, attributes map<string,string>",
    "enrolment": "subject_id string, start date, end date",
    "rejects": "file string, reason string, row string",
}
_STANDARD = (ANY_ICD, ANY_PROCEDURE, *STANDARD_SYSTEMS)


def shaped(frame: DataFrame, table: str, columns: dict[str, Column]) -> DataFrame:
    """The table's columns in order, null where `columns` gives none."""
    fields = [field.split() for field in SCHEMAS[table].split(", ")]
    return frame.select(*(columns.get(name, F.lit(None)).cast(kind).alias(name) for name, kind in fields), PARTITION)


def _each(sheet: Sheet, items: list[Column], **carried: Column) -> DataFrame:
    """A row for each item of each accepted row. Unlike a filter, this does not make Spark parse the cells twice."""
    exploded = F.inline(F.when(sheet.reason().isNull(), F.array(*items)))
    others = [column.alias(name) for name, column in carried.items()]
    return sheet.frame.select(sheet.subject.alias("subject_id"), PARTITION, *others, exploded)


def events(sheet: Sheet, parsed: Parsed) -> DataFrame | None:
    if parsed.date is None:
        return None

    def item(
        kind: Column | str, system: Column | str | None, text: Column, value: Column | None, stands_in: Column
    ) -> Column:
        number = F.lit(None).cast("double") if value is None else value
        fields = {"kind": F.lit(kind), "system": F.lit(system).cast("string"), "text": text, "value": number}
        return F.struct(*(column.alias(name) for name, column in fields.items()), stands_in.alias("stands_in"))

    codes = parsed.codes or [Code("encounter", None, F.lit(None).cast("string"))]
    blanks = F.array(*map(F.lit, ("-", *cells.MISSING)))
    first_is_blank = F.array_contains(blanks, F.coalesce(F.trim(codes[0].text), F.lit("")))
    written = F.array_except(F.array(*(F.coalesce(F.trim(code.text), F.lit("")) for code in codes)), blanks)
    # Every accepted row is stored: the first item of one without any code becomes an encounter.
    has_no_code = F.when(first_is_blank, F.size(written) == 0).otherwise(False)
    items = [
        item(code.kind, code.system, code.text, code.value, F.lit(False) if place else has_no_code)
        for place, code in enumerate(codes)
    ]
    text, stated = F.trim("text"), F.col("system")
    is_standard = stated.isin(*_STANDARD)
    # `NA` is a missing ICD code, but may be sodium in a local system.
    is_code = (text != "") & ~(text.isin("-", *cells.MISSING) & (is_standard | (stated == "loinc")))
    frame = _each(sheet, items, date=parsed.date, **parsed.lab).withColumn("is_code", is_code)
    frame = frame.where(F.col("stands_in") | F.col("is_code"))
    bare = F.upper(F.replace(F.replace(F.replace(text, F.lit(".")), F.lit("-")), F.lit(" ")))
    frame = frame.withColumns(
        {
            "code": F.when(F.col("is_code"), F.when(is_standard, bare).otherwise(text)),
            "kind": F.when(F.col("is_code"), F.col("kind")).otherwise("encounter"),
            "system": F.when(F.col("is_code"), stated),
        }
    )
    system = (
        F.when(stated == ANY_ICD, cells.icd_system(F.col("code"), F.col("date"), F.lit(sheet.source.icd10_from)))
        .when(stated == ANY_PROCEDURE, cells.procedure_system(F.col("code")))
        .otherwise(stated)
    )
    return shaped(frame, "events", {name: F.col(name) for name in frame.columns} | {"system": system})


def people(sheet: Sheet, parsed: Parsed) -> DataFrame | None:
    if not parsed.person:
        return None
    frame = sheet.frame.where(sheet.reason().isNull())
    if parsed.date is None:
        return shaped(frame, "people", {"subject_id": sheet.subject, **parsed.person})
    # Claims repeat a subject's sex and birth year on every line.
    said = {"subject_id": sheet.subject, **parsed.person}
    frame = frame.where(F.coalesce(*(column.cast("string") for column in parsed.person.values())).isNotNull())
    distinct = frame.groupBy(PARTITION, *(column.alias(name) for name, column in said.items()))
    firsts = distinct.agg(F.min(parsed.date).alias("recorded_on"))
    return shaped(firsts, "people", {name: F.col(name) for name in firsts.columns})


def enrolment(sheet: Sheet, parsed: Parsed) -> DataFrame | None:
    if not parsed.periods:
        return None
    frame = _each(sheet, [F.struct(start.alias("start"), end.alias("end")) for start, end in parsed.periods])
    frame = frame.where(F.coalesce("start", "end").isNotNull())
    if parsed.date is not None and sheet.source.format == "meds":
        in_order = Window.partitionBy("subject_id").orderBy(F.coalesce("start", "end"), F.col("start").isNull())
        next_end = F.first("end", ignorenulls=True).over(in_order.rowsBetween(0, Window.unboundedFollowing))
        frame = frame.withColumn("end", F.coalesce(next_end, F.lit("9999-12-31").cast("date"))).dropna(subset="start")
    return shaped(frame, "enrolment", {name: F.col(name) for name in frame.columns})


def rejects(sheet: Sheet, file_names: dict[str, str]) -> DataFrame:
    names = F.create_map(*(F.lit(item) for pair in file_names.items() for item in pair))
    columns = {"file": names[F.col(PARTITION)], "reason": sheet.reason(), "row": sheet.as_text()}
    return shaped(sheet.frame.where(sheet.reason().isNotNull()), "rejects", columns)
