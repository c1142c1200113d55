"""Needs only PyTorch, NumPy, SciPy, pandas and safetensors: `pytest --noconftest tests/gpu`."""

import copy

import numpy as np
import pytest
import torch

from benchmarks.planted import planted, shape_of
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.learners import Neural
from stablerisk.ray_training.fitting.loop import Context, Trainer
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = torch.device("cuda")


@pytest.mark.parametrize("backbone", ENCODERS)
def test_learns_on_the_gpu_and_scores_the_same_on_the_cpu(backbone):
    train = planted(1000)
    test = planted(300, seed=1)
    learner = Neural(shape_of(train), Train(backbone, hidden=32, epochs=5, learning_rate=0.01))
    learner.fit(train, test, Context(device=CUDA))
    on_cpu = copy.copy(learner)
    on_cpu.device = torch.device("cpu")
    on_cpu.load(learner.to_bytes())
    assert Scored(test.label, learner.logits(test)).metrics(np.ones(len(test)))["auroc"] > 0.9
    np.testing.assert_allclose(on_cpu.logits(test), learner.logits(test), atol=0.02)


@pytest.mark.parametrize("backbone", ENCODERS)
def test_an_epoch_never_waits_for_the_device(backbone):
    train = planted(512)
    settings = Train(backbone)
    trainer = Trainer(Network(shape_of(train), settings), train, settings, Context(device=CUDA))
    trainer.run_epoch(0)
    before = trainer.parameters[0].clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.run_epoch(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(before, trainer.parameters[0])
