"""Monitoring, repairs from follow-up that has not matured, approval and work lists."""

import json
import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner
from upath import UPath

import stablerisk
from benchmarks.stepped_claims import CHANGE, SteppedClaims
from stablerisk import InputError
from stablerisk.cli import terminal
from stablerisk.cli.commands import app
from stablerisk.ray_training.data.histories import Histories
from stablerisk.ray_training.data.recoding import recode
from stablerisk.ray_training.monitoring.figures import binned_auroc
from stablerisk.ray_training.monitoring.level import Series, present_level
from stablerisk.ray_training.monitoring.outcomes import level_despite_late_claims
from stablerisk.serving import alerts, volume
from stablerisk.serving.acknowledgements import AlertLog
from stablerisk.serving.crosswalk_edits import carried_over, edited_crosswalk, with_earlier_changes
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.days import day_number, first_of_month
from stablerisk.shared.stages.contest import ContestResult
from stablerisk.shared.stages.drift import Change, CrosswalkResult, Move
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.monitoring import Accuracy, GroupHealth, MonitorResult, Scores, Volume, VolumeResult
from stablerisk.shared.storage.workspace import Workspace
from tests.commands.clinic import clinic_study, write_clinic
from tests.ray_training.rows import codes_named
from tests.studies import make_study, read

BEFORE = "2016-03-01"
AFTER = "2016-08-01"
DESIGN = {"kind": "landmark", "every_months": 6, "horizon_days": 180}


def study_of(folder="claims", **changes):
    return make_study(folder, {"cohort.design": DESIGN, "features.derived": []} | changes)


@pytest.fixture(scope="module")
def first(engines, tmp_path_factory):
    """With seasons and late claims, the hazard doubles in April 2016. Returns the true risks too."""
    root = tmp_path_factory.mktemp("monitored")
    claims = SteppedClaims(8000, rise=2, lag_days=30, base_hazard=6)
    claims.write(root / "claims")
    return root, claims.true_risk(CHANGE), stablerisk.retrain(study_of(root / "claims"), BEFORE, root / "workspace")


@pytest.fixture
def served(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first[0], tmp_path / "moved"))
    return study_of()


def kinds(health):
    return [alert["kind"] for alert in health["alerts"]]


def test_seasons_and_late_claims_raise_no_alert(first):
    health = first[2]["monitor"]
    assert not health["alerts"] and health["level"]["ratio"]["value"] == pytest.approx(1, abs=0.1)
    # A claim of January is paid by March 1st with this chance.
    paid = np.mean(1 - np.exp(-np.arange(31, 62) / 30))
    assert health["volume"][1]["months"][-2]["completion"] == pytest.approx(paid, abs=0.04)
    assert health["volume"][1]["months"][-2]["ratio"] == pytest.approx(1, abs=0.1)


def test_a_rise_is_alerted_and_repaired_before_any_of_its_labels_mature(first, served):
    Path("study.yaml").write_text(yaml.safe_dump(served.dump()))
    done = CliRunner().invoke(app, ["monitor", "study.yaml", "--as-of", AFTER, "--json"])
    found = json.loads(done.stdout)
    assert (done.exit_code, kinds(found)) == (3, ["outcome"])
    assert found["alerts"][0]["since"] == "2016-04-01" and "are too low" in Path(found["report"]).read_text()
    claims = pd.read_parquet("claims/outpatient.parquet").query("DX1 == '4280' and PDDATE <= @AFTER")
    onsets = claims.groupby("ENROLID").SVCDATE.min().dt.to_period("M").value_counts()
    assert {each["month"]: each["observed"] for each in found["outcomes"]}["2016-05-01"] == onsets["2016-05"]

    assert CliRunner().invoke(app, ["retrain", "study.yaml", "--as-of", AFTER, "--fail-on-alert"]).exit_code == 3
    assert CliRunner().invoke(app, ["monitor", "study.yaml", "--as-of", AFTER]).exit_code == 0
    history = stablerisk.history(served)
    assert history["history"][-1]["figures"]["alerts"] == ["outcome"]
    assert "observed/expected" in terminal.describe("history", history)
    assert "2016-04" in Path(history["model"], "card.html").read_text()
    # The labels that mature next are mostly from before the rise, and must not undo the repair.
    stablerisk.retrain(served, "2016-11-01")
    risks = read(stablerisk.score(served, "2016-11-01")["predictions"])
    assert risks.probability.mean() == pytest.approx(first[1][risks.subject_id].mean(), rel=0.15)


