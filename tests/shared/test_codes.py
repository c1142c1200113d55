import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.usual_meanings import usual_meanings
from stablerisk.shared.codes import icd
from stablerisk.shared.codes.features import describe_feature, feature_names
from stablerisk.shared.codes.usual_meanings import USUAL_MEANINGS
from stablerisk.shared.storage.spreadsheets import from_cell, to_csv


@pytest.mark.parametrize(
    ("code", "length", "targets", "rule"),
    [
        ("4280", 3, ("I50",), "exact"),
        ("1550", None, ("C220",), "alternatives"),
        ("2765", 3, ("E86",), "short"),
        ("250", 3, ("E11",), "short"),
        ("2504", 3, ("E11",), "short"),
        ("300", 3, ("F41",), "short"),
        ("3002", 3, ("F40",), "short"),
        ("25001", 3, ("E10",), "exact"),
        ("24960", 3, ("E08",), "alternatives"),
        ("80600", 3, ("S12", "S14"), "combination"),
        ("99999", 3, (), "unmapped"),
    ],
)
def test_each_mapping_rule(code, length, targets, rule):
    assert (icd.to_icd10(code, length), icd.mapping_rule(code)) == (targets, rule)


def test_targets_are_those_that_cms_published(public_data):
    published = pd.read_csv(
        public_data / "gem/2018_I9gem.txt", sep=r"\s+", names=["source", "target", "flags"], dtype=str
    )
    categories = published.assign(target=published.target.str[:3]).groupby("source").target.agg(set)
    agree = [set(icd.to_icd10(code, 3)) <= allowed for code, allowed in categories.items()]
    # The packaged table is of an earlier year.
    assert sum(agree) / len(agree) > 0.995


def test_the_usual_meanings_are_those_that_meps_shows(public_data):
    assert usual_meanings(pl.read_parquet(public_data / "meps/conditions.parquet")) == USUAL_MEANINGS


def test_older_models_keep_the_mapping_that_they_were_fitted_with():
    assert feature_names("diagnosis", "icd9cm", "250", "", "", 3, usual_meaning=False) == ("E10",)


@pytest.mark.parametrize(
    ("system", "real", "unreal"),
    [
        ("icd9cm", "428 4280 2765 V451 E8889 0389", "42 42801 I509 E119 E88"),
        ("icd10cm", "I50 E119 U071 T814XXA Z2251 I64 C4A", "I5 4280 C10FJ I507"),
        ("icd9proc", "36 3610 0066", "3 36100 I50"),
        ("icd10pcs", "021 02100Z9 0DB68ZX", "42821 02100I9"),
    ],
)
def test_codes_exist_whether_current_retired_or_categories(system, real, unreal):
    assert [code for code in f"{real} {unreal}".split() if icd.exists(system, code)] == real.split()


def test_every_code_that_cms_mapped_exists(public_data):
    for system, name in (("icd9cm", "2018_I9gem.txt"), ("icd10cm", "2018_I10gem.txt")):
        lines = (public_data / "gem" / name).read_text().splitlines()
        assert all(icd.exists(system, line.split()[0]) for line in lines)


def test_a_category_has_its_official_title():
    assert [describe_feature(name) for name in ("Z98", "R19", "B96", "Z85", "diagnosis:icd9cm:707", "I64")] == [
        "Other postprocedural states",
        "Other symptoms and signs involving the digestive system and abdomen",
        "Other bacterial agents as the cause of diseases classified elsewhere",
        "Personal history of malignant neoplasm",
        "Chronic ulcer of skin",
        "Stroke, not specified as haemorrhage or infarction",
    ]


def test_every_icd9_category_of_2015_has_a_title():
    categories = {code[: icd.category_length("icd9cm", code)] for code in icd.descriptions("icd9cm")}
    assert len(categories) > 1200 and all(icd.describe("icd9cm", category) for category in categories)


def test_one_spelling_in_two_systems_is_two_features():
    codes = [("diagnosis", "icd9cm", "E8889"), ("diagnosis", "icd10cm", "E8889")]
    codes += [("diagnosis", "icd9cm", "0029"), ("procedure", "icd9proc", "0029")]
    assert len({feature_names(*code, "", "", 3) for code in codes}) == 4


@given(st.text("=+-@'a1", min_size=1))
def test_csv_text_is_never_a_formula_and_can_be_read_back(text):
    cell = to_csv(pd.DataFrame({"code": [text]})).decode().splitlines()[1]
    assert cell[0] not in "=+-@"
    assert from_cell(cell) == text
