"""Ridge logistic regression, exact on any number of workers, with its penalty chosen on the validation rows."""

import numpy as np
import safetensors.numpy
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.summaries import age_knots, with_summaries
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.ridge import log_loss, ridge_logistic
from stablerisk.shared.study.settings import Train

PENALTIES = (3000, 1000, 300, 100, 30, 10, 3, 1, 0.3)


class Logistic(Learner):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.coefficients: np.ndarray | None = None
        self.knots = np.empty(0, np.float32)

    def _design(self, examples: Examples) -> sparse.csr_array:
        if self.shape.summaries:
            return with_summaries(examples, self.shape, self.knots)
        return design_matrix(examples, self.shape)

    def fit(self, train: Examples, valid: Examples, context: Context) -> None:
        if self.shape.summaries and self.coefficients is None:
            self.knots = age_knots(train, self.shape, context.group)
        design = self._design(train)
        valid_design = self._design(valid)
        # Fine-tuning shrinks towards the earlier fit and not towards 0.
        centre = np.zeros(design.shape[1] + 1) if self.coefficients is None else self.coefficients
        found = centre
        best = np.inf
        weight = train.weight.astype(float)
        for done, penalty in enumerate(PENALTIES):
            context.progress(done, len(PENALTIES))
            found = ridge_logistic(design, train.label, weight, penalty, centre, found, context.group)
            loss = context.group.sum(valid.weight @ log_loss(valid_design @ found[:-1] + found[-1], valid.label))
            if loss < best:
                self.coefficients = found
                best = loss
            elif penalty <= 100:
                break

    def logits(self, examples: Examples) -> np.ndarray:
        assert self.coefficients is not None
        return np.asarray(self._design(examples) @ self.coefficients[:-1] + self.coefficients[-1])

    def to_bytes(self) -> bytes:
        assert self.coefficients is not None
        return safetensors.numpy.save({"coefficients": self.coefficients, "knots": self.knots})

    def load(self, content: bytes) -> None:
        stored = safetensors.numpy.load(content)
        self.coefficients = stored["coefficients"]
        if self.shape.summaries:
            self.knots = stored["knots"]