def test_nothing_paid_after_the_date_is_seen(first, served):
    claims = pd.read_parquet("claims/outpatient.parquet")
    claims.assign(DX1=claims.DX1.mask(claims.PDDATE > BEFORE, "4280")).to_parquet("claims/outpatient.parquet")
    found = stablerisk.monitor(served, BEFORE)
    for key in ("level", "outcomes", "accuracy", "scores", "groups", "volume"):
        assert found[key] == first[2]["monitor"][key]


def test_missing_claims_are_alerted_and_lower_no_risk_until_someone_acknowledges_them(served):
    claims = pd.read_parquet("claims/outpatient.parquet")
    claims[(claims.SVCDATE < "2016-02-01") | (claims.ENROLID % 8 == 0)].to_parquet("claims/outpatient.parquet")
    run = stablerisk.retrain(served, AFTER)
    assert kinds(run["monitor"])[:2] == ["volume", "outcome"] and run["action"] == "kept"
    assert run["monitor"]["alerts"][0]["since"] == "2016-02-01"

    assert any("raised an alert. Claims in" in each for each in stablerisk.score(served, AFTER)["warnings"])

    Path("study.yaml").write_text(yaml.safe_dump(served.dump()))
    done = CliRunner().invoke(app, ["acknowledge", "study.yaml", "--note", "A region was sold."])
    assert done.exit_code == 0 and "Claims in" in done.stdout
    assert {each["note"] for each in stablerisk.history(served)["acknowledgements"]} == {"A region was sold."}
    done = CliRunner().invoke(app, ["retrain", "study.yaml", "--as-of", "2016-08-15", "--fail-on-alert", "--json"])
    run = json.loads(done.stdout)
    assert done.exit_code == 0 and run["monitor"]["alerts"][0]["acknowledged"] == AFTER
    assert run["contest"]["risk_ratio"] < 0.5


def test_an_acknowledgement_covers_only_the_change_that_was_shown(tmp_path):
    day = date(2016, 6, 1)
    fall = alerts.Alert("volume", date(2016, 2, 1), "", "", {"fewer claims: drugs": 2})
    log = AlertLog.of(Workspace(tmp_path), "line")
    with pytest.raises(InputError, match="Run `monitor` first"):
        log.acknowledge(None, "")
    log.record_look([fall], day)
    for kind, message in {"outcome": "no outcome alert", "weather": "--kind must be"}.items():
        with pytest.raises(InputError, match=message):
            log.acknowledge(kind, "")
    log.acknowledge("volume", "")
    later = [
        replace(fall, sizes={"fewer claims: drugs": 2.2}),
        replace(fall, sizes={"fewer claims: drugs": 3}),
        replace(fall, sizes=fall.sizes | {"fewer claims: labs": 2}),
        replace(fall, since=date(2016, 9, 1)),
    ]
    marked = AlertLog.of(Workspace(tmp_path), "line").marked(later, date(2017, 1, 1))
    assert [each.acknowledged for each in marked] == [day, None, None, None]


def test_a_fall_in_outcomes_by_more_than_half_puts_the_data_in_doubt_until_it_is_acknowledged():
    def is_in_doubt(ratio, acknowledged=None):
        (alert,) = alerts.after_contest(
            [], ContestResult(winner="retrained", reason="", risk_ratio=ratio), CHANGE, False
        )
        return alerts.puts_data_in_doubt([replace(alert, acknowledged=acknowledged)])

    assert is_in_doubt(0.3) and not (is_in_doubt(0.7) or is_in_doubt(3) or is_in_doubt(0.3, CHANGE))


