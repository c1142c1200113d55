"""Rules that do not suit their source are refused, and those that do give the right rows."""

import shutil
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import stablerisk
from stablerisk import InputError
from tests.studies import make_study, read, write_files

EXAMPLES = Path(__file__).parents[2] / "examples"
PEOPLE = ["early_icd10", "type_2", "type_1", "failure", "tonsils", "molar", "mass", "low", "well", "case"]
ROUTINE = "".join(f"{name},2014-06-01,401.9\n{name},2016-02-01,I10\n{name},2016-12-01,I10\n" for name in PEOPLE)
FILES = {
    "dx.csv": f"id,day,code\n{ROUTINE}early_icd10,2014-07-01,E11.9\ntype_2,2014-07-01,250.40\n"
    "type_1,2014-07-01,250.41\nfailure,2014-07-01,428.21\ncase,2016-05-01,I63.9\n",
    "px.csv": "id,day,code\ntonsils,2014-07-01,42821\n",
    "labs.csv": "id,day,test,result,unit\nmolar,2014-07-01,2345-7,15,mmol/L\nmass,2014-07-01,2345-7,270,mg/dL\n"
    "low,2014-07-01,33914-3,<15,mL/min\nwell,2014-07-01,33914-3,15,mL/min\n",
}
DATED = {"subject": "id", "date": "day"}
EVENTS = [
    DATED | {"file": "dx.csv", "code": "code", "system": "icd"},
    DATED | {"file": "px.csv", "code": "code", "system": "cpt", "kind": "procedure"},
    DATED | {"file": "labs.csv", "code": "test", "system": "loinc", "kind": "lab", "value": "result", "unit": "unit"},
]
GLUCOSE = {"lab": ["2345-7"], "above": 200}


@pytest.fixture(scope="module")
def build(engines, tmp_path_factory):
    root = write_files(tmp_path_factory.mktemp("checks"), {f"claims/{name}": text for name, text in FILES.items()})
    base = {"outcome": "stroke", "design": {"kind": "landmark", "dates": ["2016-03-01"], "horizon_days": 180}}

    def cohort(**keys):
        source = {"format": "table", "path": str(root / "claims"), "events": EVENTS}
        return stablerisk.cohort(make_study(root, {"source": source, "cohort": base | keys}), root / "workspace")

    return cohort


@pytest.mark.parametrize(
    ("rule", "people"),
    [
        ({"icd9": ["250.x0"], "icd10": ["E11"]}, {"early_icd10", "type_2"}),
        ({"icd9": ["250.x1"], "icd10": []}, {"type_1"}),
        ({"any": [{"icd9": ["250.x1"]}, {"icd10": ["E10"]}]}, {"type_1"}),
        ({"codes": ["428.21", "I50.21"]}, {"failure"}),
        ({"codes": ["cpt:42821"]}, {"tonsils"}),
        ({"any": [GLUCOSE | {"unit": "mg/dL"}, GLUCOSE | {"above": 11.1, "unit": "mmol/l"}]}, {"molar", "mass"}),
        ({"lab": ["33914-3"], "below": 15}, {"low"}),
    ],
)
def test_a_rule_picks_the_people_that_it_means(build, rule, people):
    assert set(PEOPLE) - set(read(build(exclude=[rule])["cohort"]).subject_id) == people


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outcome": {"icd10": ["I50"]}}, r"no ICD-9-CM code.*candidates.* 428\b.*`icd9: \[\]`"),
        ({"exclude": [{"icd9": ["428"]}]}, r"no ICD-10-CM code.*candidates.*I50"),
        ({"exclude": [{"any": ["cad", {"icd9": ["428"]}]}]}, "no ICD-10-CM code"),
        ({"exclude": [{"codes": ["42821"]}]}, "Write cpt:42821 or icd9cm:42821"),
        ({"exclude": [GLUCOSE]}, "Give it a `unit`"),
        ({"outcome": "death"}, "no deaths"),
        ({"outcome": "admission"}, "no inpatient care"),
        ({"outcome": {"set": "stroke", "setting": "inpatient"}}, "no inpatient care"),
        ({"outcome": {"set": "stroke", "position": "primary"}}, "which code of a claim is primary"),
        ({"outcome": {"paid_above": 100}}, "no amounts"),
        ({"require": ["hcc"]}, "nothing in the source matches"),
    ],
)
def test_a_rule_that_would_mislead_on_this_source_is_refused(build, keys, message):
    with pytest.raises(InputError, match=message):
        build(**keys)


def test_the_result_lists_each_code_that_matched_nothing(build):
    found = build(exclude=[{"name": "diabetes", "icd9": ["250.x0", "250.x2"], "icd10": ["E11", "E13"]}])
    assert "These codes of diabetes matched nothing: 250.x2, E13." in found["warnings"]
    assert "No one in the source has the outcome, so no model can be trained." in build(outcome="hcc")["warnings"]


def test_the_two_route_example_has_cases(claims, tmp_path):
    for name in ("heart_failure_in_diabetes.yaml", "diabetes.csv"):
        shutil.copy(EXAMPLES / name, tmp_path)
    study = stablerisk.load_study(tmp_path / "heart_failure_in_diabetes.yaml", {"source.path": str(claims.folder)})
    (tmp_path / "diabetes.csv").unlink()
    assert read(stablerisk.cohort(study, claims.workspace)["cohort"]).label.sum() > 10


def test_meps_has_its_known_adults_and_stays(engines, public_data, tmp_path):
    study = stablerisk.load_study(EXAMPLES / "meps_admission.yaml", {"source.path": str(public_data / "meps")})
    labels = read(stablerisk.cohort(study, tmp_path)["cohort"]).query("days > 0").label
    assert (len(labels), labels.sum()) == (81_669, 7_085)


def test_a_procedure_dated_after_its_discharge_hides_no_readmission(engines, tmp_path):
    stays = [("HOSPITAL_ADMISSION", 1, 1), ("HOSPITAL_DISCHARGE", 3, 1), ("DIAGNOSIS//ICD//10//I509", 3, 1)]
    stays += [("HOSPITAL_ADMISSION", 10, 2), ("PROCEDURE//ICD//10//02HV33Z", 11, 1), ("HOSPITAL_DISCHARGE", 12, 2)]
    events = [(1, datetime(2020, 1, day), code, stay) for code, day, stay in stays]
    (tmp_path / "meds/data").mkdir(parents=True)
    frame = pl.DataFrame(events, schema=["subject_id", "time", "code", "hadm_id"], orient="row")
    frame.write_parquet(tmp_path / "meds/data/0.parquet")
    source = {"source": {"format": "meds", "path": str(tmp_path / "meds")}}
    study = stablerisk.load_study(EXAMPLES / "readmission.yaml", source)
    rows = read(stablerisk.cohort(study, tmp_path / "workspace")["cohort"]).sort_values("prediction_date")
    assert [(row.prediction_date.day, row.event) for row in rows.itertuples()] == [(3, "outcome"), (12, "censored")]
