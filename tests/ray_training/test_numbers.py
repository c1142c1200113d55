"""Care, labs and the user's own numbers: against a plain-Python oracle, and from training through to `predict`."""

import random
from collections import defaultdict
from dataclasses import replace
from datetime import date
from statistics import mean

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import stablerisk
from stablerisk import InputError
from stablerisk.api import open_pipeline
from stablerisk.ray_training.data import numbers
from stablerisk.ray_training.data.frames import rows_from_frames
from stablerisk.ray_training.data.histories import sum_visits
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.evaluation import attribution
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.tabular import column_names, design_matrix
from stablerisk.ray_training.fitting.scale_learning import learn_scales
from stablerisk.ray_training.fitting.task import Task
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.ray_training.stages.explanation import factors
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.days import day_number
from stablerisk.shared.stages.drift import Move
from stablerisk.shared.study.settings import Features, Train
from tests.ray_training.rows import on_two_workers
from tests.spark_jobs.random_records import ORIGIN, TEST, as_table, on, random_subjects
from tests.studies import make_study, read, write_files

SUBJECTS = {each.id: each for each in random_subjects(400, seed=3)}
DAYS = [100, 370, 400, 490]
_rng = random.Random(0)
# For each subject: the day, the day on which it became known, and the value.
FRAILTY = {
    name: [
        (day, day + _rng.choice([0, 0, 1, 30]), _rng.randrange(-2, 9))
        for day in _rng.choices([-631, -630, 100, 101, 369, 370, 400, 401], k=_rng.randrange(5))
    ]
    for name in SUBJECTS
}
TABLE = pd.DataFrame(
    [(name, on(day), on(known), value) for name, lines in FRAILTY.items() for day, known, value in lines],
    columns=["subject_id", "date", "known_on", "Frailty"],
)


class Site:
    def __init__(self, root):
        self.root = root
        self.workspace = root / "workspace"
        files, source = as_table(SUBJECTS.values(), with_enrolment=True)
        self.source = source | {"path": str(write_files(root / "claims", files))}

    def study(self, table=TABLE, name="own.csv", **changes):
        table.to_csv(self.root / name, index=False)
        own = {"file": str(self.root / name), "known_on": "known_on", "values": ["Frailty"]}
        design = {"kind": "landmark", "dates": list(map(on, DAYS)), "horizon_days": 100}
        cohort = {"outcome": "admission", "min_visits": 0, "design": design}
        settings = {"source": self.source, "cohort": cohort, "retrain.claims_lag_days": 0, "features.tables": [own]}
        return make_study(self.root, settings | changes)

    def rows(self, study):
        with open_pipeline(study, self.workspace) as pipeline:
            return load_rows(pipeline.workspace.root, pipeline.cohort_tables(pipeline.cohort()), split_only=False)


