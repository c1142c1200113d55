"""Networks on the device against the same networks in float32 on the CPU. Each check yields findings."""

import copy
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logit

from benchmarks.gpu_check.cohort import RISK_CODE, shape_for
from benchmarks.gpu_check.findings import CPU, Finding, never_waiting, relative_error
from stablerisk.ray_training.fitting.loop import Trainer, fit_network
from stablerisk.ray_training.fitting.scoring import outputs
from stablerisk.ray_training.models.network import Network

# bfloat16 keeps three digits, and a GPU's float32 recurrent layers four.
_GRADIENT_ERROR = 0.05
_LOGIT_ERROR = 0.02
# The loss is scaled as in the batch of eight GPUs, where a non-case's gradient is too small for float16.
_LARGE_BATCH = 8 * 4096


def new_network(cohort, settings):
    """With the head's level at the outcome's rate, as a fit starts."""
    torch.manual_seed(0)
    network = Network(shape_for(cohort), settings)
    network.head.bias.data.fill_(logit(cohort.label.mean() / len(network.head.bias)))
    return network


def _gradients(network, cohort, settings, context, exact):
    torch.manual_seed(0)
    trainer = Trainer(copy.deepcopy(network), cohort, settings, context)
    trainer.objective.uses_bfloat16 &= not exact
    batch = next(trainer.batcher.batches([np.arange(len(trainer.batcher.passes))]))
    (trainer.objective(batch) / _LARGE_BATCH).backward()
    codes = torch.cat([each.grad.flatten() for each in trainer.code_vectors])
    return codes, torch.cat([each.grad.flatten() for each in trainer.parameters if each.grad is not None])


def gradients(network, cohort, settings, context):
    """Of all rows, and of the non-cases alone, whose small gradients the cases' would hide."""
    for name, weight in (("gradient", cohort.weight), ("gradient of non-cases", cohort.weight * ~cohort.label)):
        rows = replace(cohort, weight=weight)
        found = _gradients(network, rows, settings, context, exact=False)
        expected = _gradients(network, rows, settings, replace(context, device=CPU), exact=True)
        yield Finding(name, max(map(relative_error, found, expected)), _GRADIENT_ERROR)


def _log_odds(network, cohort, settings, device):
    def of_any_event(logits):
        return logits[:, :-1].logsumexp(1, keepdim=True) if settings.survival else logits

    return outputs(copy.deepcopy(network).to(device), cohort, device, of_any_event, 1)[:, 0]


def risks(network, cohort, settings, device):
    found, expected = (_log_odds(network, cohort, settings, each) for each in (device, CPU))
    yield Finding("log odds", np.abs(found - expected).max(), _LOGIT_ERROR)


def learning(network, train, valid, settings, context):
    """Fits the network, which must then rank the holders of the risk code above the others."""
    fit_network(network.to(context.device), train, valid, settings, context)
    found = _log_odds(network, valid, settings, context.device)
    has_it = valid.counts[:, [RISK_CODE]].toarray()[:, 0] > 0
    yield Finding("pairs ranked wrongly", (found[has_it, None] <= found[~has_it]).mean(), 0.1)
    network.to(CPU)


def steps_without_waiting(network, cohort, settings, context):
    """Raises where a step makes the host wait for a GPU."""
    trainer = Trainer(copy.deepcopy(network), cohort, settings, context)
    batches = trainer.batcher.batches([np.arange(min(len(trainer.batcher.passes), 16))] * 2)
    trainer.step(next(batches), 0)
    with never_waiting(context.device):
        trainer.step(next(batches), 1)
    yield Finding("parameters that are not finite", sum(int((~p.isfinite()).sum()) for p in trainer.parameters), 0)


def against_the_cpu(network, cohort, settings, context):
    yield from risks(network, cohort, settings, context.device)
    yield from gradients(network, cohort, settings, context)
    yield from steps_without_waiting(network, cohort, settings, context)
