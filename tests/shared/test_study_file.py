from datetime import date

import pytest
from upath import UPath

from stablerisk import InputError, load_study
from stablerisk.shared.study.model import Study

STUDY = """
source: {format: marketscan, path: claims}
cohort:
  outcome: {icd9: [070.20, 042, v76.2]}
  design: {kind: landmark, dates: [2014-01-01], horizon_days: 180}
shift: {date: 2015-10-01}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    return tmp_path / "study.yaml"


def test_unquoted_codes_are_read_as_typed(path):
    assert load_study(path).cohort.outcome.icd9 == ("07020", "042", "V762")
    assert load_study(path, ["cohort.outcome.icd9=[010.10]"]).cohort.outcome.icd9 == ("01010",)


def test_defaults_and_paths(path):
    study = load_study(path, ["train.hidden=32", "features.code_length=null"])
    assert (study.source.path, study.shift.until) == (str(path.parent / "claims"), date(2015, 12, 31))
    assert (study.train.hidden, study.features.code_length) == (32, None)


def test_a_study_in_an_object_store_has_its_relative_paths_there():
    UPath("memory://studies/one/study.yaml").write_text(STUDY)
    study = load_study("memory://studies/one/study.yaml", ["source.path=../claims", "train.crosswalk=/data/moves.csv"])
    assert (study.source.path, study.train.crosswalk) == ("memory://studies/claims", "/data/moves.csv")


def test_a_study_survives_the_trip_to_an_engine(path):
    study = load_study(path, ["cohort.exclude=[abnormal_alt, {set: hcc, count: 2}]", "compare.seeds=3"])
    assert Study.model_validate(study.dump()) == study


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.backbone=gru", "trian: unknown key. Did you mean 'train'"),
        ("train.backbon=gru", "train.backbon: unknown key. Did you mean 'backbone'"),
        ("train.weights.alfa=1", "Did you mean 'alpha'"),
        ("cohort.design.horizon=3", "cohort.design.horizon: unknown key. Did you mean 'horizon_days'"),
        ("cohort.require=[{icd_9: [1]}]", "Did you mean 'icd9'"),
        ("shift.adapt_untl=2016-01-01", "Did you mean 'adapt_until'"),
        ("cohort.outcome=heart_falure", "Did you mean 'heart_failure'"),
        ("cohort.design.horizon_days=0", "horizon_days: Input should be greater than or equal to 1"),
        ("cohort.design={kind: case_control, window_days: 0}", "window_days"),
        ("cohort.exclude_ever=[hcc]", "later events"),
        ("cohort.outcome={icd9: [410-414]}", "list each code of a range"),
        ("shift.adapt_until=2015-01-01", "before"),
        ("shift.date=20151", "shift.date"),
        ("train.hidden=0", "hidden must be above 0"),
        ("train", "key=value"),
    ],
)
def test_a_fault_is_named(path, override, message):
    with pytest.raises(InputError, match=message):
        load_study(path, [override])


def test_a_key_given_twice_is_refused(path):
    path.write_text(STUDY + "shift: auto\n")
    with pytest.raises(InputError, match="'shift' is given twice"):
        load_study(path)
