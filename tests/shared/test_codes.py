import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.features import feature_names
from stablerisk.shared.storage.spreadsheets import from_cell, to_csv


@pytest.mark.parametrize(
    ("code", "length", "targets", "rule"),
    [
        ("4280", 3, ("I50",), "exact"),
        ("1550", None, ("C220",), "alternatives"),
        ("2765", 3, ("E86",), "short"),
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


def test_one_spelling_in_two_systems_is_two_features():
    natives = [("diagnosis", "icd9cm", "E8889"), ("diagnosis", "icd10cm", "E8889")]
    natives += [("diagnosis", "icd9cm", "0029"), ("procedure", "icd9proc", "0029")]
    assert len({feature_names(*native, "", "", 3) for native in natives}) == 4


@given(st.text("=+-@'a1", min_size=1))
def test_csv_text_is_never_a_formula_and_can_be_read_back(text):
    cell = to_csv(pd.DataFrame({"code": [text]})).decode().splitlines()[1]
    assert cell[0] not in "=+-@"
    assert from_cell(cell) == text
