"""One pass over a subject's history must give what a pass for each row gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.gpu_check.cohort import random_cohort, shape_for
from stablerisk.ray_training.data.batches import Batcher, Passes, training_plan
from stablerisk.ray_training.data.examples import Visits
from stablerisk.ray_training.fitting.learners import Neural
from stablerisk.ray_training.fitting.loop import Context, Trainer
from stablerisk.ray_training.fitting.objective import Objective
from stablerisk.ray_training.fitting.scoring import outputs
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train

CPU = torch.device("cpu")
CAUSAL = ["gru", "lstm", "stagenet"]


def awkward_rows():
    """Five dates each, shuffled, with rows that are empty, cut to 12 visits, or have no visit since the row before."""
    rows = random_cohort(12, 20, (5, 16), dates=5)
    rng = np.random.default_rng(0)
    end = rows.end.copy()
    end[1::10] = end[::10]
    end[4::15] = rows.start[4::15]
    day = np.where(end > rows.start, rows.visits.days[end - 1], -2000) + rng.integers(90, size=len(rows))
    targets = {"event": rng.integers(3, size=len(rows)), "domain": rng.integers(2, size=len(rows))}
    numbers = {name: rng.random(len(rows), np.float32) for name in ("weight", "time")}
    rows = replace(rows, start=np.maximum(rows.start, end - 12), end=end, day=day, **targets, **numbers)
    return rows.take(rng.permutation(len(rows)))


ROWS = awkward_rows()


def network(settings, time=True):
    """No parameter is left at 0, where it would hide its input."""
    torch.manual_seed(0)
    made = Network(replace(shape_for(ROWS), time=time), settings)
    for parameter in made.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return made


def logits(model, rows):
    return outputs(model, rows, CPU, lambda found: found[:, :1], 1)[:, 0]


@pytest.mark.parametrize("head", ["binary", "survival"])
@pytest.mark.parametrize("backbone", CAUSAL)
def test_the_loss_and_its_gradient_are_those_of_row_by_row(backbone, head):
    settings = Train(backbone, head=head, hidden=8, dropout=0, layers=2)
    objective = Objective(network(settings), settings, np.array([20, 40]))
    found = {}
    for most_rows in (1, 64):
        batcher = Batcher(ROWS, CPU, most_rows=most_rows)
        loss = objective(next(batcher.batches([np.arange(len(batcher.passes))])))
        found[len(batcher.passes)] = (loss, *torch.autograd.grad(loss, list(objective.parameters())))
    assert min(found) < max(found) / 2
    torch.testing.assert_close(*found.values(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("time", [True, False])
@pytest.mark.parametrize("backbone", ENCODERS)
def test_a_row_s_risk_owes_nothing_to_later_visits_or_rows(backbone, time):
    model = network(Train(backbone, hidden=8), time)
    assert model.encoder.is_causal == (backbone in CAUSAL)
    together = logits(model, ROWS)
    for row in [*range(4), np.argmin(ROWS.end - ROWS.start)]:
        read = slice(ROWS.start[row], ROWS.end[row])
        visits = Visits(ROWS.visits.tokens[read], ROWS.visits.days[read])
        alone = replace(ROWS.take([row]), visits=visits, start=np.array([0]), end=np.array([len(visits.days)]))
        assert together[row] == pytest.approx(logits(model, alone)[0], abs=1e-4)


def test_the_days_since_the_last_visit_count():
    model = network(Train("gru", hidden=8))
    changed = logits(model, replace(ROWS, day=ROWS.day + 200)) != logits(model, ROWS)
    np.testing.assert_array_equal(changed, ROWS.end > ROWS.start)


def test_a_row_without_visits_does_not_join_the_next_subject():
    rows = replace(ROWS.take(np.arange(4)), start=np.array([3, 3, 3, 4]), end=np.array([5, 3, 4, 5]))
    passes = Passes.of(rows, most_rows=64)
    assert [passes.rows_of(np.array([each])).tolist() for each in range(len(passes))] == [[1], [2, 0], [3]]


@pytest.mark.parametrize("dates", [1, 3])
def test_a_fit_takes_one_pass_only_where_rows_share_histories_and_its_file_says_so(dates):
    rows = random_cohort(40, 20, (3, 6), dates)
    learner, loaded = (Neural(replace(shape_for(rows), one_pass=False), Train("gru", hidden=8, epochs=1)) for _ in "ab")
    learner.fit(rows, rows, Context())
    loaded.load(learner.to_bytes())
    assert learner.network.encoder.is_causal == loaded.network.encoder.is_causal == (dates > 1)
    np.testing.assert_array_equal(loaded.logits(rows), learner.logits(rows))


@pytest.mark.parametrize("batch_size", [2, 20])
def test_a_stated_batch_size_counts_rows_and_a_pass_over_the_cohort_has_each_once(batch_size):
    settings = Train("gru", hidden=8, batch_size=batch_size)
    trainer = Trainer(network(settings), ROWS, settings, Context())
    plan = training_plan(trainer.batcher.extents, trainer.schedule.pass_steps, [0], rank=0)
    assert len(plan) == len(ROWS) / batch_size and all(map(len, plan))
    assert sorted(trainer.batcher.passes.rows_of(np.concatenate(plan))) == list(range(len(ROWS)))
