"""`init` on layouts that it knows and on tables that it must guess, judged by what `ingest` then stores."""

from datetime import date

import pytest

import stablerisk
from stablerisk import InputError
from tests.studies import read, records, write_files


def start(tmp_path, files):
    return stablerisk.init(write_files(tmp_path / "files", files), tmp_path / "study.yaml")


def ingested(tmp_path, files):
    return stablerisk.ingest(start(tmp_path, files)["study"], tmp_path / "workspace")


def coded(found, *columns):
    events = read(found["events"])
    events = events[events.kind.isin(["diagnosis", "procedure", "drug", "lab"])].astype({"date": str})
    return set(records(events, ["subject_id", "date", "system", "code", *columns]))


def people(found):
    return records(read(found["subjects"]), ["subject_id", "sex", "birth_date", "death_date"])


def test_tuva(engines, tmp_path):
    claim = (
        "claim_id,claim_line_number,person_id,member_id,claim_start_date,claim_end_date,admission_date,discharge_date,"
        "admit_source_code,place_of_service_code,bill_type_code,revenue_center_code,hcpcs_code,paid_date,paid_amount,"
        "diagnosis_code_type,diagnosis_code_1,diagnosis_code_2,diagnosis_poa_1,procedure_code_type,procedure_code_1\n"
    )
    stay = "a,m1,2018-03-01,2018-03-05,2018-03-01,2018-03-05,1,,111"
    found = ingested(
        tmp_path,
        {
            "eligibility.csv": "person_id,member_id,gender,birth_date,death_date,enrollment_start_date,"
            "enrollment_end_date,zip_code\na,m1,female,1950-02-03,,2018-01-01,2019-12-31,42800\n",
            "medical_claim_2018.csv": claim
            + f"1,1,{stay},0120,,2018-04-01,900,icd-10-cm,I2109,E119,Y,icd-10-pcs,02703ZZ\n"
            + f"1,2,{stay},0250,,2018-04-01,100,icd-10-cm,I2109,E119,Y,icd-10-pcs,02703ZZ\n",
            "medical_claim_2019.csv": claim
            + "2,1,a,m1,2019-01-07,2019-01-07,,,,23,,,99284,2019-02-01,50,icd-10-cm,R079,,,,\n",
            "pharmacy_claim.csv": "claim_id,person_id,dispensing_date,ndc_code,paid_date,paid_amount\n"
            "3,a,2018-06-01,00071015523,2018-06-02,7\n",
        },
    )
    assert coded(found, "setting", "known_on") == {
        ("a", "2018-03-05", "icd10cm", "I2109", "inpatient", date(2018, 4, 1)),
        ("a", "2018-03-05", "icd10cm", "E119", "inpatient", date(2018, 4, 1)),
        ("a", "2018-03-05", "icd10pcs", "02703ZZ", "inpatient", date(2018, 4, 1)),
        ("a", "2019-01-07", "icd10cm", "R079", "emergency", date(2019, 2, 1)),
        ("a", "2019-01-07", "cpt", "99284", "emergency", date(2019, 2, 1)),
        ("a", "2018-06-01", "ndc", "00071015523", None, date(2018, 6, 2)),
    }
    assert read(found["events"]).amount.sum() == 1057
    assert people(found) == [("a", "F", date(1950, 2, 3), None)]


def test_cms_research_files(engines, tmp_path):
    months = [f"{name}_ind_{month:02}" for name in ("mdcr_entlmt_buyin", "hmo") for month in range(1, 13)]
    summary = "|".join(["bene_id|bene_enrollmt_ref_yr|bene_birth_dt|sex_ident_cd|bene_death_dt", *months]).upper()
    claim = "BENE_ID|CLM_ID|NCH_CLM_TYPE_CD|CLM_FROM_DT|CLM_THRU_DT|CLM_PMT_AMT|PRNCPAL_DGNS_CD|ICD_DGNS_CD1"
    found = ingested(
        tmp_path,
        {
            "beneficiary_2015.csv": f"{summary}\n-7|2015|17-Mar-1941|2|" + "|0" * 2 + "|3" * 10 + "|0" * 12 + "\n",
            "beneficiary_2016.csv": f"{summary}\n-7|2016|17-Mar-1941|2|" + "|C" * 12 + "|0" * 6 + "|C" * 6 + "\n",
            "inpatient.csv": f"{claim}|CLM_ADMSN_DT|NCH_BENE_DSCHRG_DT|ADMTG_DGNS_CD|REV_CNTR\n"
            "-7|1|60|20-Sep-2015|25-Sep-2015|5000|4280|4280|20-Sep-2015|25-Sep-2015|78605|0450\n"
            "-7|1|60|20-Sep-2015|25-Sep-2015|5000|4280|4280|20-Sep-2015|25-Sep-2015|78605|0120\n",
            "outpatient.csv": f"{claim}|REV_CNTR|CLM_MDCR_NON_PMT_RSN_CD\n"
            "-7|2|40|03-Feb-2016|03-Feb-2016|300|I509|I509|0450|\n"
            "-7|3|40|09-Feb-2016|09-Feb-2016|0|C220|C220|0510|N\n",
            "snf.csv": f"{claim}\n-7|4|20|26-Sep-2015|30-Sep-2015|40|V5789|4019\n",
        },
    )
    assert coded(found, "setting", "position") == {
        ("-7", "2015-09-25", "icd9cm", "4280", "inpatient", 1),
        ("-7", "2016-02-03", "icd10cm", "I509", "emergency", 1),
        ("-7", "2015-09-30", "icd9cm", "V5789", None, 1),
        ("-7", "2015-09-30", "icd9cm", "4019", None, 2),
    }
    assert read(found["events"]).amount.sum() == 5340
    assert people(found) == [("-7", "F", date(1941, 3, 17), None)]
    assert records(read(found["follow_up"]), ["start", "end"]) == [(date(2015, 3, 1), date(2016, 6, 30))]


