"""Sample reweighting (Lee, Yin and Zhang 2023): weights that bring pre-shift codes and latents to post-shift ones."""

from dataclasses import asdict, replace

import numpy as np
import torch

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.descent import Descent, Distributions, Sample, losses, mean_one
from stablerisk.ray_training.fitting.shift import normalised
from stablerisk.ray_training.fitting.store import Arrays
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.ray_training.methods import target as targets
from stablerisk.ray_training.methods.autoencoder import fit_autoencoder, latent_profiles
from stablerisk.ray_training.models.autoencoder import PLACES
from stablerisk.shared.stages.training import Weighting

# The host looks at the losses once in so many steps.
_STEPS_AT_ONCE = 20


def _losses_by_chance(post: Distributions, code_errors: np.ndarray, latent_errors: np.ndarray) -> np.ndarray:
    """[replicates, 2]: the losses that these errors alone would give."""
    found = []
    for of_codes, of_latent in zip(code_errors, latent_errors, strict=True):
        latent = (post.latent + post.latent.new_tensor(of_latent)).clamp(min=1e-12)
        codes = post.codes + post.codes.new_tensor(of_codes)
        found.append(losses(replace(post, codes=codes, latent=latent / latent.sum(dim=1, keepdim=True)), post))
    return torch.stack(found).cpu().numpy()


def _descend(task: Task, descent: Descent, train: Sample) -> tuple[np.ndarray, list[float], int]:
    """The tilt to keep, the loss at each step, and the step that is kept."""
    settings = task.settings.weights
    tilts = list[torch.Tensor]()
    gaps = list[float]()

    def keeps_enough(tilt: torch.Tensor) -> bool:
        return bool(mean_one(train.log_weights(tilt), task.group)[1] >= settings.min_effective_share)

    while len(gaps) <= settings.steps and min(gaps, default=np.inf) > 1:
        task.progress("learning weights", len(gaps), settings.steps)
        steps = [descent.step() for _ in range(min(_STEPS_AT_ONCE, settings.steps + 1 - len(gaps)))]
        tilts += [tilt for tilt, _ in steps]
        gaps += torch.stack([loss for _, loss in steps]).tolist()
        last = next((step for step in range(len(tilts) - 1, 0, -1) if keeps_enough(tilts[step])), 0)
        if last < len(tilts) - 1:
            del gaps[last + 1 :]
            break
    kept = targets.step_to_keep(gaps)
    return tilts[kept].cpu().numpy(), gaps, kept


def _learn(task: Task, encoder: Arrays) -> Arrays:
    settings = task.settings.weights
    group = task.group
    target = targets.Target.of(task)
    samples = []
    code_errors = latent_errors = np.zeros(1)
    for seed, rows in enumerate(target.samples):
        counts = task.shift.counts(rows)
        profiles = latent_profiles(task.shift, rows, encoder)
        samples.append(Sample(counts, profiles, task.context.device))
        code_errors = code_errors + targets.chance_errors(rows, counts, 1, group, seed)[:, 0]
        latent_errors = latent_errors + targets.chance_errors(rows, profiles, len(PLACES) - 1, group, seed)
    pre, post = (
        Distributions.of(each.totals(each.profiles.new_ones(each.rows), group), each.codes) for each in samples[:2]
    )
    targets.require_overlap(pre.codes.cpu().numpy(), post.codes.cpu().numpy())

    # Each loss counts in units of its own sampling noise, so that one that holds nothing else cannot lead the descent.
    by_chance = _losses_by_chance(post, code_errors, latent_errors)
    shares = np.array([settings.alpha, settings.beta]) / (settings.alpha + settings.beta)
    scales = shares / np.maximum(by_chance.mean(axis=0), 1e-30)
    start = float(scales @ losses(pre, post).cpu().numpy())
    descent = Descent(samples[0], post, post.codes.new_tensor(scales), settings.learning_rate, group)
    if not target.is_shifted(start, by_chance @ scales):
        return targets.learned(target, descent.tilt.cpu().numpy(), [start], 0, is_shifted=False)
    train = samples[0] if target.train is None else samples[2]
    return targets.learned(target, *_descend(task, descent, train), is_shifted=True)


def learn_weights(task: Task) -> tuple[Rows, Rows, Weighting]:
    """The training and validation rows with their weights."""
    view = task.shift
    settings = task.settings.weights
    context = task.context
    task.progress("fitting the autoencoder", 0, 0)
    encoder = task.cache.get(
        task.group,
        lambda: fit_autoencoder(view, settings.latent, context),
        "autoencoder",
        settings.latent,
        context.seed,
    )
    found = task.cache.get(task.group, lambda: _learn(task, encoder), "weights", asdict(settings), context.seed)
    on_codes, on_latent = np.split(found["tilt"], [len(view.names)])

    def weights_of(rows: Rows) -> np.ndarray:
        return normalised(view.counts(rows) @ on_codes + latent_profiles(view, rows, encoder) @ on_latent, task.group)

    return targets.weighted(task, found, weights_of)


def fit(task: Task) -> Fitted:
    return task.fit_weighted("reweight", *learn_weights(task))
