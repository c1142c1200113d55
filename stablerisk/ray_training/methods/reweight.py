"""Sample reweighting (Lee, Yin and Zhang 2023): weights that bring pre-shift codes and latents to post-shift ones.

The loss is the paper's, minimised by exponentiated gradient. That keeps the weights positive and their sum at N with no
penalty, and keeps each log weight a linear function of the row, which therefore weights validation rows too.
"""

from dataclasses import asdict, dataclass

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.shift import effective_share, gap, normalised
from stablerisk.ray_training.fitting.store import Arrays
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.ray_training.methods.autoencoder import PLACES, fit_autoencoder, latent_profiles
from stablerisk.shared.stages.training import Weighting

# The earliest step is kept that comes within this share of the starting held-out loss of the best.
_CLOSE_ENOUGH = 0.02
_PATIENCE = 40


@dataclass(frozen=True)
class Sample:
    counts: sparse.csr_array
    profiles: np.ndarray

    def totals(self, group: Group, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Weighted code counts, and latent sums by place. These few thousand numbers are all that workers exchange."""
        weights = np.ones(len(self.profiles)) if weights is None else weights
        summed = group.sum(np.concatenate([weights @ self.counts, weights.astype(np.float32) @ self.profiles]))
        codes, latent = np.split(summed, [self.counts.shape[1]])
        return codes, latent.reshape(len(PLACES) - 1, -1) + 1e-9

    def log_weights(self, tilt: np.ndarray) -> np.ndarray:
        on_codes, on_latent = np.split(tilt, [self.counts.shape[1]])
        return np.asarray(self.counts @ on_codes + self.profiles @ on_latent.astype(np.float32))


def losses(
    pre: tuple[np.ndarray, np.ndarray], post: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The code MSE and the latent KL(post || pre), and the gradient of each in the pre-shift totals.

    Each place's latent sums are scaled to a distribution, and the places' divergences are averaged by their visits.
    """
    codes = pre[0] / pre[0].sum()
    target = post[0] / post[0].sum()
    pull = 2 * (codes - target) / max(len(codes) - 1, 1)
    sums = pre[1].sum(axis=1, keepdims=True)
    latent = pre[1] / sums
    wanted = post[1] / post[1].sum(axis=1, keepdims=True)
    place_shares = post[1].sum(axis=1, keepdims=True) / post[1].sum()
    divergence = (place_shares * wanted * np.log(wanted / latent)).sum()
    gradients = [(pull - pull @ codes) / pre[0].sum(), (place_shares * (1 - wanted / latent) / sums).ravel()]
    return np.array([gap(codes, target), divergence]), gradients


def _descend(task: Task, pre: Sample, post: Sample, held_out: Sample) -> Arrays:
    settings = task.settings.weights
    group = task.group
    start, target, check = (sample.totals(group) for sample in (pre, post, held_out))
    task.shift.require_overlap(start[0], target[0])
    shares = np.array([settings.alpha, settings.beta]) / (settings.alpha + settings.beta)
    scales, check_scales = (shares / np.maximum(losses(start, goal)[0], 1e-30) for goal in (target, check))
    tilts = [np.zeros(len(start[0]) + start[1].size)]
    log_weights = np.zeros(len(pre.profiles))
    curve = list[float]()
    for step in range(settings.steps + 1):
        task.progress("learning weights", step, settings.steps)
        weights = normalised(log_weights, group)
        if step and effective_share(weights, group) < settings.min_effective_share:
            break
        totals = pre.totals(group, weights)
        curve.append(check_scales @ losses(totals, check)[0])
        direction = -np.concatenate(
            [scale * each for scale, each in zip(scales, losses(totals, target)[1], strict=True)]
        )
        move = pre.log_weights(direction / max(np.abs(direction).max(), 1e-300))
        count, squares = group.sum([len(move), move @ move])
        if step - np.argmin(curve) >= _PATIENCE or not squares:
            break
        # Each step moves the log weights by the learning rate, in root mean square.
        size = settings.learning_rate / np.sqrt(squares / count)
        log_weights += size * move
        tilts.append(tilts[-1] + size * direction / np.abs(direction).max())
    kept = int(np.argmax(np.array(curve) <= min(curve) + _CLOSE_ENOUGH))
    return {"tilt": tilts[kept], "curve": np.array(curve), "step": np.array([kept])}


def learn_weights(task: Task) -> tuple[Rows, Rows, Weighting]:
    """The training and validation rows with their weights."""
    view = task.shift
    settings = task.settings.weights
    group = task.group
    seed = task.context.seed
    task.progress("fitting the autoencoder", 0, 0)
    encoder = task.cache.get(
        group, lambda: fit_autoencoder(view, settings.latent, seed), "autoencoder", settings.latent, seed
    )

    def sample(rows: Rows) -> Sample:
        return Sample(view.counts(rows), latent_profiles(view, rows, encoder))

    pre = sample(view.train)
    learned = task.cache.get(
        group, lambda: _descend(task, pre, sample(view.adapt), sample(view.held_out)), "weights", asdict(settings), seed
    )
    train = view.train.assign(importance=normalised(pre.log_weights(learned["tilt"]), group))
    valid = view.valid.assign(importance=normalised(sample(view.valid).log_weights(learned["tilt"]), group))
    return train, valid, Weighting(steps=int(learned["step"][0]), held_out_loss=learned["curve"].tolist())


def fit(task: Task) -> Fitted:
    return task.fit_weighted("reweight", *learn_weights(task))