@pytest.mark.parametrize(("ratio", "is_told"), [(1.53, True), (0.8, True), (1.03, False)])
def test_a_promotion_that_moves_the_level_is_an_alert_of_its_own(ratio, is_told):
    contest = ContestResult(winner="retrained", reason="", risk_ratio=ratio)
    found = alerts.after_contest([], contest, CHANGE, waits=False)
    assert [f"{ratio:.2f} times" in alert.what for alert in found if alert.kind == "outcome"] == [True] * is_told


@pytest.mark.parametrize(
    ("last_complete", "incomplete", "is_off"), [(110, 110, True), (110, 195, False), (200, 110, False)]
)
def test_a_fall_must_show_in_complete_months_and_last(last_complete, incomplete, is_off):
    months = np.arange(41)
    observed = np.select([months < 36, months < 38], [200, last_complete], incomplete)
    series = Series(months, observed, np.full(41, 200.0), np.zeros(41))
    assert level_despite_late_claims(series, months < 38, None)[0].is_off == is_off


def test_a_first_model_says_that_its_level_was_moved(served):
    run = stablerisk.retrain(study_of(name="another line"), AFTER)
    assert kinds(run["monitor"]) == ["outcome"] and run["monitor"]["alerts"][0]["since"] == str(CHANGE)


@pytest.mark.parametrize("effect", ["new_effect", "seasonal_effect"])
def test_a_new_risk_factor_is_learned_before_its_labels_mature_and_a_season_s_is_not(engines, tmp_path, effect):
    claims = SteppedClaims(12_000, lag_days=10, base_hazard=5, **{effect: 8})
    claims.write(tmp_path / "claims")
    study = study_of(tmp_path / "claims", **{"cohort.design": DESIGN | {"start": "2014-01-01"}})
    stablerisk.retrain(study, BEFORE, tmp_path)
    # The latest matured date is July 2015, whose horizon ended long before the change.
    run = stablerisk.retrain(study, "2016-07-20", tmp_path)
    assert run["judged_from"] == "2015-07-01"
    assert (run["contest"]["winner"] == "updated") == (effect == "new_effect")
    if effect == "seasonal_effect":
        return
    old, new = (read(stablerisk.score(study, day, tmp_path)["predictions"]) for day in ("2016-07-19", "2016-07-20"))
    errors = [
        ((each.probability - claims.true_risk(CHANGE)[each.subject_id].to_numpy()) ** 2).mean() for each in (old, new)
    ]
    assert errors[1] < errors[0] / 2 and "then fine-tuned" in Path(run["model"], "card.html").read_text()


def test_drift_says_what_a_change_of_coding_does_to_the_scores(served):
    claims = pd.read_parquet("claims/outpatient.parquet")
    claims.loc[(claims.DX1 == "25000") & (claims.SVCDATE >= "2014-07-01"), "DX1"] = "7242"
    claims.to_parquet("claims/outpatient.parquet")
    found = stablerisk.drift(served)
    effect = found["changes"][0]["effect"]
    assert (effect["change"], found["model"]) == ("2014-07-01", stablerisk.history(served)["model"])
    model = stablerisk.load_model(found["model"])
    events, subjects = read(found["events"]), read(found["subjects"])
    for side in ("before", "after"):
        day = effect["step"][side]
        ill = events.subject_id[(events.code == "4280") & (events.known_on.astype(str) <= day)]
        risks = model.predict(events, subjects, day)
        risks = risks[~risks.subject_id.isin(ill)]
        assert effect["step"][f"mean_{side}"] == pytest.approx(risks.probability.mean(), rel=0.01)
    assert effect["step"]["unknown_after"] > 0.1 and effect["odds_ratios"]["E11"] > 2
    assert "lower than usual" in effect["in_words"] and "lower than usual" in Path(found["report"]).read_text()
    assert "No model has been fitted" in stablerisk.drift(study_of(name="unfitted"))["warnings"][-1]


def test_a_winner_can_wait_for_approval(served):
    study = study_of(**{"retrain.approval": True})
    run = stablerisk.retrain(study, AFTER)
    assert run["action"] == "proposed" and run["candidate"] != run["model"] == stablerisk.history(study)["model"]
    assert stablerisk.prune(study, keep=0)["pruned"] == []
    assert stablerisk.approve(study)["model"] == run["candidate"]
    with pytest.raises(InputError, match="No model is waiting"):
        stablerisk.approve(study)
    assert stablerisk.rollback(study)["model"] == run["model"]


