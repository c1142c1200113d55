"""Devices, dtypes and launches on a GPU, without one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.planted import planted, shape_of
from stablerisk.ray_training.fitting.descent import Descent, Distributions, Sample
from stablerisk.ray_training.fitting.loop import Context, Trainer
from stablerisk.ray_training.fitting.scoring import ScoringBatches
from stablerisk.ray_training.models.autoencoder import PLACES, Autoencoder, VisitBatch
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train
from tests.ray_training.fake_gpu import CUDA, HostGroup, Launches, fake_gpu

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer")
VISITS = 2
# With the cutting of the batch and the optimiser. A cuDNN layer counts as its stand-in.
MOST_LAUNCHES = dict.fromkeys(ENCODERS, 250) | {"gru": 150, "lstm": 150, "stagenet": 310, "concare": 470}
MOST_FOR_A_VISIT = {"stagenet": 26, "concare": 14}


def trainer_of(settings, visits=VISITS, domains=1, **context):
    """Its copy of the rows is fake, so each needs rows of its own."""
    examples = planted(6, visits=(visits, visits + 1))
    examples = replace(examples, domain=np.arange(6) % domains)
    network = Network(replace(shape_of(examples), one_pass=True), settings)
    return Trainer(network, examples, settings, Context(group=HostGroup(), device=CUDA, **context)), examples


def launches_of_a_step(trainer):
    """With the cutting of its batch, once the optimiser has its state."""
    batches = trainer.batcher.batches([np.arange(6)] * 2)
    trainer.step(next(batches), 0)
    with Launches() as launches:
        trainer.step(next(batches), 1)
    assert launches.copies_from_host == 0
    assert torch.float16 not in launches.dtypes
    gradients = [each.grad for each in trainer.parameters if each.grad is not None]
    assert {(each.device, each.dtype) for each in trainer.parameters + gradients} == {(CUDA, torch.float32)}
    return launches


@pytest.mark.parametrize("backbone", ENCODERS)
def test_a_step_and_scoring_stay_on_the_device_and_launch_little(backbone):
    with fake_gpu():
        trainer, examples = trainer_of(Train(backbone, hidden=8))
        step = launches_of_a_step(trainer)
        batch = next(iter(ScoringBatches(trainer.average.encoder, examples, CUDA)))
        with torch.no_grad(), Launches() as scoring:
            logits = trainer.average(batch)
        if backbone in MOST_FOR_A_VISIT:
            longer = launches_of_a_step(trainer_of(Train(backbone, hidden=8), VISITS + 1)[0])
            assert 0 < longer.names.total() - step.names.total() <= MOST_FOR_A_VISIT[backbone]
    assert step.names.total() <= MOST_LAUNCHES[backbone]
    # In a GRU or LSTM, all the large products are cuDNN's.
    assert (torch.bfloat16 in step.product_dtypes) == (backbone not in ("gru", "lstm"))
    assert logits.is_cuda and scoring.product_dtypes == {torch.float32} and scoring.copies_from_host == 0


def test_an_adversary_and_the_survival_head_stay_on_the_device():
    with fake_gpu():
        trainer = trainer_of(Train("gru", head="survival", hidden=8), domains=2, deep_adversary=True)[0]
        launches_of_a_step(trainer)
        assert all(each.grad is not None for each in trainer.objective.adversary.parameters())


def test_the_autoencoder_and_the_weights_descent_stay_on_the_device():
    examples = planted(6)
    codes = examples.counts.shape[1]
    with fake_gpu():
        autoencoder = Autoencoder(codes, 4, 0, CUDA)
        visits = VisitBatch.of(examples.visits.tokens, np.ones(len(examples.visits.days)), CUDA)
        sample = Sample(examples.counts, np.ones((6, 4 * (len(PLACES) - 1)), np.float32), CUDA)
        target = Distributions.of(sample.totals(torch.ones(6, device=CUDA), HostGroup()), codes)
        descent = Descent(sample, target, target.codes.new_ones(2), 0.01, HostGroup())
        with Launches() as launches:
            results = [autoencoder.step(visits), *descent.step()]
    assert all(each.is_cuda for each in results)
    assert launches.copies_from_host == 0 and launches.names.total() <= 120


def test_the_fake_refuses_what_would_wait_or_fail_on_a_gpu():
    with fake_gpu(), Launches():
        values = torch.ones(3, device=CUDA) * torch.rand(3, device=CUDA)
        for mistake in (values.sum().item, values.cpu, lambda: values[values > 0], lambda: values + torch.ones(3)):
            with pytest.raises((RuntimeError, AssertionError)):
                mistake()
