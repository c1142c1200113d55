"""The verdict: that it gives the figures of the predictions, and names each fault that is planted and no other."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.ray_training.evaluation import breakdowns
from stablerisk.ray_training.evaluation.comparisons import SCORE
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.reporting.verdict import calibration, verdict
from stablerisk.reporting.verdict import evidence as evidences
from stablerisk.shared.days import day_number
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.study.model import Evaluate
from tests.commands.clinic import clinic_study, write_clinic
from tests.studies import read

JUDGE = Judge(replicates=100)


@pytest.fixture(scope="module")
def root(engines, tmp_path_factory):
    return write_clinic(tmp_path_factory.mktemp("verdict") / "claims", patients=4000).parent


@pytest.fixture(scope="module")
def clinic(root):
    with open_pipeline(clinic_study(root / "claims"), root) as pipeline:
        trained = fitting.train(pipeline).result
        return evidences.of_training(pipeline.study, pipeline.ingest.result, pipeline.cohort().result, trained)


def predictions(log_odds=lambda truth, rows: truth, people=8000, seed=0):
    """The true log odds are known, and age explains a little of them."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=people)
    truth = -2.6 + 0.5 * age + 1.3 * rng.normal(size=people)
    hashes = rng.random(people)
    rows = pd.DataFrame({"split_hash": hashes, "subject_hash": hashes, "day": 0, "weight": 1.0})
    rows["sex"] = rng.choice(["F", "M"], people)
    rows["noise"] = rng.normal(size=people)
    rows["label"] = (rng.random(people) < expit(truth)).astype(float)
    rows[SCORE + "age and sex"] = age
    return rows.assign(probability=expit(log_odds(truth, rows)))


def judged(rows):
    details = breakdowns.details(rows, Evaluate(by=("sex",)), JUDGE, {})
    return evidences.Tested(JUDGE.measure(rows), details, (date(2014, 4, 1),) * 2)


def said_of(clinic, rows, **changes):
    steady = clinic.cohort.model_copy(update={"outcome_rates": None})
    tests = changes.pop("tests", None) or {"test_post": judged(rows)}
    found = verdict(replace(clinic, tests=tests, cohort=steady, **{"by_month": []} | changes))
    return found.headline, {worry.kind: worry.text for worry in found.worries}


def test_the_verdict_gives_the_figures_of_the_latest_date(root):
    found = stablerisk.train(clinic_study(root / "claims", evaluate__capacity=0.15), root)
    rows = read(found["predictions"]).query("split == 'test_post' and weight > 0")
    label = rows.label.astype(bool)
    said = {finding["topic"]: finding["text"] for finding in found["verdict"]["findings"]}
    assert said["Outcome"] == "Heart failure, for the first time, within 180 days."
    assert f"in {rows.prediction_date.max():%B %Y}" in said["Tested on"]
    assert f"The AUROC is {roc_auc_score(label, rows.probability):.2f} (" in said["Ranking"]
    assert f"predicted {rows.probability.mean():.1%} on average, and {label.mean():.1%} had" in said["Level of risk"]


def test_true_risks_raise_no_worry(clinic):
    headline, worries = said_of(clinic, predictions())
    assert headline == "The model ranks patients better than age and sex, and its risks show no clear error."
    assert worries == {}


@pytest.mark.parametrize(
    ("log_odds", "kind", "words"),
    [
        (lambda truth, _: truth - 0.6, "risks_too_low", "risks are too low"),
        (lambda truth, _: truth + 0.6, "risks_too_high", "risks are too high"),
        (lambda truth, _: 2 * truth + 1.5, "risks_too_extreme", "too extreme"),
        (lambda truth, _: truth / 2 - 0.85, "risks_too_narrow", "too close together"),
        (lambda _, rows: rows.noise, "chance", "better than chance"),
        (lambda _, rows: rows[SCORE + "age and sex"] + rows.noise / 100, "no_better_than_simpler", "not shown"),
        (lambda _, rows: rows[SCORE + "age and sex"] + rows.noise, "worse_than_simpler", "worse than age and sex"),
        (lambda truth, rows: truth + np.where(rows.sex == "F", -0.5, 0.4), "group", "some groups"),
    ],
)
def test_a_planted_fault_is_a_worry_and_the_headline(clinic, log_odds, kind, words):
    headline, worries = said_of(clinic, predictions(log_odds))
    assert kind in worries and words in headline


