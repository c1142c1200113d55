"""`stablerisk.cohort` against the oracle, on random subjects and random nested rules."""

import os
import random
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import pytest
from upath import UPath

import stablerisk
from stablerisk import InputError
from stablerisk.api import open_pipeline
from stablerisk.ray_training.data.loading import load_rows
from tests.spark_jobs import row_oracle
from tests.spark_jobs.random_records import LAST_DAY, ORIGIN, as_table, on, random_rule, random_subjects
from tests.studies import make_study, read, records, write_files

SUBJECTS = random_subjects(400, seed=1)
# More seeds, for a change to the evaluator: ORACLE_SEEDS=500 pytest tests/spark_jobs/test_rules.py
SEEDS = int(os.environ.get("ORACLE_SEEDS", 12))
ENDING = ["subject_id", "prediction_date", "visits", "label", "days", "event"]


class Site:
    def __init__(self, root, subjects, with_enrolment):
        self.root = root
        self.with_enrolment = with_enrolment
        files, source = as_table(subjects, with_enrolment)
        self.section = source | {"path": str(write_files(root / "claims", files))}

    def study(self, cohort, lag=0, changes=()):
        design = cohort["design"]
        dated = design | {"dates": [on(day) for day in design["dates"]]} if "dates" in design else design
        settings = {"source": self.section, "cohort": cohort | {"design": dated}, "retrain.claims_lag_days": lag}
        return make_study(self.root, settings | {"features.kinds": ["diagnosis"]} | dict(changes))

    def cohort(self, cohort, lag=0, changes=()):
        return read(stablerisk.cohort(self.study(cohort, lag, changes), self.root / "workspace")["cohort"])

    def source(self, lag=0):
        return row_oracle.Source(self.with_enrolment, LAST_DAY, lag)


@pytest.fixture(scope="module")
def sites(engines, tmp_path_factory):
    return [Site(tmp_path_factory.mktemp("site"), SUBJECTS, with_enrolment) for with_enrolment in (True, False)]


def random_criteria(rng):
    criteria = {"min_visits": rng.choice([0, 1, 1, 3])}
    choices = {
        "require": [random_rule(rng, recent=True)],
        "exclude": [random_rule(rng, recent=True)],
        "min_age": 66,
        "max_age": 66,
    }
    return criteria | {key: value for key, value in choices.items() if rng.random() < (0.2 if "age" in key else 0.5)}


def random_outcome(rng):
    """An outcome, and perhaps a washout."""
    named = [{"event": "admission"}, {"event": "emergency_visit"}, {"event": "death"}, {"paid_above": 500}]
    rule = random_rule(rng, events=("admission", "emergency_visit", "death"))
    outcome = {"outcome": rng.choice(named) if rng.random() < 0.3 else rule}
    return outcome | rng.choice([{}, {}, {"washout_days": 0}, {"washout_days": 30}, {"washout_days": 100}])


def random_landmark(rng):
    design = {"kind": "landmark", "horizon_days": rng.choice([10, 30, 100])}
    if rng.random() < 0.5:
        design["dates"] = [200, 370, 400, 500, 560]
    else:
        design |= {"index": random_rule(rng), "each": rng.random() < 0.6, "offset_days": rng.choice([0, 0, 1, 30])}
    history = rng.choice([{}, {"min_history_days": 0}, {"min_history_days": 100}])
    return {"design": design} | random_outcome(rng) | random_criteria(rng) | history


def first_with_rows(site, propose, expect):
    """The first proposed cohort that is a valid study and has rows by the oracle, and those rows."""
    while True:
        cohort = propose()
        try:
            site.study(cohort)
        except InputError:
            continue
        rows = [(each.id, on(day), *rest) for each in SUBJECTS for day, *rest in expect(each, cohort)]
        if len(rows) >= 10 and any(row[3] for row in rows):
            return cohort, sorted(rows, key=repr)


def assert_same(found, expected, cohort):
    extra = sorted(set(found) - set(expected), key=repr)
    missing = sorted(set(expected) - set(found), key=repr)
    assert found == expected, f"{cohort}\nonly in the cohort: {extra[:3]}\nonly by the oracle: {missing[:3]}"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_landmark_rows_are_the_oracle_s(sites, seed):
    rng = random.Random(seed)
    site = sites[seed % 2]
    lag = rng.choice([0, 60])
    cohort, expected = first_with_rows(
        site,
        lambda: random_landmark(rng),
        lambda subject, cohort: row_oracle.landmark(subject, cohort, site.source(lag)),
    )
    assert_same(records(site.cohort(cohort, lag), ENDING), expected, cohort)


