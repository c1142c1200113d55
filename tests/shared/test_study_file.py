from datetime import date

import pandas as pd
import pytest
from upath import UPath

from stablerisk import InputError, load_study
from stablerisk.shared.study.file import with_overrides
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
        ("shift.adapt_until=2015-01-01", "before"),
        ("shift.date=20151", "shift.date"),
        ("train.hidden=0", "hidden must be above 0"),
        ("train", "key=value"),
        ("compare.seeds=1000000000", "compare.seeds: give a list"),
        ("compare.seeds=-1", "compare.seeds: give a list"),
        ("tune.trials=1000000000", "tune.trials"),
        ("spark.memory=8 GB", "spark.memory: .* such as 8g"),
        ("spark.memory=8", "spark.memory: .* such as 8g"),
        ("spark.memory=8m", "spark.memory: Spark needs"),
        ("shift.date=0215-10-01", "shift.date: the year 215"),
        ("shift.date=215-10-01", "shift.date"),
        ("cohort.design.dates=[2014-01-01, 0215-01-01]", "cohort.design.dates.*year"),
        ("cohort.design.dates=[9999-12-31]", "cohort.design.dates.*year"),
        ("cohort.design.horizon_days=", "cohort.design.horizon_days: is blank"),
        ("cohort.design={kind: table, file: rows.csv, horizon_days: 0}", r"cohort\.design\.horizon_days"),
        ("cohort.outcome={any: [cad, {all: [hcc, {icd_9: [428]}]}]}", r"outcome\.any\.1\.all\.1\.icd_9: .*'icd9'"),
        ("cohort.outcome={any: [cad, {set: hcc, count: 0}]}", r"cohort\.outcome\.any\.1\.count: Input"),
    ],
)
def test_a_fault_is_named(path, override, message):
    with pytest.raises(InputError, match=message):
        load_study(path, [override])


def test_a_key_given_twice_is_refused(path):
    path.write_text(STUDY + "shift: auto\n")
    with pytest.raises(InputError, match="'shift' is given twice"):
        load_study(path)


def laughs(level):
    """Forty lines, each of which holds the one before twice."""
    lines = [f"    v{n + 1}: &v{n + 1} {level.replace('*', f'*v{n}')}" for n in range(40)]
    return "\n".join(["compare:", "  vary:", "    v0: &v0 {a: b}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (laughs("[*, *]"), r"compare\.vary\.v\d+ holds over"),
        (laughs("{<<: [*, *]}"), r"compare\.vary\.v\d+ holds over"),
        (laughs("[[*]]"), r"compare\.vary\.v\d+ is nested"),
        ("evaluate: {by: " + "[" * 50_000 + "]" * 50_000 + "}", "evaluate.by is nested"),
        ("evaluate: &self {by: *self}", "evaluate.by holds an alias of itself"),
    ],
    ids=["aliases", "merges", "chained aliases", "nesting", "cycle"],
)
def test_a_document_that_would_grow_without_end_is_refused(path, text, message):
    path.write_text(STUDY + text)
    with pytest.raises(InputError, match=message):
        load_study(path)


def test_merge_keys_work_and_an_override_leaves_an_alias_alone(path):
    path.write_text(
        """
        source: {format: marketscan, path: claims}
        cohort:
          outcome: &twice {set: hcc, count: 2}
          exclude: [*twice, {<<: *twice, set: cad}]
          design: {kind: landmark, dates: [2014-01-01], horizon_days: 180}
        """
    )
    cohort = load_study(path, ["cohort.outcome.count=3"]).cohort
    rules = [(rule.name, rule.count) for rule in (cohort.outcome, *cohort.exclude)]
    assert rules == [("hcc", 3), ("hcc", 2), ("cad", 2)]


def test_a_dict_is_a_study_whose_paths_start_at_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    design = {"kind": "table", "file": "rows.csv", "horizon_days": 30}
    written = {"source": {"format": "omop", "path": "cdm"}, "cohort": {"design": design}}
    study = load_study(written, {"cohort.design.horizon_days": 60})
    assert (study.source.path, study.cohort.design.file) == (str(tmp_path / "cdm"), str(tmp_path / "rows.csv"))
    assert design == {"kind": "table", "file": "rows.csv", "horizon_days": 30}
    with pytest.raises(InputError, match="follow-up times"):
        load_study(written, ["train.backbone=deephit"])


def test_a_data_frame_in_the_source_is_never_copied(path):
    frame = pd.DataFrame({"id": ["1"], "day": ["2014-01-01"], "dx": ["4280"]})
    source = {"format": "table", "events": [{"table": frame, "subject": "id", "date": "day", "code": "dx"}]}
    study = with_overrides(load_study(path, {"source": source}), ["seed=1"])
    assert study.source.events[0].table.frame is frame
