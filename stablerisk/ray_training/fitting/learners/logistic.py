"""Ridge logistic regression, exact on any number of workers, with its penalty chosen on the validation rows."""

import numpy as np
import safetensors.numpy
from scipy import optimize, sparse
from scipy.special import expit

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.shared.study.settings import Train

PENALTIES = (3000, 1000, 300, 100, 30, 10, 3, 1, 0.3)


def log_loss(logits: np.ndarray, label: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp(0, logits) - label * logits)


def ridge_logistic(
    design: sparse.csr_array,
    label: np.ndarray,
    weight: np.ndarray,
    penalty: float,
    centre: np.ndarray,
    start: np.ndarray,
    group: Group,
) -> np.ndarray:
    """Coefficients, the intercept last, that minimise the weighted loss + penalty / 2 * |coefficients - centre|^2."""
    penalties = np.append(np.full(design.shape[1], penalty), 1e-6)
    rate = group.sum(weight @ label) / group.sum(weight.sum())
    spread = weight * max(rate * (1 - rate), 1e-4)
    # Steps are taken in units of each coefficient's curvature, since common and rare codes differ a thousandfold.
    unit = 1 / np.sqrt(group.sum(np.append(spread.astype(design.dtype) @ design.power(2), spread.sum())) + penalties)

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = scaled * unit
        logits = (design @ coefficients[:-1].astype(design.dtype)).astype(float) + coefficients[-1]
        residual = weight * (expit(logits) - label)
        sums = group.sum([*(residual.astype(design.dtype) @ design), residual.sum(), weight @ log_loss(logits, label)])
        pull = penalties * (coefficients - centre)
        return sums[-1] + pull @ (coefficients - centre) / 2, (sums[:-1] + pull) * unit

    options = {"maxiter": 200, "ftol": 1e-7}
    return np.asarray(
        optimize.minimize(loss_and_gradient, start / unit, jac=True, method="L-BFGS-B", options=options).x * unit
    )


class Logistic(Learner):
    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.coefficients: np.ndarray | None = None

    def fit(self, train: Examples, valid: Examples, context: Context) -> None:
        design, valid_design = design_matrix(train, self.shape), design_matrix(valid, self.shape)
        # Fine-tuning shrinks towards the earlier fit and not towards 0.
        centre = np.zeros(design.shape[1] + 1) if self.coefficients is None else self.coefficients
        found, best, weight = centre, np.inf, train.weight.astype(float)
        for done, penalty in enumerate(PENALTIES):
            context.progress(done, len(PENALTIES))
            found = ridge_logistic(design, train.label, weight, penalty, centre, found, context.group)
            loss = context.group.sum(valid.weight @ log_loss(valid_design @ found[:-1] + found[-1], valid.label))
            if loss < best:
                self.coefficients, best = found, loss
            elif penalty <= 100:
                break

    def logits(self, examples: Examples) -> np.ndarray:
        assert self.coefficients is not None
        return np.asarray(design_matrix(examples, self.shape) @ self.coefficients[:-1] + self.coefficients[-1])

    def to_bytes(self) -> bytes:
        assert self.coefficients is not None
        return safetensors.numpy.save({"coefficients": self.coefficients})

    def load(self, content: bytes) -> None:
        self.coefficients = safetensors.numpy.load(content)["coefficients"]