@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_a_table_s_rows_get_the_oracle_s_labels(sites, seed, tmp_path):
    rng = random.Random(seed)
    site = sites[0]
    days = {each.id: rng.sample(range(100, 560, 10), rng.choice([0, 1, 2])) for each in SUBJECTS}
    lines = [f"{subject},{on(day)}\n" for subject in days for day in days[subject]]
    write_files(tmp_path, {"rows.csv": "subject_id,prediction_date\n" + "".join(lines)})
    design = {"kind": "table", "file": str(tmp_path / "rows.csv"), "horizon_days": 100}
    cohort, expected = first_with_rows(
        site,
        lambda: {"design": design} | random_outcome(rng) | random_criteria(rng) | {"min_visits": 0},
        lambda subject, cohort: row_oracle.table(subject, cohort, site.source(), days[subject.id]),
    )
    assert_same(records(site.cohort(cohort), ENDING), expected, cohort)


def test_a_table_s_own_labels_are_kept(sites, tmp_path):
    rows = [(each.id, on(300), number % 3 == 0) for number, each in enumerate(SUBJECTS) if each.death is None]
    lines = [f"{subject},{day},{int(label)}\n" for subject, day, label in rows]
    write_files(tmp_path, {"rows.csv": "subject_id,prediction_date,label\n" + "".join(lines)})
    found = sites[0].cohort({"design": {"kind": "table", "file": str(tmp_path / "rows.csv"), "horizon_days": 30}})
    assert records(found, ["subject_id", "prediction_date", "label"]) == sorted(rows, key=repr)


def random_matched(rng, design):
    never = {"exclude_ever": [random_rule(rng, depth=1)]} if rng.random() < 0.5 else {}
    return {"design": design, "outcome": random_rule(rng, events=())} | random_criteria(rng) | never


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_horizon_rows_are_the_oracle_s(sites, seed):
    rng = random.Random(seed)
    site = sites[0]
    lag = rng.choice([0, 60])

    def propose():
        index = random_rule(rng, depth=0) | {"count": 2, "days_apart": 10} if seed % 2 else random_rule(rng)
        design = {"kind": "horizon", "index": index, "index_at": "first" if seed % 2 else "last", "horizon_days": 100}
        days = {"min_lead_days": rng.choice([0, 30]), "min_follow_up_days": rng.choice([0, 150]), "mask_days": 10}
        return random_matched(rng, design | days)

    cohort, expected = first_with_rows(
        site, propose, lambda subject, cohort: filter(None, [row_oracle.horizon(subject, cohort, site.source(lag))])
    )
    assert_same(records(site.cohort(cohort, lag), ENDING[:4]), expected, cohort)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_matched_sets_are_as_many_as_the_oracle_s_strata_allow(sites, seed):
    rng = random.Random(seed)
    controls = rng.choice([1, 3])
    design = {"kind": "case_control", "window_days": 30, "controls": controls, "match_on": ["sex", "visits"]}
    sexes = {each.id: each.sex for each in SUBJECTS}
    cohort, eligible = first_with_rows(
        sites[0],
        lambda: random_matched(rng, design),
        lambda subject, cohort: filter(None, [row_oracle.case_control(subject, cohort)]),
    )
    cases = Counter((sexes[subject], visits) for subject, _, visits, label in eligible if label)
    others = Counter((sexes[subject], visits) for subject, _, visits, label in eligible if not label)
    if not cases & others:
        with pytest.raises(InputError, match="no row is left after the rule 'matched'"):
            sites[0].cohort(cohort)
        return
    found = sites[0].cohort(cohort)
    assert set(records(found, ENDING[:4])) <= set(eligible), cohort
    assert found.subject_id.is_unique
    assert found.label.sum() == (cases & others).total()
    assert (~found.label).sum() == sum(min(controls * cases[stratum], others[stratum]) for stratum in cases)
    for _, members in found.groupby("match_id"):
        assert members.label.sum() == members.split.nunique() == members.visits.nunique() == 1
        assert members.subject_id.map(sexes).nunique() == 1


