"""Every reader: the published counts of public data, and one population that gives one cohort in each format."""

from datetime import date

import pandas as pd
import pytest
from deltalake import write_deltalake

import stablerisk
from tests.spark_jobs import oracle
from tests.studies import make_study, read, records, write_files


@pytest.fixture(scope="module")
def workspace(engines, tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@pytest.mark.parametrize(
    ("folder", "source_format", "subjects", "counts"),
    [
        ("synpuf_all_files", "synpuf", 2, {"drug": 2}),
        ("mimic4", "mimic4", 100, {"diagnosis": 4506}),
        ("mimic4_meds", "meds", 100, {"diagnosis": 4506, "all": 916_166}),
        ("omop_synpuf", "omop", 50, {"diagnosis": 5121}),
        ("omop_synthea", "omop", 28, {"diagnosis": 470, "lab": 10_040}),
    ],
)
def test_public_data_gives_its_published_counts(
    public_data, workspace, tmp_path, folder, source_format, subjects, counts
):
    assert stablerisk.init(public_data / folder, tmp_path / "study.yaml")["format"] == source_format
    quality = stablerisk.ingest(tmp_path / "study.yaml", workspace)["quality"]
    kinds = quality["events_by_kind"] | {"all": sum(quality["events_by_kind"].values())}
    assert (quality["subject_count"], quality["rows_rejected"]) == (subjects, 0)
    assert {kind: kinds[kind] for kind in counts} == counts


def test_raw_and_meds_mimic_agree_and_the_lab_rule_finds_the_right_patients(public_data, workspace):
    design = {"kind": "landmark", "index": "abnormal_alt", "horizon_days": 365}
    answers = []
    for folder, source_format in (("mimic4", "mimic4"), ("mimic4_meds", "meds")):
        changes = {
            "source.format": source_format,
            "cohort.design": design,
            "cohort.outcome": "hcc",
            "cohort.min_visits": 0,
        }
        found = stablerisk.cohort(
            make_study(public_data / folder, changes | {"features.kinds": ["diagnosis", "lab"]}), workspace
        )
        events = read(found["events"])
        diagnoses, alt = events[events.kind == "diagnosis"], events[events.code == "50861"]
        assert diagnoses.system.value_counts().to_dict() == {"icd9cm": 2193, "icd10cm": 2313}
        assert (len(alt), alt.subject_id.nunique()) == (1163, 82)
        cohort = records(read(found["cohort"]), ["subject_id", "prediction_date", "age", "sex", "split"])
        answers.append(
            (records(diagnoses, ["subject_id", "date", "code"]), records(alt, ["subject_id", "date", "value"]), cohort)
        )
    assert answers[0] == answers[1]

    labs = pd.read_csv(public_data / "mimic4/hosp/labevents.csv.gz").merge(
        pd.read_csv(public_data / "mimic4/hosp/patients.csv.gz")
    )
    high = labs[(labs.itemid == 50861) & (labs.valuenum > labs.gender.map({"M": 40, "F": 31}))]
    days = pd.to_datetime(high.charttime).dt.normalize()
    confirming = (
        days[(days - days.groupby(high.subject_id).transform("min")).dt.days >= 183].groupby(high.subject_id).min()
    )
    assert found["attrition"][1]["rows"] == len(confirming) > 5
    assert {row[:2] for row in cohort} <= {(str(subject), day.date()) for subject, day in confirming.items()}


def test_only_a_value_past_the_threshold_is_abnormal(spark):
    from stablerisk.shared.study.rules import LabRule
    from stablerisk.spark_jobs.rules import rule_dates

    rows = [(str(value), date(2014, 1, 1), "lab", "loinc", "1742-6", value) for value in (39.0, 40.0, 41.0, None)]
    events = spark.createDataFrame(
        rows, "subject_id string, date date, kind string, system string, code string, value double"
    )
    rule = LabRule(lab=["1742-6"], above={"male": 40, "female": 31})
    found = rule_dates(events, events, events.selectExpr("subject_id", "'M' AS sex"), {"met": rule})
    assert [row.subject_id for row in found.dropna().collect()] == ["41.0"]


def _frames():
    """Whole-year enrolment, which every format can say, and no death."""
    timelines = oracle.random_timelines(300, seed=3)
    people = pd.DataFrame([(n, each.sex, each.born) for n, each in enumerate(timelines)], columns=["id", "sex", "born"])
    claims = [(n, oracle.on(day), code) for n, each in enumerate(timelines) for day, code in each.claims if day < 1000]
    people["end"] = [date(2013 + n % 3, 12, 31) for n in people.id]
    return people, pd.DataFrame(claims, columns=["id", "day", "code"])


def _csv(**tables):
    return {f"{name}.csv": pd.DataFrame(columns).to_csv(index=False) for name, columns in tables.items()}


def _write(source_format, folder):
    people, claims = _frames()
    letter, start = people.sex.map({1: "M", 2: "F"}), date(2013, 1, 1)
    if source_format == "table":
        write_deltalake(folder / "claims", claims.assign(year=[day.year for day in claims.day]), partition_by="year")
        write_files(folder, _csv(people=people))
        return {
            "source.subjects": {
                "file": "people.csv",
                "subject": "id",
                "sex": "sex",
                "male": [1],
                "female": [2],
                "birth_year": "born",
            },
            "source.follow_up": {"file": "people.csv", "subject": "id", "end": "end"},
            "source.events": [{"file": "claims", "subject": "id", "date": "day", "code": "code", "system": "icd9"}],
        }
    years = {
        f"DE1_0_{year}_Beneficiary_Summary_File": {
            "DESYNPUF_ID": people.id,
            "BENE_BIRTH_DT": people.born * 10_000 + 101,
        }
        | {"BENE_SEX_IDENT_CD": people.sex, "BENE_HI_CVRAGE_TOT_MONS": [12 * (end.year >= year) for end in people.end]}
        for year in (2013, 2014, 2015)
    }
    facts = [
        (None, "GENDER//" + letter),
        (people.born.astype(str) + "-01-01", "MEDS_BIRTH"),
        (start, "ENROLMENT//START"),
        (people.end, "ENROLMENT//END"),
    ]
    meds = [pd.DataFrame({"subject_id": people.id, "time": time, "code": code}) for time, code in facts]
    meds.append(
        pd.DataFrame({"subject_id": claims.id, "time": claims.day, "code": "ICD9CM//" + claims.code + "//start"})
    )
    admitted = claims.day - pd.Timedelta(days=9)
    stays = {"subject_id": claims.id, "hadm_id": claims.index}
    files = {
        "marketscan": _csv(
            ccaet13={
                "ENROLID": people.id,
                "DOBYR": people.born,
                "SEX": people.sex,
                "DTSTART": start,
                "DTEND": people.end,
            },
            ccaei13={"ENROLID": claims.id, "ADMDATE": admitted, "DAYS": 9, "PDX": claims.code},
        ),
        "synpuf": _csv(
            **years,
            Inpatient_Claims={
                "DESYNPUF_ID": claims.id,
                "CLM_FROM_DT": admitted,
                "NCH_BENE_DSCHRG_DT": claims.day,
                "ICD9_DGNS_CD_1": claims.code,
            },
        ),
        "omop": _csv(
            person={
                "person_id": people.id,
                "gender_concept_id": people.sex.map({1: 8507, 2: 8532}),
                "year_of_birth": people.born,
            },
            observation_period={
                "person_id": people.id,
                "observation_period_start_date": start,
                "observation_period_end_date": people.end,
            },
            visit_occurrence={
                "person_id": claims.id,
                "visit_occurrence_id": claims.index[::-1],
                "visit_concept_id": 9201,
                "visit_start_date": admitted,
                "visit_end_date": claims.day,
            },
            condition_occurrence={
                "person_id": claims.id,
                "visit_occurrence_id": claims.index[::-1],
                "condition_start_date": admitted,
                "condition_concept_id": 0,
                "condition_source_concept_id": "9" + claims.code,
            },
            concept={
                "concept_id": "9" + claims.code.unique(),
                "vocabulary_id": "ICD9CM",
                "concept_code": [f"{code[:3]}.{code[3:]}" for code in claims.code.unique()],
            },
        ),
        "meds": _csv(data=pd.concat(meds)),
        "mimic4": _csv(
            patients={"subject_id": people.id, "gender": letter, "anchor_age": 2013 - people.born, "anchor_year": 2013},
            admissions=stays | {"admittime": admitted, "dischtime": claims.day},
            diagnoses_icd=stays | {"icd_code": claims.code, "icd_version": 9},
        ),
    }
    write_files(folder, files[source_format])
    return {}


@pytest.mark.parametrize("source_format", ["marketscan", "synpuf", "omop", "meds", "mimic4", "table"])
def test_one_population_gives_one_cohort_in_each_format(workspace, tmp_path, source_format):
    changes = _write(source_format, tmp_path) | {
        "source.format": source_format,
        "cohort.design.dates": [oracle.on(495)],
    }
    cohort = read(stablerisk.cohort(make_study(tmp_path, changes), workspace)["cohort"])
    people, claims = _frames()
    expected = []
    for person in people.itertuples():
        theirs = claims[claims.id == person.id]
        seen, outcome = (
            theirs.day[theirs.day <= oracle.on(495)],
            min(theirs.day[theirs.code == oracle.OUTCOME], default=date.max),
        )
        # MIMIC has no enrolment, so there a recent visit makes a subject active, and the last one ends follow-up.
        active = any(seen > oracle.on(130)) if source_format == "mimic4" else person.end.year > 2013
        followed = source_format != "mimic4" or max(theirs.day, default=date.min) >= min(outcome, oracle.on(675))
        if active and len(seen) and outcome > oracle.on(495):
            label = outcome <= oracle.on(675) if followed else None
            expected.append((str(person.id), label, seen.nunique(), 2014 - person.born, "MF"[person.sex - 1]))
    assert records(cohort, ["subject_id", "label", "visits", "age", "sex"]) == sorted(expected, key=repr)
