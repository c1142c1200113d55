"""The comorbidity indices, against the scoring of the package whose tables they use."""

import numpy as np
import polars as pl
import pycomorb
import pytest

from stablerisk.shared.codes.comorbidity import index_named

ORACLES = {"charlson": pycomorb.CharlsonComorbidityIndex, "elixhauser": pycomorb.ElixhauserComorbidityIndex}


def diagnoses(pairs):
    return pl.DataFrame(pairs, ["system", "code"], orient="row").with_columns(kind=pl.lit("diagnosis"))


@pytest.mark.parametrize("name", ORACLES)
def test_points_are_those_of_pycomorb(name):
    index = index_named(name)
    listed = [(system, code) for each in index.prefixes for system, codes in each.items() for code in codes]
    swapped = [({"icd9cm": "icd10cm", "icd10cm": "icd9cm"}[system], code) for system, code in listed[::9]]
    codes = diagnoses([(system, code.ljust(5, "1")) for system, code in listed + swapped])
    held = np.random.default_rng(0).integers(len(codes), size=(3000, 6))
    long = codes[held.ravel()].with_columns(
        id=np.repeat(np.arange(3000), 6), age=40, version=pl.col("system").replace({"icd9cm": "ICD-9"})
    )
    oracle = ORACLES[name](long, icd_version="icd9_10", icd_version_col="version").sort("id")
    points = index.points(index.conditions(codes)[held].any(axis=1))
    assert points.tolist() == oracle[f"{name.title()} Comorbidity Index"].to_list()


def test_a_bare_category_counts_only_where_every_code_in_it_would():
    index = index_named("charlson")
    codes = diagnoses(
        [("icd9cm", "250"), ("icd10cm", "E11"), ("icd10cm", "I25"), ("icd10cm", "C78"), ("icd9cm", "E11")]
    )
    assert index.points(index.conditions(codes)).tolist() == [1, 1, 0, 6, 0]
    assert index.too_short(codes)[2]
