from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import CensoringDistributionEstimator
from sksurv.util import Surv

import stablerisk
from stablerisk import InputError
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.fitting.task import for_fitting
from tests.spark_jobs import oracle
from tests.spark_jobs.oracle import on
from tests.studies import make_study, read, records, write_files

TIMELINES = oracle.random_timelines(3000, seed=1)
LAST_CLAIM = max(day for each in TIMELINES for day, _ in each.claims)
DAYS = (400, 500, 700, 900, 1100)
LANDMARK = {
    "cohort.design": {"kind": "landmark", "dates": [on(day) for day in DAYS], "horizon_days": 200},
    "cohort.require": [{"set": "cad", "count": 2, "days_apart": 100}],
    "cohort.exclude": ["hcc"],
    "cohort.min_visits": 3,
    "shift": {"date": on(700), "adapt_until": on(700)},
}
CASE_CONTROL = {"cohort.design": {"kind": "case_control", "window_days": 100}, "cohort.min_visits": 2}


class Source:
    def __init__(self, root, timelines, with_enrolment=True):
        self.root = root
        write_files(root / "claims", oracle.as_marketscan(timelines, with_enrolment))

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


@pytest.mark.parametrize("source", ["enrolled", "unenrolled"])
def test_landmark_rows_are_the_oracle_s(request, source):
    cohort, found = request.getfixturevalue(source).cohort(LANDMARK)

    def expected(presuming):
        answers = {
            (each.id, on(day)): oracle.landmark(each, day, 200, 3, source == "enrolled", LAST_CLAIM, presuming)
            for each in TIMELINES
            for day in DAYS
        }
        return sorted(((*key, *answer) for key, answer in answers.items() if answer), key=repr)

    keys = ["subject_id", "prediction_date"]
    assert records(cohort, [*keys, "label", "days", "event"]) == expected(presuming=False)
    presumed = [(subject, day, days, event) for subject, day, _, days, event in expected(presuming=True)]
    assert records(cohort, [*keys, "presumed_days", "presumed_event"]) == presumed
    assert set(cohort.event) == {"outcome", "death", "censored", "none"}
    assert [found["attrition"][step]["rows"] for step in (0, -1)] == [len(TIMELINES) * len(DAYS), len(cohort)]
    stratum = cohort[(cohort.prediction_date == on(900)) & (cohort.split == "test_post")]
    assert stratum.weight.sum() == pytest.approx(len(stratum))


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


def test_without_enrolment_fitting_does_not_need_a_visit_after_the_horizon(unenrolled):
    cohort, found = unenrolled.cohort(LANDMARK)
    rows = cohort[(cohort.prediction_date == on(500)) & (cohort.split == "train")]
    last_visits = {each.id: each.visits(700)[-1] for each in TIMELINES if each.visits(700)}
    waiting = rows[rows.subject_id.map(last_visits).between(336, 699) & (rows.fit_event == "none")]
    assert waiting.label.isna().any() and (waiting.fit_days == 200).all() and (waiting.fit_weight > 0).all()
    fitted = for_fitting(loaded(found)).table.query("split == 'train'")
    assert (fitted.label == 0).sum() == found["splits"]["train"]["usable_negatives"]
    assert fitted.label[fitted.subject_id.isin(waiting.subject_id)].notna().all()


def test_an_unlabelled_row_hands_its_weight_to_rows_of_its_ending_and_band(spark):
    from pyspark.sql import functions as F

    from stablerisk.spark_jobs.censoring import with_stand_ins

    # The label, the presumed event and weight, the band, and the weight to expect.
    rows = [
        (None, "none", 1.0, 0, 0.0),
        (False, "none", 1.0, 1, 2.0),
        (False, "death", 2.0, 1, 4.0),
        (None, "none", 2.0, 1, 0.0),
        (False, "none", 1.0, 2, 2.0),
        (None, "none", 1.0, 3, 0.0),
        (True, "outcome", 1.0, 1, 1.5),
        (None, "outcome", 0.5, 1, 0.0),
        (None, "censored", 0.0, 1, 0.0),
        (False, "none", None, 1, None),
    ]
    schema = "label boolean, presumed_event string, presumed_weight double, visits int, expected double"
    frame = spark.createDataFrame(rows, schema).withColumn("stratum", F.lit(""))
    weighted = with_stand_ins(frame, F.col("visits")).collect()
    assert [row.weight for row in weighted] == [row.expected for row in weighted] and len(weighted) == len(rows)


def loaded(found):
    return load_rows(
        {"cohort": found["cohort"].removesuffix("/cohort"), "tensors": found["sequences"].removesuffix("/sequences")}
    )