def test_synthea(engines, tmp_path):
    coded_header = "START,STOP,PATIENT,ENCOUNTER,CODE,DESCRIPTION\n"
    found = ingested(
        tmp_path,
        {
            "patients.csv": "Id,BIRTHDATE,DEATHDATE,GENDER,ZIP\np,1961-07-08,2020-01-02,M,01420\n",
            "providers.csv": "Id,NAME,GENDER\nd,A Doctor,F\n",
            "encounters.csv": "Id,START,STOP,PATIENT,ENCOUNTERCLASS,CODE,PAYER_COVERAGE\n"
            "e1,2019-05-01T08:00:00Z,2019-05-04T10:00:00Z,p,inpatient,32485007,800.5\n"
            "e2,2019-08-01T08:00:00Z,2019-08-01T09:00:00Z,p,wellness,162673000,0\n",
            "conditions.csv": coded_header + "2019-05-01,,p,e1,88805009,Heart failure\n",
            "medications.csv": coded_header + "2019-08-01T08:00:00Z,,p,e2,313988,Furosemide\n",
            "careplans.csv": coded_header + "2019-08-01,,p,e2,735984001,A plan\n",
            "observations.csv": "DATE,PATIENT,ENCOUNTER,CODE,VALUE,UNITS\n"
            "2019-08-01T08:00:00Z,p,e2,2339-0,99.5,mg/dL\n2019-08-01T08:00:00Z,p,e2,72166-2,Never smoked,\n",
        },
    )
    assert coded(found, "kind") == {
        ("p", "2019-05-04", "snomed", "88805009", "diagnosis"),
        ("p", "2019-08-01", "rxnorm", "313988", "drug"),
        ("p", "2019-08-01", "loinc", "2339-0", "lab"),
        ("p", "2019-08-01", "loinc", "72166-2", "lab"),
    }
    assert people(found) == [("p", "M", date(1961, 7, 8), date(2020, 1, 2))]
    assert "88805009" in stablerisk.load_study(tmp_path / "study.yaml").cohort.outcome.codes


def test_mimic3(engines, tmp_path):
    billed = "ROW_ID,SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n"
    found = ingested(
        tmp_path,
        {
            "PATIENTS.csv": "ROW_ID,SUBJECT_ID,GENDER,DOB,DOD\n1,5,M,1851-06-07 00:00:00,\n",
            "ADMISSIONS.csv": "ROW_ID,SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DIAGNOSIS\n"
            "1,5,77,2151-06-07 03:00:00,2151-06-12 15:00:00,SEPSIS\n",
            "DIAGNOSES_ICD.csv": billed + "1,5,77,2,V4581\n2,5,77,1,0389\n",
            "PROCEDURES_ICD.csv": billed + "1,5,77,1,3893\n",
            "D_ICD_DIAGNOSES.csv": "ROW_ID,ICD9_CODE,SHORT_TITLE\n1,4280,CHF NOS\n",
        },
    )
    assert coded(found, "setting", "admitted") == {
        ("5", "2151-06-12", system, code, "inpatient", date(2151, 6, 7))
        for system, code in (("icd9cm", "0389"), ("icd9cm", "V4581"), ("icd9proc", "3893"))
    }
    assert ("5", "2151-06-12", "icd9cm", "0389", 1) in coded(found, "position")
    assert stablerisk.load_study(tmp_path / "study.yaml").cohort.design.each


MEMBERS = "member_id,sex,dob\nm1,F,1950-01-31\nm2,M,1960-12-30\n"


