"""The checks: one for each backbone, and one for each thing that a method does on the device."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from benchmarks.gpu_check import networks
from benchmarks.gpu_check.cohort import random_cohort
from benchmarks.gpu_check.findings import CPU, Finding, never_waiting, relative_error
from stablerisk.ray_training.fitting.descent import Descent, Distributions, Sample
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.models.autoencoder import PLACES, Autoencoder, VisitBatch
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.shared.study.settings import Train

_CODES = 100
_LATENT = 8
_STEPS = 20


@dataclass
class Checks:
    device: torch.device
    hidden: int = 64
    most_visits: int = 300

    @cached_property
    def long(self):
        """Long histories, each read at two dates, with a case among them."""
        cohort = random_cohort(16, _CODES, (2, self.most_visits), dates=2)
        return replace(cohort, event=np.where(cohort.person == 0, 1, cohort.event))

    def settings(self, backbone, **others):
        # Devices draw different random numbers, so there is no dropout.
        return Train(backbone, hidden=self.hidden, dropout=0, batch_size=128, epochs=3, **others)

    def backbone(self, name):
        """Trained on short histories, and then compared on long ones."""
        train, valid = (random_cohort(size, _CODES, (3, 6), dates=2, seed=size) for size in (5000, 1000))
        settings = self.settings(name)
        context = Context(device=self.device)
        network = networks.new_network(train, settings)
        yield from networks.learning(network, train, valid, settings, context)
        yield from networks.against_the_cpu(network, self.long, settings, context)

    def objective(self, weighted=False, domains=1, deep_adversary=False, head="binary"):
        weight = np.random.default_rng(0).lognormal(0, weighted, len(self.long)).astype(np.float32)
        cohort = replace(self.long, weight=weight, domain=self.long.person % domains)
        settings = self.settings("gru", head=head)
        context = Context(device=self.device, deep_adversary=deep_adversary)
        yield from networks.against_the_cpu(networks.new_network(cohort, settings), cohort, settings, context)

    def _after_steps(self, name, prepare):
        """`prepare(device)` gives a function that takes a step and returns a tensor."""
        results = []
        for device in (self.device, CPU):
            step = prepare(device)
            step()
            with never_waiting(device):
                results.append([step() for _ in range(_STEPS)][-1])
        yield Finding(name, relative_error(*results), 0.01)

    def _autoencoder(self, device):
        visits = self.long.visits.tokens.minimum(1)
        batch = VisitBatch.of(visits, np.full(visits.shape[0], 1 / visits.shape[0]), device)
        return partial(Autoencoder(_CODES, _LATENT, 0, device).step, batch)

    def _descent(self, device):
        rng = np.random.default_rng(0)
        profiles = rng.random((len(self.long), (len(PLACES) - 1) * _LATENT), np.float32)
        sample = Sample(self.long.counts, profiles, device)
        shifted = torch.from_numpy(rng.lognormal(size=sample.rows).astype(np.float32)).to(device)
        target = Distributions.of(sample.totals(shifted, Group()), _CODES)
        descent = Descent(sample, target, target.codes.new_ones(2), 0.01, Group())
        return lambda: descent.step()[0]

    def reweighting(self):
        yield from self._after_steps("autoencoder's loss", self._autoencoder)
        yield from self._after_steps("log weights", self._descent)
        yield from self.objective(weighted=True)

    def by_name(self):
        """The other methods choose rows or recode them on the host, and then fit as a backbone's own check does."""
        return {name: partial(self.backbone, name) for name in ENCODERS} | {
            "survival head": partial(self.objective, head="survival"),
            "reweight": self.reweighting,
            "balance": partial(self.objective, weighted=True),
            "dg": partial(self.objective, domains=3),
            "adadiag": partial(self.objective, domains=2, deep_adversary=True),
        }
