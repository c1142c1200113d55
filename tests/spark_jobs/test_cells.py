"""Property tests of the cell parsers: seeded random values, spelled by Python and read back."""

import random
from datetime import date, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stablerisk.shared.codes.source_codes import stored_code
from stablerisk.shared.sources.cells import Cells, Conventions
from stablerisk.shared.sources.code_cells import read_result, with_levels
from stablerisk.shared.sources.distinct import Distinct, combine

SPELLINGS = [
    *("%Y-%m-%d", "%Y-%m-%d 23:59:59", "%Y-%m-%dT00:30:00+09:00", "%Y-%m-%dT23:30:00.5-08:00", "%Y-%m-%dT01:00Z"),
    *("%Y%m%d", "%Y%m%d.0", "%Y/%m/%d", "%m/%d/%Y", "%-m/%-d/%Y", "%-m-%-d-%Y", "%m/%d/%Y 11:59 PM"),
    *("%d%b%Y", "%d%^b%Y:00:00:00", "%d-%b-%Y", "%-d %B %Y", "%b %-d, %Y"),
]


def cells_of(day_first=False, **columns):
    table = pl.DataFrame(columns, strict=False).to_arrow()
    return Cells(table, tuple(columns), "a file", Conventions(day_first=day_first))


def random_days(count):
    rng = random.Random(0)
    return [date(1900, 1, 1) + timedelta(rng.randrange(400_000)) for _ in range(count)]


@pytest.mark.parametrize("count", [60, 1500])
def test_every_spelling_of_a_day_is_that_day(count):
    days = random_days(count)
    texts = [day.strftime(spelling) for spelling in SPELLINGS for day in days]
    assert cells_of(day=texts).date("day").to_list() == days * len(SPELLINGS)


def test_day_first_dates():
    days = random_days(100)
    texts = [day.strftime(spelling) for spelling in ("%d/%m/%Y", "%-d.%-m.%Y") for day in days]
    assert cells_of(day_first=True, day=texts).date("day").to_list() == days * 2


def test_what_is_no_date_is_rejected():
    texts = ["2008", "2015-10", "2015-02-30", "02/30/2015", "10/01/15", "20362", "31FEB2015", "01XYZ2015", "2015101"]
    cells = cells_of(day=[*texts, "NA", ""])
    assert cells.date("day").null_count() == len(texts) + 2
    assert [failed.tolist() for failed, _ in cells.rejections] == [[True] * len(texts) + [False, False]]


def test_numbers():
    rng = random.Random(0)
    values = [round(rng.uniform(-5000, 5000), 2) for _ in range(200)]
    marks = [{",": ""}, {}, {",": "", ".": ","}, {",": ".", ".": ","}, {",": "\xa0", ".": ",", "-": "−", "1": "１"}]
    spelled = [f"{value:,.2f}".translate(str.maketrans(each)) for value in values for each in marks]
    others = [">500", "≤ 2", "___", "1,234", "1d", "120/80", "120 80", "inf"]
    found, comparators = cells_of(result=[*spelled, *others]).result("result")
    assert found.to_list() == [value for value in values for _ in marks] + [500, 2, *[None] * 6]
    assert comparators.drop_nulls().to_list() == [">", "<="]


@pytest.mark.parametrize(
    ("usual_mark", "texts", "value"),
    [
        (".", ["1,250", "7.5"], 1250),
        (".", ["1.250", "7,5"], 1250),
        (".", ["1.250", "75"], 1.25),
        (".", ["1,250", "75"], None),
        (",", ["1,250", "75"], 1.25),
        (",", ["1.250", "7.5"], 1.25),
        (",", ["20.000", "7,5"], 20_000),
        (",", ["1.250", "75"], None),
    ],
)
def test_a_lone_group_of_three_digits_is_read_by_its_column_or_rejected(usual_mark, texts, value):
    cells = Cells(pl.DataFrame({"n": texts}).to_arrow(), ("n",), "a file", Conventions(decimal_mark=usual_mark))
    assert (cells.number("n")[0], bool(cells.rejections)) == (value, value is None)