def test_a_random_post_split_divides_the_later_sets_by_hash_and_not_by_date(sites):
    design = {"kind": "case_control", "window_days": 30, "match_on": ["sex"]}
    cohort = {"design": design, "outcome": {"icd10": ["I50.21"], "position": "primary"}}
    shift = {"date": on(200), "adapt_until": on(300)}
    by_date = sites[0].cohort(cohort, changes={"shift": shift})
    later = by_date[by_date.prediction_date >= on(200)]
    assert list(later.split) == ["adapt" if day <= on(300) else "test_post" for day in later.prediction_date]

    by_hash = sites[0].cohort(cohort, changes={"shift": shift | {"random_post_split": True}})
    later = by_hash[by_hash.prediction_date >= on(200)]
    assert list(later.split) == ["adapt" if value < 0.8 else "test_post" for value in later.split_hash]
    assert later[later.split == "adapt"].prediction_date.max() > on(300)
    assert set(by_hash[by_hash.prediction_date < on(200)].split) <= {"train", "valid", "test_pre"}


def test_every_row_of_a_subject_is_in_one_fold_and_on_one_side(sites):
    design = {"kind": "landmark", "index": "admission", "each": True, "horizon_days": 30}
    found = sites[0].cohort({"design": design, "outcome": "admission", "folds": 3})
    assert found.subject_id.duplicated().any()
    assert (found.groupby("subject_id")[["fold", "split"]].nunique() <= 1).all(axis=None)


def with_another_future(subject, other, day):
    """The subject as known on the day, and from then on someone else, late claims for earlier care included."""
    claims = [claim for claim in subject.claims if claim.known <= day]
    claims += [claim for claim in other.claims if claim.known > day]
    has_died = subject.death is not None and subject.death <= day
    death = subject.death if has_died else other.death if (other.death or 0) > day else None
    return replace(subject, claims=claims, death=death)


@pytest.mark.parametrize("with_enrolment", [True, False])
def test_nothing_known_after_a_row_s_date_changes_its_inputs_or_eligibility(sites, with_enrolment, tmp_path):
    site = sites[not with_enrolment]
    others = random_subjects(len(SUBJECTS), seed=2)
    changed = [with_another_future(*pair, 400) for pair in zip(SUBJECTS, others, strict=True)]
    other_site = Site(tmp_path, changed, with_enrolment)
    rng = random.Random(with_enrolment)
    design = {"kind": "landmark", "dates": [370, 400], "horizon_days": 100}
    columns = ["subject_id", "prediction_date", "visits", "age", "split"]
    stay = {"icd10": ["I50.*", "E11"], "setting": ["inpatient"]}
    cohorts = [{"design": design, "outcome": rule, "washout_days": 30} for rule in (stay, "admission")]
    for _ in range(SEEDS // 8):
        cohort, _ = first_with_rows(
            site,
            lambda: random_landmark(rng) | {"design": design},
            lambda subject, cohort: row_oracle.landmark(subject, cohort, site.source()),
        )
        cohorts.append(cohort)
    for cohort in cohorts:
        assert_same(records(site.cohort(cohort), columns), records(other_site.cohort(cohort), columns), cohort)
    assert inputs(site, cohorts[0]) == inputs(other_site, cohorts[0]) == oracle_inputs(site.cohort(cohorts[0]))


def inputs(site, cohort):
    """For each row, the days and codes that a model would read."""
    with open_pipeline(site.study(cohort), site.root / "workspace") as pipeline:
        rows = load_rows(UPath(site.root / "workspace"), pipeline.cohort_tables(pipeline.cohort()), split_only=False)
    histories = rows.histories
    codes = histories.codes.code.to_numpy()
    epoch = date(1970, 1, 1)
    return {
        (subject, epoch + timedelta(int(day))): {
            (epoch + timedelta(int(histories.days[visit])), code)
            for visit in range(start, end)
            for code in codes[histories.visits[[visit]].indices]
        }
        for subject, day, start, end in zip(rows["subject_id"], rows["day"], *rows.window(), strict=True)
    }


def oracle_inputs(rows):
    subjects = {each.id: each for each in SUBJECTS}
    found = {}
    for subject, when in zip(rows.subject_id, rows.prediction_date, strict=True):
        day = (when - ORIGIN).days
        known = [claim for claim in subjects[subject].claims if claim.amount and claim.known <= day]
        found[subject, when] = {(on(claim.day), code) for claim in known for code in claim.codes}
    return found
