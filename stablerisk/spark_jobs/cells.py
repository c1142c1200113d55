"""Column expressions that read cells as people write them. What cannot be read is null."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from stablerisk.spark_jobs.blocks.codes import MISSING

_TIME = r"(?:[ T:,].*)?"


def present(text: Column) -> Column:
    return F.when(~text.isin(*MISSING), text)


def subject_id(text: Column) -> Column:
    """Text as it is, less the `.0` of an id that was once a float."""
    return F.when(text.contains("."), F.regexp_replace(text, r"^(-?\d+)\.0+$", "$1")).otherwise(text)


def is_grouped(text: Column) -> Column:
    """An id that a spreadsheet wrote as 100,004, and that other files will not match."""
    return (text.contains(",") | text.contains("\xa0")) & text.rlike(r"^\d{1,3}([,\xa0]\d{3})+$")


def lost_digits(text: Column) -> Column:
    """A long id that a spreadsheet rounded to 1.23457E+11, and that may now stand for many subjects."""
    return text.contains(".") & text.rlike(r"^-?\d\.\d+[eE]\+?\d+$")


def _rewritten(text: Column, pattern: str, template: str) -> Column:
    """Text that does not match becomes the bare template, which is no date. One regex compiles far sooner than two."""
    return F.regexp_replace(text, f"(?s)^(?:{pattern}|.*)$", template)


def numeric_date(text: Column, day_first: bool) -> Column:
    """A date with the year last, such as 10/01/2015 or 1.10.2015."""
    month, day = (4, 1) if day_first else (1, 4)
    any_other = _rewritten(
        text, r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4})" + _TIME, "$3-$2-$1" if day_first else "$3-$1-$2"
    )
    return (
        F.when(
            _is_shaped(text, "/", 3, 6), F.concat_ws("-", text.substr(7, 4), text.substr(month, 2), text.substr(day, 2))
        )
        .when(~_is_shaped(text, "-", 5, 8), any_other)
        .cast("date")
    )


def _is_shaped(text: Column, separator: str, *places: int) -> Column:
    first, second = (text.substr(place, 1) == separator for place in places)
    return first & second & (F.octet_length(text) == 10)


def only_day_first(text: Column) -> Column:
    return text.rlike(r"^(1[3-9]|2\d|3[01])[/.-](0?[1-9]|1[0-2])[/.-]\d{4}")


def unambiguous_date(text: Column) -> Column:
    """ISO with or without a time and offset (the day is taken as written), YYYYMMDD, or a month by name."""
    year_first = r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)(?:[ T+Z-].*)?|(\d\d)(\d\d)(?:\.0+|[ T].*)?)"
    month = "([A-Za-z]{3})[A-Za-z]*"
    named = rf"(?:(\d\d?)[ /-]?{month}|{month}\.? (\d\d?))\.?,?[ /-]?(\d{{4}}){_TIME}"
    iso = F.when(_is_shaped(text, "-", 5, 8), text).otherwise(_rewritten(text, year_first, "$1-$2$4-$3$5"))
    return F.coalesce(iso.cast("date"), F.to_date(_rewritten(text, named, "$1$4 $2$3 $5"), "d MMM yyyy"))


def number(text: Column, comma_is_decimal: bool) -> Column:
    """A result such as `>500` counts as its bound. A comma that may be a thousands mark gives null."""
    in_ascii = F.translate(text, "−．０１２３４５６７８９", "-.0123456789")
    bare = F.regexp_replace(in_ascii, r"^[<>=≤≥ ]+| +$|(?<=\d)\h(?=\d{3}(?!\d))", "")
    decimal_comma = bare.rlike(r"^[-+]?\d+,\d+$") & (F.lit(comma_is_decimal) | ~unclear_comma(bare))
    grouped = bare.rlike(r"^[-+]?\d{1,3}(,\d{3})+\.\d+$")
    plain = (
        F.when(text.rlike(r"^-?\d+(\.\d+)?$"), text)
        .when(decimal_comma, F.translate(bare, ",", "."))
        .when(grouped, F.translate(bare, ",", ""))
        .when(bare.rlike(r"^[-+]?\d{1,3}(\.\d{3})+,\d+$"), F.translate(bare, ",.", "."))
        .when(bare.rlike(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"), bare)
    )
    return plain.cast("double")


def unclear_comma(text: Column) -> Column:
    return text.rlike(r"^[-+]?[1-9]\d{0,2},\d{3}$")


def draw(seed: int, purpose: str, identity: Column) -> Column:
    """A number in [0, 1) that depends on the seed and an id alone, not on row order or partitions."""
    return F.shiftrightunsigned(F.xxhash64(F.lit(f"{seed}:{purpose}"), identity), 11) / float(2**53)
