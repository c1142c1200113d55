"""What rules mean as they are written, and the studies that are refused before any data is read."""

import polars as pl
import pytest
from pydantic import TypeAdapter, ValidationError
from upath import UPath

from stablerisk.shared.codes.built_in import BUILT_IN
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.rules import Rule
from stablerisk.shared.study.sentences import describe

RULES = TypeAdapter(Rule)
CALENDAR = {"kind": "landmark", "dates": ["2015-01-01"], "horizon_days": 365}
AT_DISCHARGE = {"kind": "landmark", "index": "admission", "each": True, "horizon_days": 30}
MATCHED = {"kind": "case_control", "window_days": 90}


def selected(rule, system, codes):
    frame = pl.DataFrame({"code": codes.split()}).with_columns(system=pl.lit(system))
    return " ".join(frame.filter(RULES.validate_python(rule).selects(frame))["code"])


def cohort(**keys):
    return Cohort.model_validate({"outcome": "heart_failure", "design": CALENDAR} | keys)


@pytest.mark.parametrize(
    ("key", "system", "written", "matched", "unmatched"),
    [
        ("icd9", "icd9cm", "250.x0", "25000 25060", "25001 2500 250"),
        ("icd9", "icd9cm", "585.x", "585 5853", "586"),
        ("icd9", "icd9cm", "250.XX", "25001", "251"),
        ("icd9", "icd9cm", "425.4–425.9", "4254 4259", "425 42511 4260"),
        ("icd9", "icd9cm", "140.x-172.x", "140 1729", "1730 V140"),
        ("icd10", "icd10cm", "I50.*", "I50 I5021", "I51"),
        ("icd10", "icd10cm", "i50.-", "I509", "I51"),
        ("icd10", "icd10cm", "I20 - I25", "I200 I21A1 I25119", "I1A0 I26"),
        ("icd10", "icd10cm", "C76-C80", "C760 C801", "C7A00"),
        ("icd10", "icd10cm", "Z30-Z39", "Z3A20", "Z40"),
        ("icd10", "icd10cm", "T36.0X1", "T360X1A", "T36091A"),
        ("icd10", "icd10cm", "T81.4x", "T814XXA T8140XA", "T815XXA"),
        ("icd10", "icd10cm", "S72.xxxA", "S72001A", "S72001D"),
        ("icd10", "icd10cm", "X00-X08", "X000XXA", "W000XXA"),
        ("icd10_procedure", "icd10pcs", "0DB68ZX", "0DB68ZX", "0DB68ZZ"),
        ("icd10_procedure", "icd10pcs", "0DBx8ZX", "0DB68ZX 0DB78ZX", "0DB68ZZ"),
        ("icd9_procedure", "icd9proc", "36.1x", "3610", "3620"),
        ("cpt", "cpt", "99201-99215", "99213", "99217"),
        ("ndc", "ndc", "0002-3227-30", "00002322730", "00002322731"),
        ("codes", "icd9cm", "428.21", "42821", "4282"),
        ("codes", "cpt", "428.21", "", "42821"),
        ("codes", "icd9proc", "361.0", "", "3610"),
        ("codes", "cpt", "cpt:42821", "42821", "4282"),
        ("codes", "icd9cm", "cpt:42821", "", "42821"),
        ("codes", "local", "Heart-Failure", "heart-failure", "heart"),
    ],
)
def test_codes_match_as_papers_write_them(key, system, written, matched, unmatched):
    assert selected({key: [written]}, system, f"{matched} {unmatched}") == matched


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"icd9": ["I50"]}, "belongs under `icd10`"),
        ({"icd10": ["428"]}, "belongs under `icd9`"),
        ({"icd10": ["I50.7"]}, "has no code I50.7"),
        ({"icd9": ["250.x9"]}, "has no code"),
        ({"icd9": ["70.2"]}, "leading zero"),
        ({"icd10": ["I25-I20"]}, "the lower first"),
        ({"icd9": ["410-14"]}, "both ends in full"),
        ({"codes": ["I50.*"]}, "whole codes"),
        ({"set": "cad", "within_days": 30}, "use `last_days`"),
        ({"set": "cad", "count": 3, "days_apart": 30, "within_days": 59}, "raise it to 60"),
        ({"any": []}, "at least 1"),
    ],
)
def test_a_rule_that_can_match_nothing_is_refused(rule, message):
    with pytest.raises(ValidationError, match=message):
        RULES.validate_python(rule)


