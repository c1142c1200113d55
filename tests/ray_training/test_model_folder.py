"""A model's folder leaves the workspace: it must name no one, and must not open once it is damaged."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from upath import UPath

from benchmarks.planted import examples_from, shape_of
from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners import make_learner
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import model_files
from stablerisk.shared.study.settings import Features, Train
from tests.ray_training.rows import make_rows, make_task, on_two_workers

FEATURES = Features(kinds=("diagnosis", "lab"), demographics=("age", "race"))


def rows_with(holders):
    """200 people, each with three rows and histories. `holders` gives who has each (system, code, value)."""
    codes = pd.DataFrame(list(holders), columns=["system", "code", "value"]).assign(unit="", level="")
    codes["kind"] = np.where(codes.value == "", "diagnosis", "lab")
    entries = sorted(
        (3 * person + copy, day, code)
        for code, people in enumerate(holders.values())
        for person in people
        for copy in range(3)
        for day in (1, 2)
    )
    person = np.arange(600) // 3
    table = pd.DataFrame({"subject": np.arange(600), "subject_id": person.astype(str), "day": 5, "sex": "F"})
    table = table.assign(age=np.where(person < 4, np.nan, 50), race=np.where(person < 10, "rare", "common"))
    return Rows(Histories.from_entries(codes, *np.array(entries).T), table)


def test_a_vocabulary_holds_nothing_that_rests_on_ten_people_or_fewer():
    holders = {
        ("icd10cm", "I509", ""): range(11),
        ("icd10cm", "Q999", ""): range(10),
        ("icd10cm", "E110", ""): range(6),
        ("icd10cm", "E119", ""): range(6, 12),
        **{("loinc", "few", f"{person}"): [person] for person in range(10)},
        **{("loinc", "some", f"{person}"): [person] for person in range(30)},
        **{("loinc", "tied", f"{max(person, 94)}"): range(95) if person <= 94 else [person] for person in range(100)},
    }
    rows = rows_with(holders)
    vocabulary = learn_vocabulary([rows, rows], FEATURES, None, Group())
    labs = ["some=over 14", "some=up to 14", "tied=any"]
    groups = ["group:ccsr:CIR019", "group:chapter:E00-E89", "group:chapter:I00-I99"]
    assert vocabulary.tokens[1:] == ["E11", "I50", *groups, *(f"lab:loinc:{lab}" for lab in labs)]
    assert not any(word in json.dumps(vocabulary.as_json()) for word in ("Q99", "E110", "E119", "few", "rare", "94"))
    assert not vocabulary.encode(rows).static[:, vocabulary.static_names.index("age unknown")].any()

    def on_worker(group):
        return learn_vocabulary([rows.where(rows["subject"] // 3 % 2 == group.rank)], FEATURES, None, group).as_json()

    assert on_two_workers(on_worker) == [vocabulary.as_json()] * 2


def test_no_leaf_of_boosting_speaks_for_ten_people_or_fewer():
    rng = np.random.default_rng(0)
    person = np.arange(3000) // 10
    histories = [[rng.choice(np.arange(2, 12), 3).tolist() + [1] * int(each < 6)] for each in person]
    examples = replace(examples_from(histories, (person < 6) | (rng.random(3000) < 0.02), 12), person=person)
    learner = make_learner(shape_of(examples), Train("boosting"))
    learner.fit(examples, examples, Context())
    leaves = learner.booster.predict(design_matrix(examples, learner.shape).toarray(), pred_leaf=True)
    for tree, leaf in enumerate(leaves.T[:100]):
        people = pd.Series(person).groupby(leaf).nunique()
        assert all(learner.booster.get_leaf_output(tree, int(small)) == 0 for small in people.index[people < 11])
    assert b"leaf_count" not in learner.to_bytes()


@pytest.fixture
def folder(tmp_path):
    save_model(METHODS["none"](make_task(make_rows(300))).model, UPath(tmp_path))
    assert model_files.is_whole(UPath(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", ["0-logistic.safetensors", "vocabulary.json", "model.json"])
def test_a_damaged_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match=f"{name}.* is damaged"):
        load_model(folder)
    assert not model_files.is_whole(UPath(folder))
    (folder / name).unlink()
    with pytest.raises(InputError, match=name):
        load_model(folder)


@pytest.mark.parametrize(("number", "step"), [(1, "Train again"), (4, "Upgrade")])
def test_another_format_is_refused_with_the_step_to_take(folder, number, step):
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | {"format": number}))
    with pytest.raises(InputError, match=step):
        load_model(folder)
