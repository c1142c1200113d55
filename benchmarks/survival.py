"""DeepHit's time-dependent C-index on METABRIC, SUPPORT and its own competing-risk set, over random 64/16/20 splits."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape, Visits
from stablerisk.ray_training.evaluation.survival_metrics import concordance
from stablerisk.ray_training.fitting.learners import Neural
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.shared.study.settings import Train

# File -> its time and event columns, and the pattern of its features.
SETS = {
    "metabric.csv": ("duration", "event", r"^x\d"),
    "support.csv": ("duration", "event", r"^x\d"),
    "synthetic_comprisk.csv": ("time", "label", r"^feature"),
}


def baseline_examples(features, time, event):
    """Rows with covariates and no visits."""
    nothing = Visits(sparse.csr_array((0, 1), dtype=np.float32), np.empty(0, np.int32))
    zeros = np.zeros(len(time), np.int64)
    inputs = Examples.of_inputs(nothing, zeros, zeros, zeros, features.astype(np.float32))
    return replace(inputs, event=event.astype(np.int64), time=time.astype(np.float32))


def c_indices(path, seed):
    """For each cause. Times are replaced by their quantiles among the training rows, which keeps their order."""
    table = pd.read_csv(path)
    (time, event, pattern) = SETS[path.name]
    train, valid, test = np.split(
        np.random.default_rng(seed).permutation(len(table)), [int(len(table) * share) for share in (0.64, 0.8)]
    )
    features = table.filter(regex=pattern).to_numpy()
    features = (features - features[train].mean(axis=0)) / features[train].std(axis=0)
    quantile = np.searchsorted(np.sort(table[time].iloc[train]), table[time], side="right") / len(train)
    rows = baseline_examples(features, quantile, table[event].to_numpy())
    learner = Neural(Shape((0,), features.shape[1], False), Train("deephit"))
    learner.fit(rows.take(train), rows.take(valid), Context(seed))
    grid = np.linspace(0.01, 1, 100)
    times = table[time].to_numpy()[test]
    events = rows.event[test]
    in_days = np.quantile(table[time].iloc[train], grid)
    return [
        concordance(learner.incidence(rows.take(test), grid, cause), in_days, times, events == cause)
        for cause in range(1, rows.event.max() + 1)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name in SETS:
        found = np.array([c_indices(folder / name, seed) for seed in range(5)])
        print(name, "mean", found.mean(axis=0).round(3), "sd", found.std(axis=0, ddof=1).round(3))
