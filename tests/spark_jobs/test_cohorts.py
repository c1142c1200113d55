from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import CensoringDistributionEstimator
from sksurv.util import Surv

import stablerisk
from stablerisk import InputError
from stablerisk.api import open_pipeline
from stablerisk.ray_training.data.loading import load_rows
from tests.spark_jobs.random_timelines import as_marketscan, on, random_timelines
from tests.studies import make_study, read, records, write_files

TIMELINES = random_timelines(3000, seed=1)
DAYS = (400, 500, 700, 900, 1100)
LANDMARK = {
    "cohort.design": {"kind": "landmark", "dates": [on(day) for day in DAYS], "horizon_days": 200},
    "cohort.require": [{"set": "cad", "count": 2, "days_apart": 100}],
    "cohort.exclude": ["hcc"],
    "cohort.min_visits": 3,
    "retrain.claims_lag_days": 0,
    "shift": {"date": on(700), "adapt_until": on(700)},
}
CASE_CONTROL = {"cohort.design": {"kind": "case_control", "window_days": 100}, "cohort.min_visits": 2}
HORIZON = {
    "cohort.design": {"kind": "horizon", "index": "cad", "horizon_days": 500, "mask_days": 200, "match": "propensity"}
}


class Source:
    def __init__(self, root, timelines, with_enrolment=True):
        self.root = root
        write_files(root / "claims", as_marketscan(timelines, with_enrolment))

    def study(self, changes):
        return make_study(self.root / "claims", changes)

    def cohort(self, changes):
        found = stablerisk.cohort(self.study(changes), self.root / "workspace")
        return read(found["cohort"]), found


@pytest.fixture(scope="module")
def enrolled(engines, tmp_path_factory):
    return Source(tmp_path_factory.mktemp("enrolled"), TIMELINES)


@pytest.fixture(scope="module")
def unenrolled(engines, tmp_path_factory):
    return Source(tmp_path_factory.mktemp("unenrolled"), TIMELINES, with_enrolment=False)


def test_landmark_splits_and_what_fitting_may_know(enrolled):
    cohort, _ = enrolled.cohort(LANDMARK)
    dates = cohort.groupby("split").prediction_date.agg(set).to_dict()
    before = {on(400), on(500)}
    assert dates == {
        "train": before,
        "valid": before,
        "test_pre": before,
        "adapt": {on(700)},
        "test_post": {on(900), on(1100)},
    }
    fitting, testing = (
        set(cohort.subject_id[cohort.split.isin(side)])
        for side in (["train", "valid", "adapt"], ["test_pre", "test_post"])
    )
    assert not fitting & testing
    assert cohort[cohort.split == "adapt"].held_out.mean() == pytest.approx(1 / 3, abs=0.07)
    assert set(cohort.prediction_date[cohort.fit_weight.notna()]) == before
    assert set(cohort.prediction_date[cohort.weight.isna()]) == {on(1100)}


def test_a_rolling_calendar_has_a_date_to_adapt_on(enrolled):
    design = {"kind": "landmark", "start": "2014-01-01", "every_months": 12, "horizon_days": 200}
    cohort, _ = enrolled.cohort({"cohort.design": design, "shift": {"date": "2014-02-01"}})
    assert set(cohort.prediction_date[cohort.split == "adapt"].astype(str)) == {"2014-04-30"}


def test_censoring_weights_are_scikit_survival_s(enrolled):
    rows = enrolled.cohort(LANDMARK)[0].query("split in ['train', 'valid']")
    rows = rows[rows.prediction_date == on(400)]
    known = rows.event != "censored"
    staying = CensoringDistributionEstimator().fit(Surv.from_arrays(known, rows.days))
    np.testing.assert_allclose(rows.weight, known / staying.predict_proba(rows.days - 0.5))
    assert rows.weight.max() > 1.1


def test_without_a_shift_the_last_of_three_matured_dates_is_only_tested_on(enrolled):
    cohort, _ = enrolled.cohort(LANDMARK | {"shift": None})
    dates = cohort.groupby("split").prediction_date.agg(set).to_dict()
    earlier = {on(400), on(500), on(700)}
    assert dates == {"train": earlier, "valid": earlier, "test_pre": earlier, "test_post": {on(900)}}
    assert cohort[cohort.split == "test_post"].split_hash.min() >= 0.8
    two_dates = {"shift": None, "cohort.design.dates": [on(400), on(700)]}
    assert "test_post" not in set(enrolled.cohort(LANDMARK | two_dates)[0].split)


