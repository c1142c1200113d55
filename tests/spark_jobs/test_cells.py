"""Property tests of the cell parsers: seeded random values, spelled by Python and read back in one Spark job."""

import random
from datetime import date, timedelta

import pyarrow as pa
from pyspark.sql import functions as F

from stablerisk.spark_jobs import cells

SPELLINGS = [
    *("%Y-%m-%d", "%Y-%m-%d 23:59:59", "%Y-%m-%dT00:30:00+09:00", "%Y-%m-%dT23:30:00.5-08:00", "%Y-%m-%dT01:00Z"),
    *("%Y%m%d", "%Y%m%d.0", "%Y/%m/%d", "%m/%d/%Y", "%-m/%-d/%Y", "%-m-%-d-%Y", "%m/%d/%Y 11:59 PM"),
    *("%d%b%Y", "%d%^b%Y:00:00:00", "%d-%b-%Y", "%-d %B %Y", "%b %-d, %Y"),
]


def parsed(spark, texts, parse):
    return [row[0] for row in spark.createDataFrame(pa.table({"text": texts})).select(parse(F.col("text"))).collect()]


def as_date(text):
    return F.coalesce(cells.numeric_date(text, day_first=False), cells.unambiguous_date(text))


def random_days(count):
    rng = random.Random(0)
    return [date(1900, 1, 1) + timedelta(rng.randrange(110_000)) for _ in range(count)]


def test_every_spelling_of_a_day_is_that_day(spark):
    days = random_days(60)
    texts = [day.strftime(spelling) for spelling in SPELLINGS for day in days]
    assert parsed(spark, texts, as_date) == days * len(SPELLINGS)


def test_day_first_dates(spark):
    days = random_days(100)
    texts = [day.strftime(spelling) for spelling in ("%d/%m/%Y", "%-d.%-m.%Y") for day in days]
    assert parsed(spark, texts, lambda text: cells.numeric_date(text, day_first=True)) == days * 2


def test_what_is_no_date_is_null(spark):
    texts = [
        "2008",
        "2015-10",
        "2015-02-30",
        "02/30/2015",
        "10/01/15",
        "20362",
        "31FEB2015",
        "01XYZ2015",
        "soon",
        "2015101",
    ]
    assert parsed(spark, texts, as_date) == [None] * len(texts)


def test_numbers(spark):
    rng = random.Random(0)
    values = [round(rng.uniform(-5000, 5000), 2) for _ in range(200)]
    marks = [{",": ""}, {}, {",": "", ".": ","}, {",": ".", ".": ","}, {",": "\xa0", ".": ",", "-": "−", "1": "１"}]
    spelled = [f"{value:,.2f}".translate(str.maketrans(each)) for value in values for each in marks]
    others = [">500", "___", "1,234", "1d", "120/80", "120 80"]
    found = parsed(spark, [*spelled, *others], lambda text: cells.number(text, False))
    assert found == [value for value in values for _ in marks] + [500, *[None] * 5]


def test_ids_lose_nothing_but_a_float_s_zero(spark):
    ids = ["00013D2EFD8E45D1", "1234E567", "-9223372036854775807", "007", "10.05", "a.0"]
    assert parsed(spark, [*ids, "1001.0"], cells.subject_id) == [*ids, "1001"]