def test_a_coder_s_crosswalk_goes_on_to_the_challengers(engines, tmp_path):
    def retrained(day, **changes):
        study = clinic_study(tmp_path / "claims", train__method="crosswalk", features__derived=[], **changes)
        run = stablerisk.retrain(study, day, tmp_path)
        result = json.loads(
            max(tmp_path.glob("contest/*/done.json"), key=lambda path: path.stat().st_mtime).read_text()
        )
        return UPath(run["model"]), [move["code"] for move in result["result"]["procedure"]["crosswalk"] or []]

    write_clinic(tmp_path / "claims")
    table = "kind,system,code,predecessor,share\ndiagnosis,icd9cm,{},272.4,1\n"
    (tmp_path / "own.csv").write_text(table.format(4659))
    model, _ = retrained("2014-01-15", train__crosswalk=str(tmp_path / "own.csv"), shift={"date": "2013-06-01"})
    assert edited_crosswalk(model, 3) is None
    (model / "crosswalk.csv").write_text(table.format(7242))
    assert retrained("2014-02-15")[1] == ["7242"]


def test_each_change_of_coding_applies_from_its_own_date(tmp_path):
    def table(day, code):
        move = Move(kind="diagnosis", system="local", code=code, predecessor="diagnosis:local:c0", share=1)
        return CrosswalkResult(date=day, moves=[move])

    first, second = table(date(2015, 1, 1), "c1"), table(date(2016, 1, 1), "c2")
    changes = [Change(date=each.date, score=9, kinds=["coding"], codes=[]) for each in (first, second)]
    asked = []
    pipeline = SimpleNamespace(crosswalk=lambda *days: asked.append(days) or first)
    merged = with_earlier_changes(second, changes, pipeline)
    assert asked == [(first.date, date(2015, 12, 31))]
    # A coder deleted the first change's only row.
    assert carried_over(first.model_copy(update={"moves": []}), merged) == second

    (tmp_path / "crosswalk.csv").write_bytes(Crosswalk(merged.date, merged.moves).as_csv())
    crosswalk = Crosswalk.from_csv(UPath(tmp_path / "crosswalk.csv"), merged.date, 3)
    days = np.repeat([day_number(date(year, 6, 1)) for year in (2014, 2015, 2016)], 2)
    histories = Histories.from_entries(codes_named(3), np.zeros(6, int), days, np.array([1, 2] * 3))
    names = [f"diagnosis:local:c{number}" for number in range(3)]
    read_as = recode(histories, [(name,) for name in names], names, crosswalk)
    assert read_as.toarray().tolist() == [[0, 1, 1], [1, 0, 1], [2, 0, 0]]


def test_rows_with_dates_of_their_own_are_monitored_without_enrolment(engines, tmp_path):
    (write_clinic(tmp_path / "claims") / "enrolment.csv").unlink()
    design = {"kind": "landmark", "index": {"icd9": ["4659"]}, "each": True, "horizon_days": 180}
    changes = {"cohort.design": design, "features": {"derived": [], "demographics": []}, "cohort.min_history_days": 0}
    health = stablerisk.retrain(make_study(tmp_path / "claims", changes), "2014-10-15", tmp_path)["monitor"]
    assert {each["date"][5:] for each in health["scores"]} == {"01-01", "04-01", "07-01", "10-01"}
    assert "outcome" not in kinds(health) and health["level"]["ratio"]["value"] == pytest.approx(1, abs=0.2)