def test_later_events_change_no_model(unenrolled, tmp_path):
    futures = random_timelines(len(TIMELINES), seed=2)
    changed = [
        replace(
            old, claims=[each for each in old.claims if each[0] <= 700] + [each for each in new.claims if each[0] > 700]
        )
        for old, new in zip(TIMELINES, futures, strict=True)
    ]

    def early_scores(source):
        trained = stablerisk.train(source.study(LANDMARK | {"train.method": "reweight"}), source.root / "workspace")
        scores = read(trained["predictions"]).set_index(["prediction_date", "subject_id"]).sort_index()
        return scores.probability[: on(700)]

    other = Source(tmp_path, changed, with_enrolment=False)
    pd.testing.assert_series_equal(early_scores(unenrolled), early_scores(other), rtol=1e-3)


def test_the_code_distribution_is_that_of_a_plain_count(enrolled):
    cohort, found = enrolled.cohort(LANDMARK)
    timelines = {each.id: each for each in TIMELINES}
    expected = Counter(
        code
        for row in cohort[cohort.split == "test_post"].itertuples()
        for day, code in set(timelines[row.subject_id].claims)
        if 0 <= (row.prediction_date - on(day)).days < 365
    )
    counts = read(found["code_counts"]).query("split == 'test_post'").set_index("feature")["count"]
    assert counts.to_dict() == {"I25": expected["41401"], "I10": expected["4019"]}


@pytest.mark.parametrize("design", [LANDMARK, CASE_CONTROL, HORIZON], ids=["landmark", "case_control", "horizon"])
def test_the_number_of_buckets_changes_nothing(enrolled, design, tmp_path, monkeypatch):
    in_one, found = enrolled.cohort(design)
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.job._bucket_count", lambda _: 5)
    in_five = stablerisk.cohort(enrolled.study(design), tmp_path)
    in_order = (
        each.sort_values(["subject_id", "prediction_date"], ignore_index=True)
        for each in (in_one, read(in_five["cohort"]))
    )
    pd.testing.assert_frame_equal(*in_order)
    assert [in_five[key] for key in ("attrition", "splits")] == [found[key] for key in ("attrition", "splits")]


def test_a_worker_reads_its_own_buckets_and_the_workers_read_every_row_once(enrolled, tmp_path, monkeypatch):
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.job._bucket_count", lambda _: 6)
    with open_pipeline(enrolled.study(LANDMARK), tmp_path) as pipeline:
        cohort = pipeline.cohort_tables(pipeline.cohort())

    def histories(*shard):
        rows = load_rows(pipeline.workspace.root, cohort, *shard)
        windows = zip(rows["subject_id"], rows["day"], *rows.window(), strict=True)
        return [(subject, day, rows.histories.days[start:end].tolist()) for subject, day, start, end in windows]

    assert sorted(row for shard in range(4) for row in histories(shard, 4)) == sorted(histories())
    first_half = histories(0, 2)
    for path in tmp_path.glob("data/*/events/bucket-0000[345]*"):
        path.unlink()
    assert histories(0, 2) == first_half != []


def test_propensity_matching_balances_and_keeps_a_pair_in_one_fold(enrolled):
    matched, found = enrolled.cohort(HORIZON | {"cohort.folds": 3})
    assert matched.label.sum() == (~matched.label).sum() > 50
    assert (matched.groupby("match_id").fold.nunique() == 1).all()
    assert abs(found["balance"][0]["after"]) < abs(found["balance"][0]["before"]) / 2


def test_a_meds_label_file_s_own_day_is_no_input_if_it_has_times(enrolled, tmp_path):
    subject = next(each for each in TIMELINES if len({day for day, _ in each.claims}) > 3)
    day = sorted({day for day, _ in subject.claims})[2]
    for hour, visits in ((0, 3), (14, 2)):
        moment = pd.Timestamp(on(day)) + pd.Timedelta(hours=hour)
        labels = {"subject_id": [subject.id, "stranger"], "prediction_time": moment, "boolean_value": True}
        pd.DataFrame(labels).to_parquet(tmp_path / "labels.parquet")
        design = {"kind": "table", "file": str(tmp_path / "labels.parquet"), "horizon_days": 30}
        cohort, found = enrolled.cohort({"cohort": {"design": design}})
        assert records(cohort, ["prediction_date", "label", "visits"]) == [(on(day), True, visits)]
        assert [step["rows"] for step in found["attrition"][:2]] == [2, 1]


def test_an_empty_cohort_names_the_rule_and_gives_the_counts(enrolled):
    with pytest.raises(InputError, match=r"(?s)after the rule '50 visits or more'.*3,000  every subject"):
        enrolled.cohort(CASE_CONTROL | {"cohort.min_visits": 50})


def test_a_split_of_one_class_is_named(enrolled):
    with pytest.raises(InputError, match=r"(?s)The train split has one class.*Attrition"):
        stablerisk.train(enrolled.study({"cohort.design.horizon_days": 1}), enrolled.root / "workspace")
