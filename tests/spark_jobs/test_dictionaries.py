"""Each reader follows its format's dictionary: settings, positions, stays, amounts and what is no finding."""

from datetime import date

import pytest

from stablerisk.shared.errors import InputError
from tests.spark_jobs.sources import read_source
from tests.studies import write_files


def march(day):
    return date(2015, 3, day)


def test_marketscan_outpatient_lines(tmp_path):
    text = """ENROLID,SVCDATE,PDDATE,DX1,DX2,PROC1,PROCTYP,STDPLAC,REVCODE,NETPAY
1,2015-03-01,2015-03-20,4019,25000,99213,1,11,,80.5
2,2015-03-01,,,,450,3,22,0450,10
3,2015-03-01,,,,100,1,23,,-10
4,2015-03-01,,,,8154,*,21,,0
"""
    found = read_source(write_files(tmp_path, {"outpat.csv": text}))
    assert found.of("subject_id", "system", "code", "position") == [
        ("1", "cpt", "99213", 1),
        ("1", "icd9cm", "25000", 2),
        ("1", "icd9cm", "4019", 1),
        ("2", "revenue", "0450", 1),
        ("3", "cpt", "00100", 1),
        ("4", "icd9proc", "8154", 1),
    ]
    assert found.claims.select("setting", "paid_on", "amount", "status").rows() == [
        ("outpatient", march(20), 80.5, None),
        ("emergency", None, 10, None),
        ("emergency", None, -10, "reversal"),
        ("outpatient", None, 0, None),
    ]


ADMISSIONS = """ENROLID,ADMDATE,DISDATE,DAYS,PDX,DX1,DSTATUS,TOTPAY
1,2015-03-01,2015-03-10,,4280,4019,01,1000
2,2015-03-01,,3,,4019,20,500
"""


def test_marketscan_stays_and_deaths(tmp_path):
    found = read_source(write_files(tmp_path, {"ccaei151.csv": ADMISSIONS}))
    assert found.of("subject_id", "code", "position", "setting", "claim_start", "date") == [
        ("1", "4019", 2, "inpatient", march(1), march(10)),
        ("1", "4280", 1, "inpatient", march(1), march(10)),
        ("2", "4019", 1, "inpatient", march(1), march(4)),
    ]
    assert found.people.select("subject_id", "death_date").rows() == [("2", march(4))]


@pytest.mark.parametrize("tables", ["i", "s", "f", "is", "if", "isf"])
def test_marketscan_counts_a_stay_s_payment_once(tmp_path, tables):
    files = {
        "i": ADMISSIONS,
        "s": "ENROLID,SVCDATE,DISDATE,DX1,PAY\n1,2015-03-01,2015-03-10,4280,1000\n2,2015-03-01,2015-03-04,4019,500\n",
        "f": "ENROLID,SVCDATE,TSVCDAT,DX1,BILLTYP,NETPAY\n1,2015-03-01,2015-03-10,4280,111,1500\n",
    }
    claims = read_source(write_files(tmp_path, {f"ccae{table}151.csv": files[table] for table in tables})).claims
    assert claims["amount"].sum() == 1500
    assert set(claims.select("setting", "claim_start").rows()) == {("inpatient", march(1))}


def test_marketscan_placeholders_are_no_lab_results(tmp_path):
    text = """ENROLID,SVCDATE,LOINCCD,RESULT,RESLTCAT,REFLOW,REFHIGH
1,2015-03-01,1742-6,0,POS,7,40
2,2015-03-01,1742-6,-999999.99999,,7,40
3,2015-03-01,1742-6,0,,7,40
4,2015-03-01,1742-6,20,,0,0
"""
    assert read_source(write_files(tmp_path, {"lab.csv": text})).of("subject_id", "value", "level") == [
        ("1", None, "positive"),
        ("2", None, ""),
        ("3", 0, "low"),
        ("4", 20, ""),
    ]


def test_marketscan_time_without_drug_capture_is_not_observed_beside_drug_files(tmp_path):
    flags = ",".join(f"ENRIND{month}" for month in range(1, 13))
    files = {
        "enrol.csv": "ENROLID,DTSTART,DTEND,RX\n1,2015-03-01,2015-03-31,0\n",
        "annual.csv": f"ENROLID,YEAR,RX,{flags}\n2,2015,1,0,0,1,0,0,0,0,0,0,0,1,1\n",
    }
    observed = [("2", march(1), march(31)), ("2", date(2015, 11, 1), date(2015, 12, 31))]
    assert sorted(read_source(write_files(tmp_path, files)).enrolment.rows()) == [("1", march(1), march(31)), *observed]
    found = read_source(write_files(tmp_path, {"drug.csv": "ENROLID,SVCDATE,NDCNUM\n2,2015-03-01,2322730\n"}))
    assert sorted(found.enrolment.rows()) == observed
    assert found.of("code") == [("00002322730",)]