def inputs(found, until):
    """For each row up to the day: the days and codes that a model would read."""
    rows = loaded(found)
    rows = rows.where(rows["day"] <= (on(until) - pd.Timestamp(0).date()).days)
    histories, codes = rows.histories, rows.histories.codes.code.to_numpy()
    return {
        (subject, day): [
            (histories.days[visit], *codes[histories.visits[[visit]].indices]) for visit in range(start, end)
        ]
        for subject, day, start, end in zip(rows["subject_id"], rows["day"], *rows.window(), strict=True)
    }


def test_later_events_change_no_input_no_eligibility_and_no_model(unenrolled, tmp_path):
    futures = oracle.random_timelines(len(TIMELINES), seed=2)
    changed = [
        replace(
            old,
            claims=[claim for claim in old.claims if claim[0] <= 700]
            + [(day, f"{code}1") for day, code in new.claims if day > 700],
        )
        for old, new in zip(TIMELINES, futures, strict=True)
    ]
    other = Source(tmp_path, changed, with_enrolment=False)
    (cohort, found), (other_cohort, other_found) = unenrolled.cohort(LANDMARK), other.cohort(LANDMARK)
    columns = ["subject_id", "prediction_date", "split", "visits", "age"]
    assert records(cohort[cohort.prediction_date <= on(700)], columns) == records(
        other_cohort[other_cohort.prediction_date <= on(700)], columns
    )
    assert inputs(found, 700) == inputs(other_found, 700) != {}

    def early_scores(source):
        trained = stablerisk.train(source.study(LANDMARK | {"train.method": "reweight"}), source.root / "workspace")
        scores = read(trained["predictions"]).set_index(["prediction_date", "subject_id"]).sort_index()
        return scores.probability[: on(700)]

    pd.testing.assert_series_equal(early_scores(unenrolled), early_scores(other), rtol=1e-3)


def test_spark_s_code_distribution_is_the_oracle_s(enrolled):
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


@pytest.mark.parametrize("controls", [1, 3])
def test_matched_sets_are_as_many_as_the_oracle_s_strata_allow(enrolled, controls):
    cohort, found = enrolled.cohort(CASE_CONTROL | {"cohort.design.controls": controls})
    answers = {each.id: answer for each in TIMELINES if (answer := oracle.case_control(each, 100, 2))}
    assert all(answers[row.subject_id][:2] == (row.prediction_date, row.label) for row in cohort.itertuples())
    assert cohort.subject_id.is_unique
    for _, members in cohort.groupby("match_id"):
        assert (
            members.label.sum()
            == len({answers[each][2] for each in members.subject_id})
            == members.split.nunique()
            == 1
        )
        assert 2 <= len(members) <= 1 + controls
    cases, others = (
        Counter(stratum for _, label, stratum in answers.values() if label == side) for side in (True, False)
    )
    assert found["cases_without_control"] == (cases - others).total() > 0
    assert (~cohort.label).sum() == sum(min(controls * cases[stratum], others[stratum]) for stratum in cases)


def test_matches_and_splits_do_not_depend_on_partitions(spark):
    from pyspark.sql import functions as F

    from stablerisk.spark_jobs.cells import draw
    from stablerisk.spark_jobs.matching import match_exactly

    rows = spark.range(500).select(
        F.col("id").cast("string").alias("subject_id"), (F.col("id") % 5 == 0).alias("label"), "id"
    )

    def matched(frame, seed):
        return sorted(
            match_exactly(frame, F.col("id") % 3, 1, seed)
            .select("subject_id", "case_id", draw(seed, "split", F.col("case_id")))
            .collect()
        )

    assert matched(rows.coalesce(1), 0) == matched(rows.repartition(7), 0) != matched(rows, 1)


def test_horizon_rows_are_the_oracle_s(enrolled):
    design = {"kind": "horizon", "index": "cad", "horizon_days": 500, "min_lead_days": 100, "mask_days": 200}
    cohort, _ = enrolled.cohort({"cohort.design": design})
    expected = sorted(
        ((each.id, *answer) for each in TIMELINES if (answer := oracle.horizon(each, 500, 100, 200, LAST_CLAIM))),
        key=repr,
    )
    assert records(cohort, ["subject_id", "prediction_date", "label"]) == expected

    matched, found = enrolled.cohort({"cohort.design": design | {"match": "propensity"}, "cohort.folds": 3})
    assert matched.label.sum() == (~matched.label).sum() == cohort.label.sum()
    assert (matched.groupby("match_id").fold.nunique() == 1).all()
    assert abs(found["balance"][0]["after"]) < abs(found["balance"][0]["before"]) / 2


def test_an_empty_cohort_names_the_rule_and_gives_the_counts(enrolled):
    with pytest.raises(InputError, match=r"(?s)after the rule '50 visits or more'.*3,000  every subject"):
        enrolled.cohort(CASE_CONTROL | {"cohort.min_visits": 50})


def test_a_split_of_one_class_is_named(enrolled):
    with pytest.raises(InputError, match=r"(?s)The train split has one class.*Attrition"):
        stablerisk.train(enrolled.study({"cohort.outcome": "stroke"}), enrolled.root / "workspace")
