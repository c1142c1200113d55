"""Gradient boosting by LightGBM, on the same counts as logistic regression."""

import re
from typing import Any

import numpy as np
import torch
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.sample import Sample, gathered_sample
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.study.settings import Train

_PARAMETERS = {
    "objective": "binary",
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_FEWEST_ROWS_A_LEAF = 20
_TREES_AT_ONCE = 50
# What LightGBM writes about the rows themselves. Prediction needs none of it.
_ROW_STATISTICS = re.compile(r"^(tree_sizes|split_gain|leaf_(weight|count)|internal_(value|weight|count))=.*\n", re.M)
_RANGES = re.compile(r"^feature_infos=.*", re.M)


def _silence_small_leaves(booster: Any, sample: Sample, first_tree: int) -> None:
    """LightGBM only estimates a leaf's rows, and counts no people, so a leaf may still rest on a few."""
    people = sample.person.max() + 1
    for first in range(first_tree, booster.num_trees(), _TREES_AT_ONCE):
        leaves = booster.predict(sample.design, first, _TREES_AT_ONCE, pred_leaf=True)
        for tree, leaf in enumerate(leaves.reshape(len(sample.label), -1).T.astype(np.int64), first):
            seen = np.zeros((leaf.max() + 1, people), bool)
            seen[leaf, sample.person] = True
            for small in np.flatnonzero(seen.sum(axis=1) < FEWEST_PEOPLE):
                booster.set_leaf_output(tree, int(small), 0.0)


class Boosting(Learner):
    file_suffix = ".txt"

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.booster: Any = None

    def _grow(self, train: Sample, valid: Sample, seed: int) -> None:
        import lightgbm

        # More rows than any ten people have.
        enough_rows = int(np.sort(np.bincount(train.person))[1 - FEWEST_PEOPLE :].sum()) + 1
        trees = self.settings.trees
        parameters = _PARAMETERS | {
            "num_leaves": trees.leaves,
            "learning_rate": trees.learning_rate,
            "lambda_l2": trees.penalty,
            "feature_fraction_bynode": trees.input_share,
            "min_data_in_leaf": max(enough_rows, _FEWEST_ROWS_A_LEAF),
            "seed": seed,
            "num_threads": torch.get_num_threads(),
        }
        earlier_trees = self.booster.num_trees() if self.booster else 0
        stop = lightgbm.early_stopping(30, verbose=False)
        fitted, checked = (lightgbm.Dataset(each.design, each.label, weight=each.weight) for each in (train, valid))
        self.booster = lightgbm.train(parameters, fitted, 2000, [checked], init_model=self.booster, callbacks=[stop])
        _silence_small_leaves(self.booster, train, earlier_trees)

    def fit(self, train: Examples, valid: Examples, context: Context) -> None:
        """On a sample. LightGBM's own way to share a fit exchanges a histogram of every input at every split."""
        group = context.group
        fitted = gathered_sample(train, self.shape, group)
        checked = gathered_sample(valid, self.shape, group)
        if fitted and checked:
            self._grow(fitted, checked, context.seed)
        self.rows_left_out = int(group.sum(len(train) - (len(fitted.label) if fitted else 0)))
        self.load(group.from_first(self.to_bytes() if fitted else None))

    def logits(self, examples: Examples) -> np.ndarray:
        if not len(examples):
            return np.empty(0)
        design = sparse.csr_matrix(design_matrix(examples, self.shape))
        return np.asarray(self.booster.predict(design, raw_score=True, num_threads=torch.get_num_threads()))

    def to_bytes(self) -> bytes:
        text = _ROW_STATISTICS.sub("", self.booster.model_to_string())
        # An input's largest value is one person's.
        return _RANGES.sub("feature_infos=" + " ".join(["none"] * self.booster.num_feature()), text).encode()

    def load(self, content: bytes) -> None:
        import lightgbm

        self.booster = lightgbm.Booster(model_str=content.decode())
