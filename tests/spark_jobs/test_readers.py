"""Every reader: the published counts of public data, and one population that gives one cohort in each format."""

import random
from datetime import date, timedelta

import pandas as pd
import polars as pl
import pytest
from deltalake import write_deltalake
from polars.testing import assert_frame_equal

import stablerisk
from tests.studies import make_study, read, records, write_files

OUTCOME = "4280"


@pytest.fixture(scope="module")
def workspace(engines, tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@pytest.mark.parametrize(
    ("folder", "source_format", "subjects", "counts"),
    [
        ("synpuf_all_files", "synpuf", 2, {"drug": 2}),
        ("mimic4", "mimic4", 100, {"diagnosis": 4506}),
        ("mimic4_meds", "meds", 100, {"diagnosis": 4506, "all": 916_166}),
        # Its ETL filed 781 more ICD-9 diagnoses, nearly all V codes, under other domains.
        ("omop_synpuf", "omop", 50, {"diagnosis": 5121 + 781}),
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
            "cohort.outcome": "heart_failure",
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


@pytest.mark.parametrize(("folder", "source_format"), [("mimic4", "mimic4"), ("mimic4_meds", "meds")])
def test_mimic_gives_its_stays_emergencies_and_deaths(public_data, workspace, folder, source_format):
    found = stablerisk.ingest(make_study(public_data / folder, {"source.format": source_format}), workspace)
    events = read(found["events"])
    hospital = public_data / "mimic4/hosp"
    stays = pd.read_csv(hospital / "admissions.csv.gz", dtype={"subject_id": str})
    for column in ("admittime", "dischtime", "edregtime"):
        stays[column] = pd.to_datetime(stays[column]).dt.date
    diagnoses = events[events.kind == "diagnosis"].drop_duplicates(["subject_id", "claim_start", "date"])
    assert set(diagnoses.setting) == {"inpatient"}
    assert records(diagnoses, ["subject_id", "claim_start", "date"]) == records(
        stays, ["subject_id", "admittime", "dischtime"]
    )
    assert set(records(events[events.setting == "emergency"], ["subject_id", "date"])) == set(
        records(stays.dropna(subset="edregtime"), ["subject_id", "edregtime"])
    )
    assert read(found["subjects"]).death_date.count() == pd.read_csv(hospital / "patients.csv.gz").dod.count()


def test_meps_gives_its_published_counts(public_data, workspace):
    care = {"subject": "person_id", "date": "date"}
    people = {"file": "people.parquet", "subject": "person_id"}
    changes = {
        "source.format": "table",
        "source.subjects": people | {"sex": "sex", "birth_year": "birth_year"},
        "source.follow_up": people | {"start": "start", "end": "end"},
        "source.events": [
            care | {"file": "visits.parquet", "setting": "setting"},
            care | {"file": "diagnoses.parquet", "setting": "setting", "code": "code", "system_column": "system"},
            care | {"file": "conditions.parquet", "code": "code", "system_column": "system"},
        ],
    }
    quality = stablerisk.ingest(make_study(public_data / "meps", changes), workspace)["quality"]
    assert (quality["subject_count"], quality["rows_rejected"]) == (110_108, 0)
    assert quality["events_by_kind"] == {"encounter": 1_383_924, "diagnosis": 1_402_940 + 786_185}
    assert quality["events_by_setting"]["inpatient"] == 21_003 + 22_758


def test_the_meds_export_reads_back_as_the_same_events(workspace, tmp_path):
    stablerisk.simulate(tmp_path / "claims", patients=2000, payment_lag_days=20)
    study = make_study(tmp_path / "claims")
    stablerisk.export(study, tmp_path / "meds", workspace)
    again = stablerisk.ingest(make_study(tmp_path / "meds", {"source.format": "meds"}), tmp_path / "workspace")
    columns = ["subject_id", "date", "kind", "system", "code", "setting", "position", "admitted", "known_on"]
    columns += ["amount", "unit", "comparator"]
    first, second = (
        pl.read_delta(found["events"]).filter(pl.col("kind") != "demographic").select(columns).sort(columns)
        for found in (stablerisk.ingest(study, workspace), again)
    )
    assert_frame_equal(first, second)


def test_omop_rows_take_the_setting_of_their_visit_and_diagnoses_its_last_day(workspace, tmp_path):
    files = {
        "person.csv": "person_id,gender_concept_id,year_of_birth\n1,8507,1950\n",
        "visit_occurrence.csv": "person_id,visit_occurrence_id,visit_concept_id,visit_start_date,visit_end_date\n"
        "1,1,32037,2015-03-01,2015-03-05\n1,2,42898160,2015-04-01,2015-04-20\n1,3,9203,2015-05-01,2015-05-02\n",
        "condition_occurrence.csv": "person_id,visit_occurrence_id,condition_concept_id,condition_start_date\n"
        "1,1,11,2015-03-01\n1,2,12,2015-04-01\n1,3,13,2015-05-01\n",
        "procedure_occurrence.csv": "person_id,visit_occurrence_id,procedure_concept_id,procedure_date\n"
        "1,1,14,2015-03-02\n",
    }
    found = stablerisk.ingest(make_study(write_files(tmp_path, files), {"source.format": "omop"}), workspace)
    assert records(read(found["events"]).dropna(subset="code"), ["code", "date", "setting", "admitted"]) == [
        ("11", date(2015, 3, 5), "inpatient", date(2015, 3, 1)),
        ("12", date(2015, 4, 20), None, None),
        ("13", date(2015, 5, 1), "emergency", None),
        ("14", date(2015, 3, 2), "inpatient", date(2015, 3, 1)),
    ]


def test_only_changed_files_are_read_and_a_refused_one_changes_nothing(engines, tmp_path):
    rows = {name: f"ENROLID,SVCDATE,DX1\n{name},2014-03-25,4280\n" for name in "abcd"}
    folder = write_files(tmp_path / "claims", {f"outpat_{name}.csv": rows[name] for name in "abc"})

    def ingest():
        return stablerisk.ingest(make_study(folder), tmp_path / "workspace")

    first = ingest()
    write_files(folder, {"outpat_a.csv": rows["a"], "outpat_copy.csv": rows["a"]})
    assert ingest()["ran"] == {}

    write_files(folder, {"outpat_e.csv": rows["d"].replace("2014-03-25", "never")})
    with pytest.raises(stablerisk.InputError, match="SVCDATE is not a date"):
        ingest()
    assert sorted(read(first["events"]).subject_id) == ["a", "b", "c"]

    (folder / "outpat_e.csv").unlink()
    (folder / "outpat_c.csv").unlink()
    write_files(folder, {"outpat_b.csv": rows["b"].replace("4280", "4019"), "outpat_d.csv": rows["d"]})
    last = ingest()
    assert records(read(last["events"]), ["subject_id", "code"]) == [("a", "4280"), ("b", "4019"), ("d", "4280")]
    assert [file["name"] for file in last["quality"]["files"] if file["read_now"]] == ["outpat_b.csv", "outpat_d.csv"]


def on(day):
    return date(2013, 1, 1) + timedelta(day)


def _frames():
    """Whole-year enrolment, which every format can say, and no death."""
    rng = random.Random(3)
    people = [(n, rng.choice([1, 2]), rng.randrange(1930, 1980), date(2013 + n % 3, 12, 31)) for n in range(300)]
    codes = [OUTCOME, *["4019", "25000", "V700"] * 3]
    claims = [(n, on(rng.randrange(1000)), rng.choice(codes)) for n in range(300) for _ in range(rng.randrange(6))]
    return pd.DataFrame(people, columns=["id", "sex", "born", "end"]), pd.DataFrame(
        claims, columns=["id", "day", "code"]
    )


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
        "cohort.design.dates": [on(495)],
        "retrain.claims_lag_days": 0,
        "cohort.min_history_days": 0,
    }
    cohort = read(stablerisk.cohort(make_study(tmp_path, changes), workspace)["cohort"])
    people, claims = _frames()
    expected = []
    for person in people.itertuples():
        theirs = claims[claims.id == person.id]
        seen, outcome = (
            theirs.day[theirs.day <= on(495)],
            min(theirs.day[theirs.code == OUTCOME], default=date.max),
        )
        # MIMIC has no enrolment, so there a recent visit makes a subject active.
        active = any(seen > on(130)) if source_format == "mimic4" else person.end.year > 2013
        if active and len(seen) and outcome > on(495):
            label = outcome <= on(675)
            expected.append((str(person.id), label, seen.nunique(), 2014 - person.born, "MF"[person.sex - 1]))
    assert records(cohort, ["subject_id", "label", "visits", "age", "sex"]) == sorted(expected, key=repr)