def test_other_tables_are_mapped_by_their_values(engines, tmp_path):
    found = ingested(
        tmp_path,
        {
            "members.csv": MEMBERS,
            "doctors.csv": "id,gender\n1,F\n2,M\n",
            "coverage.csv": "member_id,start_date,end_date\nm1,2016-01-01,2016-12-31\nm2,2016-01-01,2016-12-31\n",
            "claims.csv": "id,patient_id,member_id,update_date,paid_date,service_date,zip_code,dx1,dx2,cpt_code,pos\n"
            "1,x,m1,2020-01-01,2016-04-01,2016-03-02,42800,I50.9,E11.9,99213,11\n"
            "2,y,m2,2020-01-01,2016-06-01,2016-05-02,25000,I10,,99284,23\n",
        },
    )
    assert coded(found, "setting", "known_on") == {
        ("m1", "2016-03-02", "icd10cm", "I509", "outpatient", date(2016, 4, 1)),
        ("m1", "2016-03-02", "icd10cm", "E119", "outpatient", date(2016, 4, 1)),
        ("m1", "2016-03-02", "cpt", "99213", "outpatient", date(2016, 4, 1)),
        ("m2", "2016-05-02", "icd10cm", "I10", "emergency", date(2016, 6, 1)),
        ("m2", "2016-05-02", "cpt", "99284", "emergency", date(2016, 6, 1)),
    }
    assert [row[:2] for row in people(found)] == [("m1", "F"), ("m2", "M")]
    assert stablerisk.load_study(tmp_path / "study.yaml").source.follow_up.file == "coverage.csv"


@pytest.mark.parametrize(
    ("files", "blank"),
    [
        ({"claims.csv": "member_id,date,dx\nz1,2016-01-02,I10\nz2,2016-01-02,I10\n"}, "events.0.subject"),
        ({"claims.csv": "member_id,date,dx\nm1,winter,I10\n"}, "events.0.date"),
        ({"claims.csv": "member_id,date_a,date_b,dx\nm1,2016-01-02,2016-03-04,I10\n"}, "events.0.date"),
        ({"claims.csv": "member_id,admit_date,dx\nm1,2016-01-02,I10\n"}, "events.0.date"),
        ({"claims.csv": "member_id,date,icd_code\nm1,2016-01-02,ZZ-1\n"}, "events.0.system"),
        ({"claims.csv": "member_id,date,code\nm1,2016-01-02,60614\n"}, "events.0.kind"),
        ({"claims.csv": "member_id,date,dx,visit_type\nm1,2016-01-02,I10,B\n"}, "events.0.settings"),
        (
            {"claims.csv": "member_id,date,dx\nm1,2016-01-02,I10\n", "members.csv": "member_id,sex\nm1,1\nm2,2\n"},
            "subjects.male",
        ),
    ],
)
def test_what_the_files_do_not_tell_is_left_blank_and_stops_the_study(tmp_path, files, blank):
    started = start(tmp_path, {"members.csv": MEMBERS} | files)
    assert f"source.{blank}" in started["blanks"]
    with pytest.raises(InputError, match=f"source.{blank}: is blank"):
        stablerisk.load_study(started["study"])


def test_a_survey_keeps_its_settings_versions_and_follow_up(public_data, tmp_path):
    source = stablerisk.load_study(stablerisk.init(public_data / "meps", tmp_path / "study.yaml")["study"]).source
    assert [(each.file, each.system_column or None, each.setting) for each in source.events] == [
        ("conditions.parquet", "system", None),
        ("diagnoses.parquet", "system", "setting"),
        ("visits.parquet", None, "setting"),
    ]
    assert (source.follow_up.start, source.follow_up.end, source.subjects.birth_year) == ("start", "end", "birth_year")


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("synpuf_all_files", "synpuf"),
        ("mimic4", "mimic4"),
        ("mimic4_meds", "meds"),
        ("omop_synpuf", "omop"),
        ("omop_synthea", "omop"),
    ],
)
def test_a_standard_format_is_recognised(public_data, tmp_path, folder, expected):
    started = stablerisk.init(public_data / folder, tmp_path / "study.yaml")
    assert stablerisk.load_study(started["study"]).source.format == expected


def test_the_path_is_relative_only_if_the_files_can_move_with_the_study(tmp_path):
    files = write_files(tmp_path / "files", {"outpat.csv": "ENROLID,SVCDATE,DX1\n1,2014-01-02,4280\n"})
    for out, path in (("study.yaml", "files"), ("elsewhere/study.yaml", files)):
        stablerisk.init(files, tmp_path / out)
        assert f'path: "{path}"' in (tmp_path / out).read_text()
