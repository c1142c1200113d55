"""The backbone, logistic regression and boosting as one model: a weighted mean of their log odds."""

from dataclasses import replace
from itertools import product

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.ridge import log_loss
from stablerisk.ray_training.fitting.task import Fitted, Task

_STEPS = 10


def blended(task: Task, fitted: Fitted, judged: Rows) -> Fitted:
    """All are fitted on the same rows. Their shares, in tenths, have the least log loss on `judged`."""
    models = [fitted.model, *task.fit_tabular("blended", fitted.train, fitted.valid, fitted.model.vocabulary).values()]
    logits = np.array([model.logits(judged) for model in models])
    weight = judged["fit_weight"].astype(float)
    # The backbone always keeps a share: it is what the study asked for, and it shapes a survival curve.
    splits = [steps for steps in product(range(_STEPS + 1), repeat=len(models)) if steps[0] and sum(steps) == _STEPS]
    choices = np.array(splits[::-1]) / _STEPS
    losses = task.group.sum([weight @ log_loss(shares @ logits, judged["label"]) for shares in choices])
    shares = choices[np.argmin(losses)].tolist()
    members = [(model.members[0][0], share) for model, share in zip(models, shares, strict=True) if share]
    return replace(fitted, model=replace(fitted.model, members=members))
