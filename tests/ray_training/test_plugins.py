"""Users' own encoders and classifiers."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from upath import UPath

from stablerisk.pipeline.engine_commands import ray_submit
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.model_folder import load_model, save_model
from stablerisk.shared.errors import InputError
from stablerisk.shared.plugins import code_digest
from stablerisk.shared.study.model import Ray
from stablerisk.shared.study.settings import Train
from tests.ray_training.rows import make_rows, make_task, on_two_workers

ROWS = make_rows(1200, visits=4)
OWN = "tests.ray_training.own_models:"
ENCODER = Train(OWN + "Summed", options={"width": "3"}, hidden=8, epochs=3, learning_rate=0.03)
CLASSIFIER = Train(OWN + "Regression", options={"C": "0.1"})
FOREST = Train("sklearn.ensemble:RandomForestClassifier", options={"n_estimators": 3, "min_samples_leaf": 20})
BOTH_KINDS = pytest.mark.parametrize("settings", [ENCODER, CLASSIFIER], ids=["encoder", "classifier"])


def fitted(settings, rows=ROWS, **others):
    return METHODS[settings.method](make_task(rows, settings=settings, **others))


@BOTH_KINDS
def test_it_follows_the_weights_and_opens_again_if_it_is_named(settings, tmp_path):
    task = make_task(ROWS, settings=settings)
    flipped = task.train.assign(label=1 - task.train["label"], importance=0.01)
    model = task.fit("own", task.train + flipped + flipped, task.valid).model
    assert roc_auc_score(task.adapt["label"], model.logits(task.adapt)) > 0.7
    save_model(model, UPath(tmp_path))
    np.testing.assert_allclose(load_model(tmp_path, settings.backbone).logits(ROWS), model.logits(ROWS), atol=1e-6)


def test_opening_a_model_imports_nothing_that_was_not_named(tmp_path, monkeypatch):
    save_model(fitted(CLASSIFIER).model, UPath(tmp_path))
    monkeypatch.delitem(sys.modules, OWN[:-1])
    with pytest.raises(InputError, match="Regression, which is imported only if you name it"):
        load_model(tmp_path, trust=[OWN + "Summed"])
    assert OWN[:-1] not in sys.modules


def test_the_types_inside_a_classifier_have_to_be_named_too(tmp_path):
    tree = "sklearn.tree._tree.Tree"
    with pytest.raises(InputError, match=f"train.trust.*{tree}"):
        fitted(FOREST)
    save_model(fitted(replace(FOREST, trust=(tree,))).model, UPath(tmp_path))
    with pytest.raises(InputError, match=tree):
        load_model(tmp_path, FOREST.backbone)
    assert np.isfinite(load_model(tmp_path, [FOREST.backbone, tree]).logits(ROWS)).all()


def test_a_classifier_is_the_same_on_two_workers_and_can_be_one_of_auto_s_families():
    settings = replace(CLASSIFIER, backbone="auto", families=(CLASSIFIER.backbone, "logistic"), method="none")
    first, _ = on_two_workers(
        lambda group: fitted(settings, ROWS.where(ROWS["subject"] % 2 == group.rank), context=Context(group=group))
    )
    assert list(first.learners) == list(settings.families)
    np.testing.assert_allclose(first.model.logits(ROWS), fitted(settings).model.logits(ROWS), atol=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Train("no_such_package:Model"), "cannot be imported"),
        (Train(OWN + "Missing"), "cannot be imported"),
        (Train(OWN + "nn"), "is not a class"),
        (Train("collections:Counter"), "is neither"),
        (Train(OWN + "NoEncoder"), "must take a shape"),
        (replace(CLASSIFIER, options={"c": 1}), "could not be fitted.*'c'"),
        (replace(CLASSIFIER, head="survival"), "needs a network"),
        (replace(CLASSIFIER, method="finetune"), "cannot go on"),
    ],
)
def test_a_class_that_will_not_do_is_refused_with_the_reason(settings, message):
    with pytest.raises(InputError, match=message):
        fitted(settings)


def test_an_edit_to_code_in_the_current_folder_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digests = set()
    for code in ("width = 1", "width = 2"):
        (tmp_path / "beside_the_study.py").write_text(code)
        digests.add(code_digest(("beside_the_study:Model",)))
    assert len(digests) == 2


def test_own_code_travels_to_a_cluster_and_an_edit_to_it_changes_the_key(tmp_path, monkeypatch):
    module = tmp_path / "their_module.py"
    module.write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    command, _ = ray_submit(Ray(address="http://127.0.0.1:1"), "job", ("their_module:Model", FOREST.backbone), tmp_path)
    shipped = json.loads(command[command.index("--runtime-env-json") + 1])
    assert len(shipped["py_modules"]) == 1
    assert [file.name for file in UPath(shipped["working_dir"]).iterdir()] == [module.name]
    before = code_digest(("their_module:Model",))
    module.write_text("")
    assert code_digest(("their_module:Model",)) != before