@pytest.fixture(scope="module")
def site(engines, tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def rows(site):
    return site.rows(site.study())


def oracle_care(claims, today):
    in_hospital = {day for each in claims if each.setting == "inpatient" for day in range(each.start, each.day + 1)}
    stays = []
    for day in sorted(in_hospital):
        stays.append((day, stays.pop()[1] + 1) if day - 1 in in_hospital else (day, 1))
    sized = {
        "outpatient": sorted({(each.day, 1) for each in claims if each.setting == "outpatient"}),
        "emergency": sorted({(each.day, 1) for each in claims if each.setting == "emergency"}),
        "stays": [(day, 1) for day, _ in stays],
        "hospital_days": stays,
        "paid": [(each.day, each.amount) for each in claims],
    }
    found = {"care:hospital_days:last": stays[-1][1]} if stays else {}
    for measure, happenings in sized.items():
        for span, days in {"30d": 30, "90d": 90, "365d": 365, "ever": 10**6}.items():
            if total := sum(size for day, size in happenings if today - day < days):
                found[f"care:{measure}:{span}"] = total
        if happenings and measure in ("outpatient", "emergency", "stays"):
            found[f"care:{measure}:recency"] = 180 / (180 + today - happenings[-1][0])
    return found


def oracle(name, today, known_by):
    claims = [each for each in SUBJECTS[name].claims if each.known <= known_by]
    results = defaultdict(lambda: defaultdict(list))
    for each in (each for each in claims if each.unit):
        results[f"lab:loinc:{TEST} [{each.unit}]"][each.day].append(float(each.result.lstrip("<>=")))
    for day, _, value in (line for line in FRAILTY[name] if line[1] <= known_by):
        results["table:frailty"][day].append(value)
    found = oracle_care(claims, today)
    for series, by_day in results.items():
        last = max(by_day)
        found[f"latest:{series}"] = mean(by_day[last])
        found[f"recency:{series}"] = 180 / (180 + today - last)
        if earlier := [mean(values) for day, values in by_day.items() if 0 < last - day <= 730]:
            found[f"trend:{series}"] = mean(by_day[last]) - mean(earlier)
    return found


def assert_like_the_oracle(rows, days_unseen=0):
    found = [{} for _ in range(len(rows))]
    for some in rows.numbers(rows.histories.numbers.names):
        for row, column, value in zip(some.row, some.column, some.value, strict=True):
            found[row][some.names[column]] = value
    assert len({name for held in found for name in held}) == 36
    for name, day, held in zip(rows["subject_id"], rows["day"] - day_number(ORIGIN), found, strict=True):
        assert held == pytest.approx(oracle(name, int(day), day - days_unseen), abs=1e-5)


def test_a_row_has_the_numbers_that_were_known_on_its_date(site, monkeypatch):
    monkeypatch.setattr(numbers, "_PAIRS_AT_ONCE", 500)
    assert_like_the_oracle(site.rows(site.study()))


def test_a_row_with_a_time_of_day_sees_nothing_of_that_day(site):
    moments = [(name, f"{on(day)} 09:30") for name in SUBJECTS for day in (370, 400)]
    pd.DataFrame(moments, columns=["subject_id", "prediction_time"]).to_csv(site.root / "rows.csv", index=False)
    design = {"kind": "table", "file": str(site.root / "rows.csv"), "horizon_days": 100}
    assert_like_the_oracle(site.rows(site.study(**{"cohort.design": design})), days_unseen=1)


def test_a_changed_table_is_read_again(site):
    def total(table):
        rows = site.rows(site.study(table, "changing.csv"))
        return sum(found.value.sum() for found in rows.numbers(["latest:table:frailty"]))

    assert total(TABLE.assign(Frailty=2 * TABLE.Frailty)) == pytest.approx(2 * total(TABLE))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(subject_id="x" + TABLE.subject_id), "No id in bad.csv"),
        (TABLE.assign(Frailty="secret"), "FRAILTY is not a number"),
        (TABLE.assign(date="03/04/2017"), "month or the day first"),
        (TABLE.drop(columns="Frailty"), "(?i)frailty"),
        (TABLE.assign(date=date(2030, 1, 1)), "Fewer than 11 people .* 'frailty'"),
    ],
)
def test_a_table_that_cannot_be_used_stops_the_run(site, table, message):
    with pytest.raises(InputError, match=message) as raised:
        stablerisk.train(site.study(table, "bad.csv"), site.workspace)
    assert "secret" not in str(raised.value)


def test_ids_that_the_source_lacks_are_a_warning(site):
    strangers = pd.concat([TABLE, TABLE.assign(subject_id="x" + TABLE.subject_id)])
    warnings = stablerisk.cohort(site.study(strangers, "more.csv"), site.workspace)["warnings"]
    assert any("50% of the ids in more.csv" in warning for warning in warnings)


def test_a_number_needs_eleven_people_however_many_rows_they_have(rows, monkeypatch):
    monkeypatch.setattr(numbers, "_PAIRS_AT_ONCE", 50)
    holders = np.concatenate([found.row for found in rows.numbers(["care:stays:ever"])])
    people = pd.unique(rows["subject_id"][holders])
    for count in (10, 11):
        theirs = rows.where(rows.table.subject_id.isin(people[:count]))
        assert ("care:stays:ever" in learn_scales([theirs], Features(), Group())) == (count == 11)
    halves = [rows.where((rows["split_hash"] < 0.5) == side) for side in (True, False)]
    whole = learn_scales([rows], Features(), Group())
    assert on_two_workers(lambda group: learn_scales([halves[group.rank]], Features(), group)) == [whole, whole]


def test_the_settings_choose_the_inputs(rows):
    def inputs(**settings):
        return " | ".join(column_names(learn_vocabulary([rows], Features(**settings), None, Group())))

    signs = {"care": "care:stays:90d", "recency": "I50, recency", "groups": "group:ndc:", "labs": "trend:lab:"}
    for derived in signs:
        found = inputs(derived=(derived,))
        assert [name for name, sign in signs.items() if sign in found] == [derived]
    assert not any(sign in inputs(time=False) for sign in ("90d", "recency", "trend"))


def test_recency_is_of_each_tokens_latest_visit_in_the_row(rows, monkeypatch):
    monkeypatch.setattr(numbers, "_PAIRS_AT_ONCE", 500)
    vocabulary = learn_vocabulary([rows], Features(max_visits=5), None, Group())
    examples = vocabulary.encode(rows)
    design = pd.DataFrame(design_matrix(examples, vocabulary.shape).toarray(), columns=column_names(vocabulary))
    tokens = examples.visits.tokens.toarray()
    expected = np.zeros((len(rows), len(vocabulary.tokens)))
    for row, day in enumerate(examples.day):
        for visit in range(examples.start[row], examples.end[row]):
            expected[row, tokens[visit] > 0] = 180 / (180 + day - examples.visits.days[visit])
    assert np.allclose(design[[f"{token}, recency" for token in vocabulary.tokens]], expected)