def test_a_rule_of_an_earlier_release_keeps_its_identity():
    dumps = [
        RULES.validate_python(rule).model_dump(mode="json", exclude={"name"}, exclude_defaults=True)
        for rule in ({"set": "nafld", "count": 2}, {"icd9": [], "icd10": ["i50.2", "T36.0X"], "codes": ["A.b"]})
    ]
    assert dumps == [
        {"count": 2, "icd9": ["5718"], "icd10": ["K760", "K7581"]},
        {"icd10": ["I502", "T360X"], "codes": ["A.b"]},
    ]


def test_a_dumped_rule_is_read_back_as_it_was():
    written = {"all": [{"any": list(BUILT_IN)}, "admission", {"icd9": ["250.x0", "410-414"], "setting": "office"}]}
    rule = RULES.validate_python(written)
    again = RULES.validate_python(rule.model_dump(mode="json"))
    assert again == rule
    assert not again.parts[2].mentions("icd10")


def from_file(folder, text, **keys):
    (folder / "list.csv").write_bytes(text.encode("cp1252"))
    rule = RULES.validate_python({"file": "list.csv", **keys}, context={"folder": UPath(folder)})
    return rule.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)


BOTH = {"icd9": ["4280"], "icd10": ["I509"]}
TWO_CONDITIONS = "condition,code_system,code\nHeart failure,ICD-10-CM,I509\nSjögren’s,ICD-10-CM,M350\n"


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("428.0\nI50.9\n", {}, BOTH),
        ("heart failure\n428.0, I509\n", {}, BOTH),
        ('Our list\n\nCode;Version;Text\n428.0;9;"a; b"\nI50.9;10;c\n', {}, BOTH),
        ("ICD-9\tICD-10\n428.0\tI50.9\n", {}, BOTH),
        ('icd9,icd10\n"428.0",\n,="I50.9"\n', {}, BOTH),
        ("label,value\nx,4280\ny,I509\n", {"column": "value"}, BOTH),
        (TWO_CONDITIONS, {"condition": "heart_failure", "icd9": ["428.0"]}, BOTH),
        (TWO_CONDITIONS, {"condition": "all"}, {"icd10": ["I509", "M350"]}),
        ("group,code\na,I509\nb,I10\n", {"where": {"group": "a"}}, {"icd10": ["I509"]}),
        ("code\n42821\n", {"system": "cpt"}, {"cpt": ["42821"]}),
        ("code\nV42.0\n585\n", {}, {"icd9": ["585", "V420"]}),
        ("vocabulary,code\nSNOMED,84114007\nHCPCS,G2067\n", {}, {"cpt": ["G2067"], "codes": ["snomed:84114007"]}),
        ("inclusion_type,code\nInclude,I50\nExclude,I50.8\n", {}, {"icd10": ["I50"], "without": {"icd10": ["I508"]}}),
        ("code,exclude\nI50,FALSE\nI50.8,TRUE\n", {}, {"icd10": ["I50"], "without": {"icd10": ["I508"]}}),
    ],
)
def test_code_lists_are_read_as_users_keep_them(tmp_path, text, keys, expected):
    assert from_file(tmp_path, text, **keys) == expected


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (TWO_CONDITIONS, {}, "several conditions"),
        (TWO_CONDITIONS, {"condition": "Heart failur"}, "Did you mean 'Heart failure'"),
        ("condition,code\nHeart failure,I50\n,I110\n", {"condition": "Heart failure"}, "have no condition"),
        ("system,code\nicd9,42\n", {}, "lost digits"),
        ("system;code\nicd9;428,0\n", {}, "lost digits"),
        ("ndc\n54017613\n", {}, "lost digits"),
        ("code\n42821\n", {}, "ICD-9 or CPT"),
        ("code\nV42.0\n", {}, "ICD-9 or ICD-10"),
        ("code,inclusion\nI50,maybe\n", {}, "neither Include nor Exclude"),
        ('code,text\nI50,"open\nI10,b\n', {}, "never closed"),
        ("a,b\nI50,heart failure\n", {}, "name it by `column`"),
    ],
)
def test_a_code_list_that_could_be_misread_is_refused(tmp_path, text, keys, message):
    with pytest.raises(ValidationError, match=message):
        from_file(tmp_path, text, **keys)


def test_an_excluded_code_does_not_match():
    assert selected({"icd10": ["I50"], "without": {"icd10": ["I50.8"]}}, "icd10cm", "I509 I50810") == "I509"


