import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from upath import UPath

from benchmarks.planted import planted, shape_of
from stablerisk.ray_training.data.batches import Batcher, training_plan
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context, accumulate_gradients, fit_network
from stablerisk.ray_training.fitting.objective import Objective
from stablerisk.ray_training.fitting.schedule import histories_a_worker, schedule_for
from stablerisk.ray_training.fitting.store import FileCheckpoint
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train
from tests.ray_training.rows import on_two_workers

EXAMPLES = planted(40)
CPU = torch.device("cpu")
SETTINGS = Train("dipole", hidden=8, epochs=1, batch_size=8)


def network(settings=SETTINGS):
    torch.manual_seed(0)
    return Network(shape_of(EXAMPLES), settings)


@pytest.mark.parametrize("first_share", [30, 40])
def test_two_workers_get_one_worker_s_gradient(first_share):
    objective = Objective(network(), SETTINGS, np.ones(1)).eval()

    def gradient(group, rows):
        own = copy.deepcopy(objective)
        accumulate_gradients(own, next(Batcher(EXAMPLES, CPU).batches([rows])), 1 / 40, group)
        return torch.cat([parameter.grad.flatten() for parameter in own.parameters()])

    whole = gradient(Group(), np.arange(40))
    shards = np.split(np.arange(40), [first_share])
    assert whole.abs().max() > 0
    for found in on_two_workers(lambda group: gradient(group, shards[group.rank])):
        torch.testing.assert_close(found, whole)


def test_workers_with_30_and_10_rows_finish_with_one_model():
    networks = [network(), network()]
    shards = np.split(np.arange(40), [30])

    def fit(group):
        shard = EXAMPLES.take(shards[group.rank])
        return fit_network(networks[group.rank], shard, shard, SETTINGS, Context(group=group))

    first, second = on_two_workers(fit)
    assert first == second and len(first) > 1
    torch.testing.assert_close(networks[0].state_dict(), networks[1].state_dict())


def test_a_resumed_fit_repeats_an_uninterrupted_one(tmp_path):
    def killed(epoch, _):
        if epoch == 2:
            raise KeyboardInterrupt

    checkpoint = FileCheckpoint(UPath(tmp_path))
    epochs_run = []
    with pytest.raises(KeyboardInterrupt):
        fit_network(network(), EXAMPLES, EXAMPLES, SETTINGS, Context(checkpoint=checkpoint, progress=killed))
    resuming = Context(checkpoint=checkpoint, progress=lambda epoch, _: epochs_run.append(epoch))
    resumed = fit_network(network(), EXAMPLES, EXAMPLES, SETTINGS, resuming)
    assert resumed == fit_network(network(), EXAMPLES, EXAMPLES, SETTINGS, Context())
    assert epochs_run == [2, 3]


def test_training_stops_early_and_keeps_the_best_parameters():
    opposite = replace(EXAMPLES, event=1 - EXAMPLES.event)
    trained = network()
    history = fit_network(trained, EXAMPLES, opposite, replace(SETTINGS, epochs=50, patience=1), Context())
    assert len(history) < 20
    assert fit_network(trained, EXAMPLES, opposite, SETTINGS, Context())[0] == pytest.approx(min(history))


def test_the_batch_and_rate_follow_the_cohort_workers_and_device_unless_the_batch_is_stated():
    def batch_and_rate(rows, workers=1, device="cpu", **stated):
        found = schedule_for(Train(**stated), rows, rows, workers * histories_a_worker(device, has_channels=False))
        return rows / found.pass_steps, found.learning_rate

    assert batch_and_rate(6400) == batch_and_rate(6400, 8, "cuda") == (128, Train.learning_rate)
    one, four, gpu = (batch_and_rate(2**20, *setup) for setup in ((1, "cpu"), (4, "cpu"), (1, "cuda")))
    assert four == pytest.approx((4 * one[0], 2 * one[1])) and gpu[0] > four[0]
    assert batch_and_rate(2**20, 8, "cuda", batch_size=512, learning_rate=0.01) == (512, 0.01)


def test_patience_grows_where_one_pass_shortens_an_epoch():
    sizes = [(9000, 9000), (90_000, 10_000), (9_000_000, 1_000_000)]
    assert [schedule_for(Train(), rows, histories, 256).slowness for rows, histories in sizes] == [1, 9, 1]


def test_workers_take_their_long_batches_at_the_same_step():
    shards = np.random.default_rng(0).integers(100, size=(2, 6000))
    longest = [[own[batch].max() for batch in training_plan(own, 60, [0], rank)] for rank, own in enumerate(shards)]
    assert np.corrcoef(longest)[0, 1] > 0.99