def test_ids_lose_nothing_but_a_float_s_zero():
    ids = ["00013D2EFD8E45D1", "1234E567", "-9223372036854775807", "007", "10.05", "a.0"]
    cells = cells_of(subject=[*ids, "1001.0"])
    assert cells.id("subject").to_list() == [*ids, "1001"]
    assert not cells.rejections


@pytest.mark.parametrize("ids", [["1E+11"], ["1,2E+11"], ["100 004"], [2.0**60]])
def test_an_id_that_lost_digits_or_gained_marks_is_rejected(ids):
    cells = cells_of(subject=ids)
    cells.identify("subject")
    assert cells.rejections


@pytest.mark.parametrize(
    ("kind", "system", "text", "in_icd10_era", "stored"),
    [
        ("procedure", "icd", "81.54", False, ("icd9proc", "8154")),
        ("procedure", "icd", "99213", False, ("cpt", "99213")),
        ("procedure", "icd", "0src0j9", False, ("icd10pcs", "0SRC0J9")),
        ("procedure", "cpt", "100.0", False, ("cpt", "00100")),
        ("drug", "RxNorm", "410584.0", False, ("rxnorm", "410584")),
        ("procedure", "icd9", "25000", False, ("local", "25000")),
        ("diagnosis", "icd", "E11.9", False, ("icd10cm", "E119")),
        ("diagnosis", "icd", "V58.69", True, ("icd9cm", "V5869")),
        ("diagnosis", "icd", "V70.0", False, ("icd9cm", "V700")),
        ("diagnosis", "icd", "V70.0", True, ("icd10cm", "V700")),
        ("diagnosis", "ICD-9-CM", "I50.9", False, ("icd10cm", "I509")),
        ("diagnosis", "icd10", "XYZ", True, ("local", "XYZ")),
        ("diagnosis", "http://snomed.info/sct", "42343007", True, ("snomed", "42343007")),
        ("lab", "loinc", "1742-6", False, ("loinc", "1742-6")),
        ("lab", "local", "NA", False, ("local", "NA")),
        ("other", "local", "Heart failure.", False, ("local", "Heart failure.")),
    ],
)
def test_a_code_has_a_system_only_if_it_can_exist_there(kind, system, text, in_icd10_era, stored):
    assert stored_code(kind, system, text, in_icd10_era)[:3] == (kind, *stored)


def test_a_lab_is_its_level_or_else_its_unit_and_three_figures():
    labs = [("5", 5, 9), ("4", 5, None), ("<5", 5, 9), ("10", None, 9), (None, 5, 9)]
    labs += [(value, None, None) for value in ("1.125", "1.1251", "-0.0")]
    value, low, high = zip(*labs, strict=True)
    cells = cells_of(value=value, low=low, high=high, unit=["U"] * len(labs))
    lab = Distinct.constant(stored_code("lab", "local", "x"), len(labs))
    codes = with_levels(lab, read_result(cells, "value", "unit", "low", "high"))
    assert [codes.values[place][3:] for place in codes.index] == [
        *(("", level, "") for level in ("normal", "low", "low", "high", "")),
        *(("U", "", value) for value in ("1.13e+00", "1.13e+00", "0.00e+00")),
    ]


@given(st.lists(st.tuples(*[st.none() | st.integers(0, 3)] * 3), min_size=1), st.sampled_from([1, 100]))
def test_combining_distinct_values_equals_going_row_by_row(rows, few_pairs):
    columns = [Distinct.of(pl.Series(column, dtype=pl.Int64)) for column in zip(*rows, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stablerisk.shared.sources.distinct._FEW_PAIRS", few_pairs)
        combined = combine(lambda *row: row, *columns).merged()
    assert [combined.values[place] for place in combined.index] == rows
