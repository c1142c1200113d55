"""Comparing two models on the same rows, over all workers."""

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.logistic import log_loss


def labelled(rows: Rows) -> Rows:
    return rows.where(~np.isnan(rows["label"])).assign(importance=1.0)


def improvement_z(rows: Rows, old_logits: np.ndarray, new_logits: np.ndarray, group: Group) -> float:
    """The fall in weighted log loss, in standard errors. A subject's rows, or a matched set, count as one unit."""
    weight, label = rows["fit_weight"].astype(float), rows["label"]
    gain = weight * (log_loss(old_logits, label) - log_loss(new_logits, label))
    total_gain, total_weight = group.sum([gain.sum(), weight.sum()])
    by_unit = pd.Series(gain - weight * total_gain / total_weight).groupby(rows["draw"]).sum()
    return float(total_gain / max(np.sqrt(group.sum((by_unit**2).sum())), 1e-12))
