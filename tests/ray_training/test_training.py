"""The train stage on rows made without Spark."""

import numpy as np
import pandas as pd
import pytest
from upath import UPath

from stablerisk.ray_training.evaluation import breakdowns
from stablerisk.ray_training.evaluation.cutoffs import Cutoffs
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.ray_training.fitting.group import ALONE
from stablerisk.ray_training.fitting.learners import sample
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages import experiment, training
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.training import TrainRequest, TrainResult
from stablerisk.shared.study.model import Evaluate
from stablerisk.shared.study.settings import Features, Train
from tests.ray_training.rows import landmark_rows, make_fit, on_two_workers
from tests.without_ray import WITHOUT_RAY

ROWS = landmark_rows(
    [16_000, 16_181], lambda has, _: np.where(has[:, 0], 0.3, 0.1), lambda has: 0.1 + 0.4 * has[:, 1], patients=3000
)


def request_for(fit):
    return TrainRequest(fit=fit, evaluate=Evaluate(bootstrap=20), seed=0, baselines=True, simulated=True, workers=None)


@pytest.fixture
def train(monkeypatch, tmp_path):
    def run(rows, fit):
        monkeypatch.setattr(experiment, "load_rows", lambda *_, **__: rows)
        return WITHOUT_RAY[TrainRequest](Job(request_for(fit), UPath(tmp_path), UPath(tmp_path / "train")))

    return run


def test_the_result_says_how_many_rows_boosting_left_out(train, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS_A_CLASS", 2000)
    result = train(ROWS, make_fit("boosting"))
    negatives = ((ROWS["split"] == "train") & (ROWS["label"] == 0)).sum()
    assert result.procedure.members[0].rows_left_out == negatives // 2
    assert TrainResult.model_validate(result.model_dump(mode="json")) == result
    assert list(result.tests) == ["test_pre", "test_post"] and result.outcome_drift


@pytest.mark.parametrize(
    ("rows", "features", "key"),
    [
        (ROWS.assign(sex=None), Features(), "sex out of features.demographics"),
        (ROWS, Features(demographics=("race",)), "race out of features.demographics"),
        (ROWS, Features(kinds=("diagnosis", "drug")), "drug out of features.kinds"),
    ],
)
def test_an_input_that_nobody_has_stops_the_run(train, rows, features, key):
    with pytest.raises(InputError, match=key):
        train(rows, make_fit(features=features))


@pytest.mark.parametrize("key", ["hidden", "layers", "epochs", "time_bins", "learning_rate"])
def test_a_setting_that_no_machine_could_fit_is_refused(key):
    with pytest.raises(ValueError, match=f"{key} must be .* at most"):
        Train(**{key: 1_000_000})


def predictions(cases):
    """A hundred people, of rising risk, for each number of cases."""
    label = np.concatenate([np.arange(100) < count for count in cases]).astype(float)
    person = np.arange(len(label))
    columns = {"label": label, "probability": person / len(label), "split_hash": person, "subject_hash": person}
    return pd.DataFrame(columns).assign(weight=1.0, group=person // 100)


@pytest.mark.parametrize(
    ("cases", "shown"), [((40, 30, 20), 3), ((40, 30, 0), 2), ((40, 30, 7), 1), ((40, 30, 7, 7), 2), ((10, 9), 0)]
)
def test_no_small_group_can_be_had_by_subtraction(cases, shown):
    table = predictions(cases)
    assert len(breakdowns.by_group(table, table.group, Judge())) == shown


def calibration_bins(table):
    return breakdowns.calibration_bins(table, Cutoffs(table, ALONE), ALONE)


def test_many_rows_of_a_few_people_are_still_a_small_group():
    table = pd.concat([predictions([6])] * 5, ignore_index=True)
    assert breakdowns.by_group(table, table.group, Judge()) == calibration_bins(table) == []


def test_a_calibration_bin_of_ten_events_joins_its_neighbour():
    assert [each.observed for each in calibration_bins(predictions([10, 20, 40]))] == pytest.approx([0.15, 0.4])
    assert [each.observed for each in calibration_bins(predictions([40, 20, 10]))] == pytest.approx([0.4, 0.15])


def test_a_worker_without_rows_changes_nothing(train, monkeypatch, tmp_path):
    alone = train(ROWS, make_fit())
    monkeypatch.setattr(
        experiment, "load_rows", lambda _, __, shard, *___, **____: ROWS.where(np.full(len(ROWS), shard == 1))
    )
    job = Job(request_for(make_fit()), UPath(tmp_path), UPath(tmp_path / "two"))
    first, _ = on_two_workers(lambda group: training.run(job, Context(group=group)))
    assert first.metrics["test_post"].as_json() == pytest.approx(alone.metrics["test_post"].as_json(), rel=1e-3)
