"""Column expressions that read cells as people write them. What cannot be read is null."""

from pyspark.sql import Column
from pyspark.sql import functions as F

MISSING = ("NA", "N/A", "#N/A", "NULL", "null", "NaN", "nan", "None", ".", "\\N")
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_TIME = r"(?:[ T:,].*)?$"


def present(text: Column) -> Column:
    return F.when(~text.isin(*MISSING), text)


def subject_id(text: Column) -> Column:
    """Text as it is, less the `.0` of an id that was once a float."""
    return F.when(text.contains("."), F.regexp_replace(text, r"^(-?\d+)\.0+$", "$1")).otherwise(text)


def lost_digits(text: Column) -> Column:
    """A long id that a spreadsheet rounded to 1.23457E+11, and that may now stand for many subjects."""
    return text.contains(".") & text.rlike(r"^-?\d\.\d+[eE]\+?\d+$")


def numeric_date(text: Column, day_first: bool) -> Column:
    """A date with the year last, such as 10/01/2015 or 1.10.2015."""
    month, day = (4, 1) if day_first else (1, 4)
    usual = (F.length(text) == 10) & (text.substr(3, 1) == "/") & (text.substr(6, 1) == "/")
    pattern = r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4})" + _TIME
    return (
        F.when(usual, F.concat_ws("-", text.substr(7, 4), text.substr(month, 2), text.substr(day, 2)))
        .when(text.substr(5, 1) == "-", None)
        .when(text.rlike(pattern), F.regexp_replace(text, pattern, "$3-$2-$1" if day_first else "$3-$1-$2"))
        .cast("date")
    )


def unambiguous_date(text: Column) -> Column:
    """ISO with or without a time and offset (the day is taken as written), YYYYMMDD, or a month by name."""
    year_first = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[ T+Z-].*)?$"
    compact = r"^(\d{4})(\d\d)(\d\d)(?:\.0+|[ T].*)?$"
    named = r"^(?:(\d{1,2})[ /-]?([A-Z]{3})[A-Z]*|([A-Z]{3})[A-Z]*\.? (\d{1,2}))\.?,?[ /-]?(\d{4})" + _TIME
    upper = F.upper(text)
    month = (F.instr(F.lit(_MONTHS), F.regexp_replace(upper, named, "$2$3")) + 3) / 4
    year, day = F.regexp_replace(upper, named, "$5"), F.regexp_replace(upper, named, "$1$4")
    return (
        F.when((F.length(text) == 10) & (text.substr(5, 1) == "-") & (text.substr(8, 1) == "-"), text)
        .when(text.rlike(compact), F.regexp_replace(text, compact, "$1-$2-$3"))
        .when(text.rlike(year_first), F.regexp_replace(text, year_first, "$1-$2-$3"))
        .when(upper.rlike(named), F.concat_ws("-", year, month.cast("int").cast("string"), day))
        .cast("date")
    )


def number(text: Column, comma_is_decimal: bool) -> Column:
    """A result such as `>500` counts as its bound. A comma that may be a thousands mark gives null."""
    bare = F.regexp_replace(text, r"^[<>=≤≥ ]+", "")
    decimal_comma = bare.rlike(r"^[-+]?\d+,\d+$") & (F.lit(comma_is_decimal) | ~unclear_comma(bare))
    grouped = bare.rlike(r"^[-+]?\d{1,3}(,\d{3})+\.\d+$")
    plain = (
        F.when(decimal_comma, F.translate(bare, ",", "."))
        .when(grouped, F.translate(bare, ",", ""))
        .when(bare.rlike(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"), bare)
    )
    return plain.cast("double")


def unclear_comma(text: Column) -> Column:
    return text.rlike(r"^[-+]?[1-9]\d{0,2},\d{3}$")


def icd_system(code: Column, day: Column, icd10_from: Column) -> Column:
    """For a diagnosis of unstated version. Only E and V codes exist in both versions, and for them the date decides."""
    first = code.substr(1, 1)
    is_icd10 = F.when(first.isin("E", "V"), day >= icd10_from).otherwise(first >= "A")
    return F.when(is_icd10, "icd10cm").otherwise("icd9cm")


def procedure_system(code: Column) -> Column:
    length = F.length(code)
    return F.when(length <= 4, "icd9proc").when(length == 7, "icd10pcs").otherwise("cpt")


def draw(seed: int, purpose: str, identity: Column) -> Column:
    """A number in [0, 1) that depends on the seed and an id alone, not on row order or partitions."""
    return F.shiftrightunsigned(F.xxhash64(F.lit(f"{seed}:{purpose}"), identity), 11) / float(2**53)