def test_synpuf(tmp_path):
    files = {
        "2008_Beneficiary.csv": "DESYNPUF_ID,BENE_BIRTH_DT,BENE_SEX_IDENT_CD,BENE_HI_CVRAGE_TOT_MONS,"
        "BENE_HMO_CVRAGE_TOT_MONS\na,19300101,1,12,0\nb,19300101,1,12,12\nc,19300101,1,12,10\n",
        "Inpatient.csv": "DESYNPUF_ID,CLM_ADMSN_DT,CLM_THRU_DT,CLM_PMT_AMT,ADMTNG_ICD9_DGNS_CD,ICD9_DGNS_CD_1\n"
        "a,20150301,20150305,-60,7865,4280\n",
        "Carrier.csv": "DESYNPUF_ID,CLM_THRU_DT,ICD9_DGNS_CD_1,HCPCS_CD_1,LINE_NCH_PMT_AMT_1,LINE_NCH_PMT_AMT_2,"
        "LINE_PRCSG_IND_CD_1\nb,20150301,,99283,10,20,A\nc,20150301,4019,,0,0,D\n",
    }
    found = read_source(write_files(tmp_path, files), "synpuf")
    assert found.enrolment.select("subject_id", "end").rows() == [("a", date(2008, 12, 31)), ("c", date(2008, 2, 29))]
    assert found.of("subject_id", "code", "position", "setting", "claim_start", "amount", "status") == [
        ("a", "4280", 1, "inpatient", march(1), -60, None),
        ("a", "7865", 0, "inpatient", march(1), -60, None),
        ("b", "99283", 0, "emergency", None, 30, None),
        ("c", "4019", 1, "outpatient", None, 0, "denied"),
    ]


PERSON = {"person.csv": "person_id,gender_concept_id,year_of_birth,sex_at_birth_concept_id\n1,0,1950,45878463\n"}
CONDITIONS = "person_id,condition_start_date,condition_concept_id,condition_source_value"


def omop(folder, **tables):
    return read_source(write_files(folder, PERSON | {f"{name}.csv": text for name, text in tables.items()}), "omop")


def test_an_omop_source_value_is_icd_only_if_that_code_exists(tmp_path):
    found = omop(
        tmp_path,
        concept='concept_id\tconcept_name\tvocabulary_id\tconcept_code\n5\t"a\tSNOMED\t55\n6\t5" b\tCPT4\t42801\n',
        condition_occurrence=f"{CONDITIONS}\n1,2015-03-01,5,C10FJ\n1,2015-03-02,0,42801\n1,2015-03-03,5,428.0\n",
        observation="person_id,observation_date,observation_concept_id,observation_source_value\n"
        "1,2015-03-04,0,Z95.1\n1,2015-03-05,0,V4581\n1,2015-03-06,6,42821\n",
        procedure_occurrence="person_id,procedure_date,procedure_concept_id,procedure_source_value\n"
        "1,2015-03-07,0,02100Z9\n",
    )
    assert [event[1:] for event in found.of("date", "kind", "system", "code")] == [
        ("diagnosis", "snomed", "55"),
        ("diagnosis", "local", "42801"),
        ("diagnosis", "icd9cm", "4280"),
        ("diagnosis", "icd10cm", "Z951"),
        ("diagnosis", "icd9cm", "V4581"),
        ("other", "cpt", "42801"),
        ("procedure", "icd10pcs", "02100Z9"),
    ]
    assert found.people["sex"].to_list() == ["F"]


def test_a_bad_row_of_a_look_up_table_stops_the_run(tmp_path):
    with pytest.raises(InputError, match=r"concept\.csv has a row that cannot be read"):
        omop(tmp_path, concept="concept_id,vocabulary_id,concept_code\n5,SNOMED\n", condition_occurrence=CONDITIONS)


def test_omop_statuses_results_and_visits(tmp_path):
    found = omop(
        tmp_path,
        condition_occurrence=f"{CONDITIONS},condition_status_concept_id,condition_status_source_value\n"
        "1,2015-03-01,0,I50.9,32902,\n1,2015-03-02,0,I50.9,32899,\n1,2015-03-03,0,I50.9,0,Rule out\n",
        measurement="person_id,measurement_date,measurement_concept_id,value_as_number,operator_concept_id,"
        "unit_concept_id,value_as_concept_id\n1,2015-03-04,7,15,4171756,8753,0\n1,2015-03-05,7,,,,9191\n",
        visit_occurrence="person_id,visit_occurrence_id,visit_concept_id,visit_start_date,visit_end_date\n"
        "1,1,262,2015-03-06,2015-03-07\n1,2,32037,2015-03-06,2015-03-08\n1,3,9202,2015-03-09,2015-03-20\n",
    )
    assert [event[1:] for event in found.of("date", "kind", "position", "comparator", "unit", "level", "setting")] == [
        ("diagnosis", 1, None, None, "", None),
        *[("other", 0, None, None, "", None)] * 2,
        ("lab", 0, "<", "mmol/L", "", None),
        ("lab", 0, None, None, "positive", None),
        *(("encounter", 0, None, None, "", setting) for setting in ("emergency", *["inpatient"] * 2, "outpatient")),
    ]