def test_a_fall_from_the_earlier_dates_is_a_worry(clinic):
    worse = predictions(lambda truth, rows: 0.6 * (truth + rows.noise) - 0.85, seed=1)
    assert (
        "declined" in said_of(clinic, worse, tests={"test_pre": judged(predictions()), "test_post": judged(worse)})[1]
    )


def test_risks_that_are_right_on_average_but_wrong_of_late_are_a_worry(clinic):
    early = predictions(lambda truth, _: truth - 0.6).assign(day=day_number(date(2013, 1, 1)))
    late = predictions(lambda truth, _: truth + 0.4, seed=1).assign(day=day_number(date(2014, 1, 1)))
    rows = pd.concat([early, late], ignore_index=True).assign(split="test_post")
    tests = {"test_post": replace(judged(rows), months=(date(2013, 1, 1), date(2014, 1, 1)))}
    assert "risks_too_high" not in said_of(clinic, late, tests=tests, by_month=[])[1]
    worries = said_of(clinic, late, tests=tests, by_month=breakdowns.by_month(rows, JUDGE))[1]
    assert "too high for the predictions since January 2014" in worries["risks_too_high"]


def test_the_design_the_data_and_its_changes_are_worries(clinic, root):
    headline, worries = said_of(
        clinic,
        predictions(people=500),
        study=clinic_study(root, cohort__design={"kind": "case_control", "window_days": 90}),
        data=clinic.data.model_copy(update={"simulated": True}),
        changes=[Change(date=date(2014, 9, 1), score=9, kinds=["coding"], codes=[])],
    )
    assert headline.startswith("On simulated data, this study can compare methods, but")
    assert {"simulated", "uses_the_future", "few_cases", "shift"} <= set(worries)
    assert "September 2014" in worries["shift"] and "no later prediction was tested" in worries["shift"]


def test_many_rows_of_a_few_cases_give_no_figure(clinic):
    rows = predictions(people=500)
    rows.loc[rows.label == 1, "subject_hash"] = np.arange(rows.label.sum()) % 7 / 7
    few = judged(rows)
    trained = clinic.trained.model_copy(
        update={"metrics": {"test_post": few.metrics}, "tests": {"test_post": few.details}}
    )
    found = verdict(evidences.of_training(clinic.study, clinic.data, clinic.cohort, trained))
    assert few.metrics.positives > 11 and found.headline == "There are too few cases to judge the model."
    assert [finding.topic for finding in found.findings] == ["Who", "Outcome"]


def test_the_calibration_intervals_are_near_the_exact_and_the_wald_ones():
    rows = predictions(lambda truth, _: 1.5 * truth)
    metrics = replace(JUDGE, replicates=400).measure(rows)
    exact = binomtest(int(rows.label.sum()), len(rows)).proportion_ci()
    level = breakdowns.observed_over_predicted(rows, replace(JUDGE, replicates=400))
    assert (level.low, level.high) == pytest.approx(np.array(exact) / rows.probability.mean(), rel=0.03)
    # A subject's second row, with the same outcome, is no more evidence.
    twice = breakdowns.observed_over_predicted(pd.concat([rows, rows]), replace(JUDGE, replicates=400))
    assert twice.error == pytest.approx(level.error)

    design = np.column_stack([np.ones(len(rows)), np.log(rows.probability / (1 - rows.probability))])
    fitted = LogisticRegression(C=1e9, fit_intercept=False).fit(design, rows.label).predict_proba(design)[:, 1]
    wald = np.sqrt(np.linalg.inv(design.T * (fitted * (1 - fitted)) @ design)[1, 1])
    assert calibration.slope(metrics).error == pytest.approx(wald, rel=0.2)
