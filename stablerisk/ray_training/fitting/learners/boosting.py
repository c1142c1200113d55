"""Gradient boosting by LightGBM, on the same counts as logistic regression."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.shared.study.settings import Train

# Trees are grown on one worker. Past this many rows of a class, it gets every k-th of them, weighted by k.
MOST_ROWS_A_CLASS = 200_000
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.06,
    "num_leaves": 8,
    "min_data_in_leaf": 20,
    "feature_fraction_bynode": 0.5,
    "lambda_l2": 10,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Boosting(Learner):
    file_suffix = ".txt"

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.booster: Any = None

    def _gathered(self, examples: Examples, group: Group) -> Any:
        import lightgbm

        parts = []
        for label in (False, True):
            rows = np.flatnonzero(examples.label == label)
            stride = max(-(-int(group.sum(len(rows))) // MOST_ROWS_A_CLASS), 1)
            kept = examples.take(rows[::stride])
            parts += group.gather_on_first((design_matrix(kept, self.shape), kept.label, kept.weight * stride))
        if group.rank:
            return None
        designs, labels, weights = zip(*parts, strict=True)
        design = sparse.csr_matrix(sparse.vstack(designs))
        return lightgbm.Dataset(design, np.concatenate(labels), weight=np.concatenate(weights), free_raw_data=False)

    def fit(self, train: Examples, valid: Examples, context: Context) -> None:
        import lightgbm

        fitted, checked = self._gathered(train, context.group), self._gathered(valid, context.group)
        if context.group.rank == 0:
            parameters = _PARAMETERS | {"seed": context.seed, "num_threads": torch.get_num_threads()}
            stop = lightgbm.early_stopping(30, verbose=False)
            self.booster = lightgbm.train(
                parameters, fitted, 2000, [checked], init_model=self.booster, callbacks=[stop]
            )
        self.load(context.group.gather(self.to_bytes() if context.group.rank == 0 else None)[0])

    def logits(self, examples: Examples) -> np.ndarray:
        if not len(examples):
            return np.empty(0)
        design = sparse.csr_matrix(design_matrix(examples, self.shape))
        return np.asarray(self.booster.predict(design, raw_score=True, num_threads=torch.get_num_threads()))

    def to_bytes(self) -> bytes:
        return str(self.booster.model_to_string()).encode()

    def load(self, content: bytes) -> None:
        import lightgbm

        self.booster = lightgbm.Booster(model_str=content.decode())
