"""Domain-adversarial training: DG (Guo et al. 2022), a domain a year, and AdaDiag (Zhang et al. 2022), two domains."""

from dataclasses import replace

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.ridge import ridge_logistic
from stablerisk.ray_training.fitting.shift import normalised
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.shared.stages.training import Weighting

_DISCRIMINATOR_PENALTY = 1000.0


def _by_discriminator(task: Task, labelled_target: bool) -> Fitted:
    """Counts are no learned representation for an adversary to change, so the discriminator's odds weight the rows."""
    view = task.shift
    group = task.group
    every = view.train + view.adapt
    is_target = (every["split"] == "adapt").astype(float)
    origin = np.zeros(len(view.names) + 1)
    design = view.counts(every).log1p()
    odds = ridge_logistic(design, is_target, np.ones(len(every)), _DISCRIMINATOR_PENALTY, origin, origin, group)[:-1]
    train, valid = (
        rows.assign(importance=normalised(view.counts(rows).log1p() @ odds, group)) for rows in (view.train, view.valid)
    )
    fitted = task.fit(task.settings.method, train + task.adapt if labelled_target else train, valid)
    return replace(fitted, weighting=Weighting())


def _years(rows: Rows) -> np.ndarray:
    return rows["day"].astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)


def by_year(task: Task) -> Fitted:
    """Post-shift rows join the loss where their labels have matured, and teach the adversary either way."""
    if not task.has_network:
        return _by_discriminator(task, labelled_target=True)
    rows = task.train + task.adapt
    years = task.group.distinct(_years(rows))
    return task.fit("dg", rows.assign(domain=np.searchsorted(years, _years(rows))), task.valid)


def source_and_target(task: Task) -> Fitted:
    """Unsupervised: post-shift rows teach the adversary alone."""
    if not task.has_network:
        return _by_discriminator(task, labelled_target=False)
    task = replace(task, context=replace(task.context, deep_adversary=True))
    return task.fit("adadiag", task.train.assign(domain=0) + task.adapt.assign(domain=1, importance=0.0), task.valid)
