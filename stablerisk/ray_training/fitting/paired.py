"""Comparing two models on the same rows, over all workers."""

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.ridge import log_loss

_BINS = 2**16


def labelled(rows: Rows) -> Rows:
    return rows.where(~np.isnan(rows["label"])).assign(importance=1.0)


def improvement_z(rows: Rows, old_logits: np.ndarray, new_logits: np.ndarray, group: Group) -> float:
    """The fall in weighted log loss, in standard errors. A subject's rows, or a matched set, count as one unit."""
    weight = rows["fit_weight"].astype(float)
    label = rows["label"]
    gain = weight * (log_loss(old_logits, label) - log_loss(new_logits, label))
    total_gain, total_weight = group.sum([gain.sum(), weight.sum()])
    # A matched set may span workers, so units are hashed into bins that can be added up. Those that share a bin are
    # independent, which leaves the expected sum of squares as it is.
    bins = (rows["split_hash"] * 2**40).astype(np.int64) % _BINS
    by_unit = group.sum(np.bincount(bins, gain - weight * total_gain / total_weight, _BINS))
    return float(total_gain / max(np.sqrt((by_unit**2).sum()), 1e-12))