def test_a_condition_of_the_chronic_conditions_warehouse_has_all_its_codes(public_data):
    path = public_data / "ccw/cms_chronic_conditions.csv"
    rows = pl.read_csv(path, infer_schema=False).filter(condition="Stroke/Transient Ischemic Attack")
    rule = RULES.validate_python({"file": str(path), "condition": "Stroke/Transient Ischemic Attack"})
    assert set(rule.icd10) == set(rows.filter(inclusion_type="Include")["code"])
    assert set(rule.without.icd10) == set(rows.filter(inclusion_type="Exclude")["code"])


@pytest.mark.parametrize(
    ("keys", "washout", "history"),
    [
        ({}, None, 365),
        ({"min_history_days": 0}, None, 0),
        ({"washout_days": 180}, 180, 180),
        ({"outcome": "death"}, None, 0),
        ({"outcome": "admission"}, 0, 0),
        ({"outcome": {"any": ["death", "admission"]}}, 0, 0),
        ({"outcome": {"any": ["stroke", "admission"]}}, None, 365),
        ({"outcome": {"paid_above": 50_000}}, 0, 0),
        ({"design": MATCHED}, None, 0),
    ],
)
def test_washout_and_history_follow_the_outcome(keys, washout, history):
    assert (cohort(**keys).washout, cohort(**keys).history_days) == (washout, history)


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"require": ["heart_failure"]}, "washout_days: 0"),
        ({"require": [{"icd10": ["I50.2"], "count": 2, "setting": "inpatient"}]}, "washout_days: 0"),
        ({"require": [{"set": "heart_failure", "last_days": 90}], "washout_days": 180}, "washout_days: 0"),
        ({"design": AT_DISCHARGE | {"index": "heart_failure"}}, "washout_days: 0"),
        ({"design": AT_DISCHARGE, "outcome": "admission", "washout_days": 30}, "washout_days: 0"),
        ({"require": ["cad"], "exclude": [{"any": ["cad", "stroke"]}]}, "also excluded"),
        ({"design": AT_DISCHARGE, "exclude": ["admission"]}, "also excluded"),
        ({"design": MATCHED, "exclude_ever": ["heart_failure"]}, "everyone who has the outcome"),
        ({"design": MATCHED, "outcome": "admission"}, "use a landmark design"),
        ({"min_age": 70, "max_age": 65}, "swap them"),
        ({"require": ["death"]}, "of the living"),
        ({"require": [{"paid_above": 5}]}, "whole of `outcome`"),
        ({"outcome": {"any": [{"set": "cad", "last_days": 30}]}}, "`outcome` cannot have it"),
        ({"outcome": None}, "`outcome` is missing"),
        ({"design": CALENDAR | {"dates": ["0215-01-01"]}}, "year 215"),
        ({"design": CALENDAR | {"each": True}}, "need an `index`"),
    ],
)
def test_a_study_that_can_have_no_rows_is_refused_with_the_remedy(keys, remedy):
    with pytest.raises(ValidationError, match=remedy):
        cohort(**keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"require": ["heart_failure"], "washout_days": 180},
        {"require": ["heart_failure"], "outcome": {"set": "heart_failure", "setting": "inpatient"}},
        {"require": [{"any": ["heart_failure", "cad"]}]},
        {"require": ["cad"], "exclude": [{"set": "cad", "last_days": 30}]},
        {"require": ["cad"], "exclude": [{"set": "cad", "count": 2}]},
        {"design": AT_DISCHARGE | {"offset_days": 30}, "outcome": "admission", "washout_days": 30},
    ],
)
def test_a_study_that_can_have_rows_is_not_refused(keys):
    assert cohort(**keys).model_fields_set >= set(keys)


def test_a_cohort_is_described_in_sentences():
    routes = [{"set": "hcc", "setting": "inpatient", "position": "primary"}, {"icd9": ["250.x0"], "count": 2}]
    found = cohort(design=AT_DISCHARGE, outcome="admission", min_age=18, require=[{"any": routes, "last_days": 730}])
    assert describe(found) == [
        "A subject has a row each time they have a hospital admission. A stay counts on the day of discharge.",
        "Subjects must be aged 18 or more and have had at least 1 visit.",
        "They must have had (either a primary code for hepatocellular carcinoma (ICD-9-CM 155.0; ICD-10-CM C22.0) "
        "in inpatient care, or a code among ICD-9-CM 250.x0 on 2 different days) in the last 730 days.",
        "The outcome is a hospital admission, in the 30 days after a row's date.",
        "Inpatient claims that overlap, or follow on the same or the next day, are one admission.",
        "It can recur: having had it leaves no one out.",
    ]
