"""What the report, the card and the terminal say, and what they must not give away."""

import base64
import html
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import stablerisk
from stablerisk.cli import terminal
from tests.commands.clinic import clinic_study, write_clinic
from tests.studies import read, write_files

ONE_DATE = {"kind": "landmark", "dates": ["2013-06-01"], "horizon_days": 365}


def text_of(page):
    """With the charts' own text."""
    decoded = re.sub(r"base64,([\w+/=]+)", lambda found: base64.b64decode(found[1]).decode(), Path(page).read_text())
    return html.unescape(decoded)


def row_of(page, label):
    return re.findall("<td>(.*?)</td>", re.search(f"<tr><td>{label}</td>(.*?)</tr>", text_of(page))[1])


@pytest.fixture(scope="module")
def root(engines, tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    write_clinic(root / "claims")
    return root


def test_the_result_report_and_card_define_the_cohort_and_show_each_rule_by_year(root):
    study = clinic_study(root / "claims", cohort__exclude=[{"icd9": ["724.2", "155.0"], "count": 6}])
    found = stablerisk.train(study, root)
    events = read(found["events"])
    cases = events[(events.code == "4280") & (pd.to_datetime(events.date).dt.year == 2013)].subject_id.nunique()
    assert {"year": 2013, "version": "icd9", "subjects": cases} in found["rule_matches"][0]["by_year"]
    assert any("155" in warning for warning in found["warnings"])
    for page in (found["report"], Path(found["model"]) / "card.html"):
        assert all(sentence in text_of(page) for sentence in found["definition"])
        assert "Outcome: heart failure, ICD-9" in text_of(page) and row_of(page, "2013")[0] == str(cases)
        assert "155" in text_of(page) and "The claims lag is 0 days" in text_of(page)
    assert found["definition"][0] in terminal.describe("train", found)


def test_run_says_which_lag_it_used(root):
    found = stablerisk.run(clinic_study(root / "claims", retrain__claims_lag_days=200), root)
    assert found["claims_lag"] == {"days": 200, "why": "set by retrain.claims_lag_days", "complete_until": "2014-06-14"}
    assert found["judged_from"] == "2013-10-01"
    assert "after 2014-06-14" in text_of(found["report"])


def test_no_page_chart_table_or_model_file_holds_any_id(root):
    study = clinic_study(root / "claims")
    found = stablerisk.run(study, root)
    explained = stablerisk.explain(study, root)
    ids = set(read(found["subjects"]).subject_id)
    written = [*Path(found["model"]).glob("*.json"), *Path(found["model"]).glob("*.html"), Path(found["report"])]
    for path in [*written, *Path(explained["csv"]).iterdir()]:
        assert not ids & set(re.findall(r"(?=(\d{9}))", text_of(path)))
    assert "<svg" in text_of(found["report"])


def test_pages_and_the_terminal_use_a_reader_s_words(root):
    study = clinic_study(root / "claims", train__method="auto")
    found = stablerisk.run(study, root)
    for said in (terminal.describe("run", found), *map(text_of, (found["report"], f"{found['model']}/card.html"))):
        assert not re.search(r"test_p|method auto|auto chose|\b[01] visits|\bNone\b|\bnan\b", said)
        words = " ".join(said.split())
        assert found["verdict"]["headline"] in words
        assert all(finding["text"] in words for finding in found["verdict"]["findings"])
    assert found["risk_factors"][0]["name"] == "Type 2 diabetes mellitus (E11)"
    assert found["risk_factors"][0]["share"] == pytest.approx(0.25, abs=0.05)
    assert row_of(found["report"], r"Type 2 diabetes mellitus \(E11\)")[0] == f"{found['risk_factors'][0]['share']:.0%}"


def test_a_yearly_table_and_a_slow_start_are_no_missing_files(engines, tmp_path):
    growing = [(f"{2010 + month // 12}-{month % 12 + 1:02}-15", 8 * month + 25 * (month % 2)) for month in range(60)]
    dates = {
        "yearly.csv": [(f"{year}-12-31", 900) for year in range(2010, 2015)],
        "growing.csv": growing,
        "gap.csv": [(day, 100) for day, _ in growing if day != "2012-06-15"],
    }
    files = {
        name: "id,day,code\n" + "".join(f"{who},{day},a\n" for day, count in days for who in range(count))
        for name, days in dates.items()
    }
    events = [{"file": name, "subject": "id", "date": "day", "kind": "other", "code": "code"} for name in files]
    source = {"format": "table", "path": str(write_files(tmp_path / "tables", files)), "events": events}
    found = stablerisk.ingest(clinic_study("", source=source), tmp_path)
    assert found["warnings"] == ["gap.csv has few or no rows in 1 month, first in 2012-06. Is a file missing?"]
    assert not re.search(r"events\d", terminal.describe("ingest", found))


def test_a_few_censored_rows_cannot_be_had_by_subtraction(root, tmp_path):
    exact = stablerisk.train(clinic_study(root / "claims", cohort__design=ONE_DATE), root)
    leavers = read(exact["cohort"]).query("split == 'test_pre' and label == 0").subject_id[:7]
    enrolled = pd.read_csv(write_clinic(tmp_path / "claims") / "enrolment.csv", dtype=str)
    enrolled.loc[enrolled.ENROLID.isin(leavers), "DTEND"] = "2013-09-30"
    enrolled.to_csv(tmp_path / "claims/enrolment.csv", index=False)
    found = stablerisk.train(clinic_study(tmp_path / "claims", cohort__design=ONE_DATE), tmp_path)
    tested = found["splits"]["test_pre"]
    assert tested["censored"] == 7 and row_of(found["report"], "Outcome unknown")[-1] == "<11"
    assert row_of(exact["report"], "Rows")[-1] == str(tested["rows"])
    for page in (found["report"], Path(found["model"]) / "card.html"):
        words = re.sub(r"<img.*?>|<style>.*?</style>", "", Path(page).read_text(), flags=re.DOTALL)
        exact_counts = {
            int(each.replace(",", "")) for each in re.findall(r"(?<![Aa]bout )(?<![\d.,])\d[\d,]*\b(?!\.)", words)
        }
        totals = {tested["rows"], tested["rows"] - 7, found["attrition"][-1]["rows"]}
        assert not totals & exact_counts


def test_a_few_rejected_rows_cannot_be_had_by_subtraction(engines, tmp_path):
    with (write_clinic(tmp_path / "claims") / "outpatient_2013.csv").open("a") as file:
        file.write("731000000,4659,\n" * 3)
    found = stablerisk.train(clinic_study(tmp_path / "claims", cohort__design=ONE_DATE), tmp_path)
    assert found["quality"]["rows_rejected"] == 3
    assert row_of(found["report"], "Rejected: [^<]*") == ["<11"]
    assert row_of(found["report"], "Rows stored")[0].startswith("about ")
    assert row_of(found["report"], "Rows read[^<]*")[0].startswith("about ")


def test_a_renamed_study_s_card_has_its_name_and_keeps_what_a_person_wrote(root):
    card = Path(stablerisk.train(clinic_study(root / "claims", name="A & B", seed=3), root)["model"]) / "card.html"
    card.write_text(card.read_text().replace("To be filled in by a person.", "Ours.", 1))
    renamed = stablerisk.train(clinic_study(root / "claims", name="renamed", seed=3), root)
    assert renamed["ran"] == {}
    assert "A & B" not in text_of(card) and "Model card: renamed" in text_of(card) and "Ours." in text_of(card)
    assert json.loads(card.with_name("manifest.json").read_text())["study"]["name"] == "renamed"


def test_a_card_says_that_its_model_was_pretrained(root, tmp_path):
    matched = clinic_study(root / "claims", cohort__design={"kind": "case_control", "window_days": 90, "match_on": []})
    (tmp_path / "matched.yaml").write_text(json.dumps(matched.dump()))
    pretrain = {"study": str(tmp_path / "matched.yaml"), "finetune": False}
    found = stablerisk.train(clinic_study(root / "claims", train__pretrain=pretrain), root)
    assert re.search(r"pretrained on about \d+ rows .* only recalibrated", text_of(Path(found["model"]) / "card.html"))


def test_a_card_says_which_rows_were_left_out(root, monkeypatch):
    monkeypatch.setattr("stablerisk.ray_training.fitting.learners.sample.MOST_ROWS_A_CLASS", 1000)
    found = stablerisk.train(clinic_study(root / "claims", train__backbone="boosting", train__only={"sex": "F"}), root)
    card = text_of(Path(found["model"]) / "card.html")
    assert "boosting model took a sample" in card and "with sex F were fitted on" in card


@pytest.mark.parametrize("patients", [40, 600])
def test_the_summary_of_a_source_with_an_empty_month(engines, tmp_path, patients):
    claims = pd.read_csv(write_clinic(tmp_path / "claims", patients=patients) / "outpatient_2013.csv")
    claims[~claims.SVCDATE.str.startswith("2013-06")].to_csv(tmp_path / "claims/outpatient_2013.csv", index=False)
    said = terminal.describe("ingest", stablerisk.ingest(clinic_study(tmp_path / "claims"), tmp_path))
    assert re.search("2012-01 [▁-█]{17} [▁-█]{18} 2014-12", said)
    assert re.search("Warning: .*2013-06", said)
