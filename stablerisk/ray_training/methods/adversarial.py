"""Domain-adversarial training: DG (Guo et al. 2022), a domain a year, and AdaDiag (Zhang et al. 2022), two domains."""

from dataclasses import replace

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.learners.logistic import ridge_logistic
from stablerisk.ray_training.fitting.shift import normalised
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.shared.study.settings import TABULAR

_DISCRIMINATOR_PENALTY = 1000.0


def _by_discriminator(task: Task, labelled_target: bool) -> Fitted:
    """Counts are no learned representation for an adversary to change, so the discriminator's odds weight the rows."""
    view, group = task.shift, task.group
    every = view.train + view.adapt
    is_target, origin = (every["split"] == "adapt").astype(float), np.zeros(len(view.names) + 1)
    design = view.counts(every).log1p()
    odds = ridge_logistic(design, is_target, np.ones(len(every)), _DISCRIMINATOR_PENALTY, origin, origin, group)[:-1]
    train, valid = (
        rows.assign(importance=normalised(view.counts(rows).log1p() @ odds, group)) for rows in (view.train, view.valid)
    )
    fitted = task.fit(task.settings.method, train + task.adapt if labelled_target else train, valid)
    return replace(fitted, notes={"weighting": {}})


def _years(rows: Rows) -> np.ndarray:
    return rows["day"].astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)


def by_year(task: Task) -> Fitted:
    """Post-shift rows join the loss where their labels have matured, and teach the adversary either way."""
    if task.settings.backbone in TABULAR:
        return _by_discriminator(task, labelled_target=True)
    rows = task.train + task.adapt
    years = np.unique(np.concatenate(task.group.gather(np.unique(_years(rows)))))
    return task.fit("dg", rows.assign(domain=np.searchsorted(years, _years(rows))), task.valid)


def source_and_target(task: Task) -> Fitted:
    """Unsupervised: post-shift rows teach the adversary alone."""
    if task.settings.backbone in TABULAR:
        return _by_discriminator(task, labelled_target=False)
    return task.fit("adadiag", task.train.assign(domain=0) + task.adapt.assign(domain=1, importance=0.0), task.valid)
