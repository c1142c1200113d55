"""MarketScan. Its tables share their column names, so the columns that a file has say what it holds."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from stablerisk.spark_jobs.blocks.codes import ANY_ICD, ANY_PROCEDURE
from stablerisk.spark_jobs.sheet import Code, Parsed, Sheet


def parse(sheet: Sheet) -> Parsed:
    sheet.identify("enrolid")
    codes = _codes(sheet)
    return Parsed(_date(sheet) if codes else None, codes, _lab(sheet), _person(sheet), _periods(sheet))


def _lab(sheet: Sheet) -> dict[str, Column]:
    if not sheet.has("loinccd"):
        return {}
    return {"unit": sheet.text("resunit"), "low": sheet.number("reflow"), "high": sheet.number("refhigh")}


def _codes(sheet: Sheet) -> list[Code]:
    if sheet.has("loinccd"):
        # A lab row's diagnosis is the reason for the order, often a rule-out, and not a finding.
        return [Code("lab", "loinc", sheet.code("loinccd"), sheet.number("result"))]
    version = sheet.word("dxver")
    sheet.reject(~version.isin("9", "09", "0", "10"), "DXVER is neither 9 nor 0")
    system = sheet.derive(
        F.when(version.endswith("9"), "icd9cm").when(version.isNotNull(), "icd10cm").otherwise(ANY_ICD)
    )
    return [
        *(sheet.diagnosis(column, system) for column in sheet.matching(r"pdx|dx\d+")),
        *(Code("procedure", ANY_PROCEDURE, sheet.code(column)) for column in sheet.matching(r"pproc|proc\d+")),
        *(Code("drug", "ndc", sheet.code(column)) for column in sheet.matching("ndcnum")),
    ]


def _date(sheet: Sheet) -> Column:
    """A stay's codes are dated at discharge, since nobody knows them earlier."""
    if not sheet.matching("admdate|disdate|tsvcdat"):
        sheet.require("svcdate")
        return sheet.required_date("svcdate")
    admitted, served = sheet.date("admdate"), sheet.date("svcdate")
    stayed_until = F.date_add(admitted, sheet.number("days", strict=True).cast("int"))
    # On a facility header TSVCDAT ends the stay; on an outpatient line it only ends a span of services.
    through = sheet.date("tsvcdat" if sheet.layout != "outpatient" else None)
    day = sheet.derive(F.coalesce(sheet.date("disdate"), stayed_until, through, served, admitted))
    sheet.reject(day.isNull(), "the claim has no date")
    sheet.reject(F.year(stayed_until) > 2299, "DAYS is not a likely length of stay")
    sheet.reject(day < admitted, "the stay ends before it starts")
    return day


def _person(sheet: Sheet) -> dict[str, Column]:
    if not sheet.matching("dobyr|sex|deathdt"):
        return {}
    return {"sex": sheet.sex("sex"), "birth_date": sheet.birth_year("dobyr"), "death_date": sheet.date("deathdt")}


def _periods(sheet: Sheet) -> list[tuple[Column, Column]]:
    if sheet.has("dtstart"):
        sheet.require("dtend")
        return [sheet.period(sheet.required_date("dtstart"), sheet.required_date("dtend", open_ended=True))]
    if not sheet.has("enrind1"):
        return []
    sheet.require("year")
    year = sheet.number("year", strict=True).cast("int")
    sheet.reject(year.isNull(), "YEAR is empty")
    starts = [
        F.when(sheet.word(f"enrind{month}") == "1", F.make_date(year, F.lit(month), F.lit(1))) for month in range(1, 13)
    ]
    return [(start, F.last_day(start)) for start in starts]