def test_a_work_list_of_a_blend(engines, tmp_path):
    SteppedClaims(2500, lag_days=0, base_hazard=6).write(tmp_path / "claims")
    for path in (tmp_path / "claims").iterdir():
        table = pd.read_parquet(path)
        table.assign(ENROLID="=" + table.ENROLID.astype(str)).to_parquet(path)
    changes = {"cohort.design": DESIGN, "train": {"method": "none"}}
    found = stablerisk.score(make_study(tmp_path / "claims", changes), BEFORE, tmp_path, 0.02, tmp_path / "list.csv")
    listed = pd.read_csv(found["work_list"])
    assert list(listed) == ["subject_id", "probability", "rank", "reason_1", "reason_2", "reason_3"]
    assert listed["rank"].to_list() == list(range(1, int(np.ceil(0.02 * found["rows"])) + 1))
    np.testing.assert_allclose(
        listed.probability, read(found["predictions"]).probability.nlargest(len(listed)), rtol=1e-3
    )
    assert listed.subject_id.str.startswith("'=").all()
    assert listed.reason_1.str.contains(r"Type 2 diabetes mellitus \(E11\), last recorded in \w+ 201").mean() > 0.9


@pytest.mark.parametrize(("top", "out"), [(2, "list.csv"), (0, "list.csv"), (0.02, None), (0.02, "study.yaml")])
def test_a_work_list_needs_a_share_and_a_csv_file(tmp_path, top, out):
    with pytest.raises(InputError, match="--top|--out"):
        stablerisk.score(study_of(), BEFORE, tmp_path, top, out)


@pytest.mark.parametrize(("rise", "known_step"), [(1, None), (1.5, None), (0.6, None), (1, 26)])
def test_the_level_is_apart_from_the_season_and_from_an_earlier_step(rise, known_step):
    months = np.arange(39)
    mean = np.where(months % 12 < 6, 1200, 800) * np.where(months < 26, 0.7, 1) * np.where(months < 36, 1, rise)
    counts = np.random.default_rng(0).poisson(mean)
    found = present_level(Series(months, counts, np.full(39, 1000.0), np.zeros(39)), known_step)
    assert np.exp(found.log_ratio) == pytest.approx(rise, rel=0.06)
    assert (found.is_off, found.since) == ((True, 36) if rise != 1 else (False, 27))


def test_the_binned_auroc_is_scikit_learn_s():
    rng = np.random.default_rng(0)
    risk = rng.beta(1, 12, 5000)
    label = rng.random(5000) < risk
    bins = np.round(logit(risk) / 0.02).astype(int) + 1000
    found = binned_auroc(np.bincount(bins, label), np.bincount(bins, ~label), (label.sum(), (~label).sum()))
    assert found.value == pytest.approx(roc_auc_score(label, risk), abs=1e-3)


def test_the_other_alerts_say_since_when():
    def estimate(value, reach):
        return Estimate(value=value, low=value - reach, high=value + reach)

    days = [date(2015, 1, 1), date(2015, 7, 1), date(2016, 1, 1), date(2016, 7, 1)]
    counts = {"cases": 99, "others": 999, "observed": 0.1, "predicted": 0.1}
    group = {"by": "sex", "group": "F", "scores": None, "accuracy": None, "people_with_outcome": 99, "ratio": None}
    calendar = [first_of_month(540 + month) for month in range(24)]
    # One late month of a file without paid dates.
    late = Volume(by="file", name="drugs", claims=[900] * 23 + [100], known_a_year_ago=[900] * 12 + [0] * 12)
    trends = volume.trends(VolumeResult(months=calendar, members=[0] * 24, series=[late]), date(2016, 11, 30))

    def alerted(moved):
        scores = [
            Scores(
                date=day, people=999, mean=0.1 + x, percentiles=[0, 0.1, 0.2], shift=4 * x, visits=1, unknown_share=x
            )
            for day, x in zip(days, [0, 0, moved, moved], strict=True)
        ]
        aurocs = zip(days, [0.75, 0.75, 0.75, 0.75 - moved], strict=True)
        health = MonitorResult(
            scores=scores,
            accuracy=[Accuracy(date=day, auroc=estimate(auroc, 0.03), **counts) for day, auroc in aurocs],
            groups=[GroupHealth(change=estimate(1 + 6 * moved, 0.2), changed_since=days[1], **group)],
        )
        found = [*alerts.of_volume(trends), *alerts.of_model(health, [], days[1], days[-1], False)]
        return {alert.kind: alert.since for alert in found}

    assert alerted(0.01) == {}
    began = date(2015, 7, 2)
    assert alerted(0.1) == {"accuracy": days[3], "codes": began, "scores": days[2], "group": days[1]}