def test_a_crosswalk_moves_a_code_into_its_predecessors_groups(rows):
    move = Move(kind="diagnosis", system="icd10cm", code="J449", predecessor="N18", share=1.0)
    vocabulary = learn_vocabulary([rows], Features(), Crosswalk(date(2000, 1, 1), [move]), Group())
    counts = pd.DataFrame(vocabulary.encode(rows).counts.toarray(), columns=vocabulary.tokens)
    assert "group:chapter:J00-J99" not in counts
    assert counts["group:chapter:N00-N99"].equals(counts["N18"])


def test_groups_do_not_count_as_codes(rows):
    grouped, plain = (learn_vocabulary([rows], Features(derived=each), None, Group()) for each in (("groups",), ()))
    assert grouped.unknown_codes(rows).tolist() == plain.unknown_codes(rows).tolist()


def fitted(rows, label, backbone):
    split = np.where(rows["split_hash"] < 0.8, "train", "valid")
    planted = rows.assign(label=label, fit_event=None, fit_weight=1.0, split=split)
    settings = Train(backbone, "none", hidden=8, epochs=4, learning_rate=0.03)
    task = Task.from_rows(planted, features=Features(("diagnosis", "drug", "lab")), settings=settings, horizon_days=100)
    return task.fit("none", task.train, task.valid).model


@pytest.mark.parametrize("backbone", ["logistic", "retain"])
def test_a_code_is_credited_with_its_groups(rows, backbone):
    is_copd = (rows.histories.codes.code == "J449").to_numpy()
    copd = sum_visits(rows.histories.visits, *rows.window()) @ is_copd > 0
    model = fitted(rows, copd.astype(float), backbone)
    some = rows.where(copd & (rows["subject"] % 5 == 0))
    examples = model.vocabulary.encode(some)
    found = attribution.by_patient(model, examples)
    found["name"] = np.array(model.vocabulary.input_names)[found.token]
    assert "group:chapter:J00-J99" in model.vocabulary.tokens and not found.name.str.startswith("group:").any()
    if backbone == "retain":
        entries, remainder = attribution.exact_contributions(model, examples)
        assert np.allclose(entries.groupby("row").contribution.sum() + remainder, model.logits(some), atol=1e-4)
    else:
        never_written = replace(rows.histories, visits=rows.histories.visits @ sparse.diags_array(1.0 * ~is_copd))
        fall = model.logits(some) - model.logits(replace(some, histories=never_written))
        assert np.allclose(found.contribution[found.name == "J44"], fall, atol=1e-4)


def test_a_vocabulary_of_0_2_0_has_no_derived_inputs():
    stored = {"features": {"kinds": ["diagnosis"]}, "tokens": [], "lookup": {}, "bin_edges": {}, "categories": {}}
    assert Vocabulary.from_json(stored, 2).features.derived == ()


@pytest.mark.parametrize("backbone", ["logistic", "boosting", "retain"])
def test_a_model_learns_a_number_explains_it_and_predicts_alike_from_frames(site, rows, backbone, tmp_path):
    frail = np.zeros(len(rows))
    for found in rows.numbers(["latest:table:frailty"]):
        frail[found.row] = found.value > 3
    save_model(fitted(rows, frail, backbone), tmp_path)
    model = load_model(tmp_path)
    latest = rows.assign(label=frail).where(rows["day"] == day_number(on(400)))
    logits = model.logits(latest)
    assert np.median(logits[latest["label"] == 1]) > np.quantile(logits[latest["label"] == 0], 0.9)

    found = attribution.by_number(model, model.vocabulary.encode(latest))
    largest = found.contribution.abs().groupby(found.token).mean().idxmax()
    assert model.vocabulary.input_names[largest].endswith("table:frailty")
    described = {
        factor.feature: factor.description for factor in factors(model, latest.where(latest["subject"] % 4 == 0))
    }
    assert described["latest:table:frailty"] == "frailty, latest value"

    stored = stablerisk.ingest(site.study(), site.workspace)
    events, subjects = read(stored["events"]), read(stored["subjects"])
    risks = model.predict(events, subjects, on(400), tables=TABLE).set_index("subject_id").probability
    assert np.allclose(risks[latest["subject_id"]], 1 / (1 + np.exp(-logits)), atol=1e-6)
    assert_like_the_oracle(rows_from_frames(events, subjects, on(400), model.vocabulary, [TABLE]))
    with pytest.raises(InputError, match="reads frailty"):
        model.predict(events, subjects, on(400))
    with pytest.raises(InputError, match="lacks the column setting"):
        model.predict(events.drop(columns="setting"), subjects, on(400), tables=TABLE)
    with pytest.raises(InputError, match="reads frailty from features.tables"):
        model.logits(site.rows(site.study(**{"features.tables": []})))