def test_mimic_blood_pressures_and_bounds(tmp_path):
    files = {
        "patients.csv": "subject_id,gender,anchor_age,anchor_year\n1,F,60,2150\n",
        "admissions.csv": "subject_id,hadm_id,admittime,dischtime\n",
        "omr.csv": "subject_id,chartdate,result_name,result_value\n1,2150-01-01,BP,120/70\n1,2150-01-01,BMI,22\n",
        "labevents.csv": "subject_id,itemid,charttime,value,valuenum\n1,5,2150-01-01 10:00:00,<15,\n",
    }
    assert read_source(write_files(tmp_path, files), "mimic4").of("code", "value", "comparator") == [
        ("5", 15, "<"),
        ("BMI", 22, None),
        ("BP diastolic", 70, None),
        ("BP systolic", 120, None),
    ]


@pytest.mark.parametrize("stay", ["", "7"])
def test_meds_pairs_admissions_with_discharges_across_pieces(tmp_path, monkeypatch, stay):
    rows = [
        (1, "ED_REGISTRATION", ""),
        (2, "HOSPITAL_ADMISSION//URGENT", stay),
        (5, "HOSPITAL_DISCHARGE//HOME", stay),
        (5, "DIAGNOSIS//ICD//9//4280", stay),
        (7, "DIAGNOSIS//ICD//9//4019", ""),
        (9, "HOSPITAL_ADMISSION//URGENT", stay * 2),
    ]
    lines = [f"{subject},2015-03-0{day},{code},{visit}\n" for subject in (1, 2, 3) for day, code, visit in rows]
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.blocks.BLOCK_BYTES", 100)
    found = read_source(write_files(tmp_path, {"data.csv": "subject_id,time,code,hadm_id\n" + "".join(lines)}), "meds")
    assert found.claims.select("setting", "claim_start").rows() == 3 * [
        ("emergency", None),
        (None, None),
        *[("inpatient", march(2))] * 2,
        (None, None),
        ("inpatient", march(9)),
    ]


def test_a_table_s_columns(tmp_path):
    text = """id,from,to,paid,place,bill,version,dx1,dx2,hcpcs,cost,state
1,2015-03-01,2015-03-05,2015-03-30,,111,icd-9-cm,V700,4019,,"$1,200",
2,2015-03-01,,,office,,0,V700,,99213,-5,
3,2015-03-01,,,A&E,,,4019,,,7,Denied
4,2015-03-01,,,moon,,,4019,,,7,
"""
    entry = {"file": "claims.csv", "subject": "id", "date": ["to", "from"], "denied_if": {"state": "denied"}}
    care = {"setting": "place", "settings": {"a&e": "emergency"}, "bill_type": "bill", "admitted": "from"}
    events = [
        entry | care | {"code": ["dx1", "dx2"], "system": "icd", "system_column": "version", "amount": "cost"},
        entry | care | {"code": "hcpcs", "kind": "procedure", "system": "cpt", "known_on": "paid"},
    ]
    found = read_source(write_files(tmp_path, {"claims.csv": text}), "table", events=events, max_reject_share=0.3)
    assert found.of("subject_id", "system", "code", "position", "setting", "claim_start", "amount", "status") == [
        ("1", "", "", 0, "inpatient", march(1), None, None),
        ("1", "icd9cm", "4019", 2, "inpatient", march(1), 1200, None),
        ("1", "icd9cm", "V700", 1, "inpatient", march(1), 1200, None),
        ("2", "cpt", "99213", 0, "outpatient", None, None, "reversal"),
        ("2", "icd10cm", "V700", 1, "outpatient", None, -5, "reversal"),
        ("3", "", "", 0, "emergency", None, None, "denied"),
        ("3", "icd9cm", "4019", 1, "emergency", None, 7, "denied"),
    ]
    assert set(found.rejects["reason"]) == {"PLACE has a value that `settings` does not list"}
    assert found.claims["paid_on"].drop_nulls().to_list() == [march(30)]


def test_a_row_with_several_results_is_paid_once(tmp_path):
    write_files(tmp_path, {"a.csv": "id,day,smokes,bmi,bp,cost\n1,2015-03-01,y,22,120/70,9\n2,2015-03-01,n,,,4\n"})
    entry = {"file": "a.csv", "subject": "id", "date": "day", "flags": ["smokes"], "values": ["bmi", "bp"]}
    found = read_source(tmp_path, "table", events=[entry | {"amount": "cost"}])
    assert found.of("subject_id", "code", "value") == [
        ("1", "bmi", 22),
        ("1", "bp diastolic", 70),
        ("1", "bp systolic", 120),
        ("1", "smokes", None),
        ("2", "", None),
    ]
    assert found.claims["amount"].sum() == 13
