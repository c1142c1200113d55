"""On a real GPU. `python -m benchmarks.gpu_check` runs the first of these without the package's other dependencies."""

from typing import get_args

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.gpu_check.checks import Checks
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.methods import METHODS
from stablerisk.shared.study.settings import Method
from tests.ray_training.rows import make_rows, make_task

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = torch.device("cuda")
CHECKS = Checks(CUDA).by_name()


@pytest.mark.parametrize("name", CHECKS)
def test_agrees_with_the_cpu(name):
    assert [str(each) for each in CHECKS[name]() if not each.passed] == []


@pytest.mark.parametrize("method", get_args(Method))
def test_a_whole_method_learns_and_its_model_scores_the_same_on_the_cpu(method):
    rows = make_rows(post_mix=0.8)
    model = METHODS[method](make_task(rows, "gru", method, context=Context(device=CUDA))).model
    tested = rows.where(rows["split"] == "test_post")
    logits = model.logits(tested)
    assert roc_auc_score(tested["label"], logits) > 0.7
    np.testing.assert_allclose(model.to(torch.device("cpu")).logits(tested), logits, atol=0.02)
