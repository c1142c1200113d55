"""A user's scikit-learn classifier, on the same inputs as boosting. It is stored by skops, which unpickles nothing."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.sample import Sample, gathered_sample
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.models.plugins import plugin_class, typed
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.settings import Train

# A forest may answer 0 or 1, whose log odds are infinite.
_LEAST_RISK = 1e-5
_ROWS_AT_ONCE = 10_000


def _as_it_takes(estimator: Any, design: Any) -> Any:
    from sklearn.utils import get_tags

    return sparse.csr_matrix(design) if get_tags(estimator).input_tags.sparse else design.toarray()


class Classifier(Learner):
    file_suffix = ".skops"
    can_be_fine_tuned = False

    def __init__(self, shape: Shape, settings: Train) -> None:
        super().__init__(shape, settings)
        self.kind = plugin_class(settings.backbone)
        self.estimator: Any = None
        if not all(hasattr(self.kind, method) for method in ("fit", "predict_proba", "get_params")):
            raise InputError(
                f"{settings.backbone} is neither a stablerisk.plugins.Encoder nor a scikit-learn classifier with "
                "predict_proba."
            )
        if settings.survival:
            raise InputError(f"The survival head needs a network, and {settings.backbone} is a classifier.")

    def _fitted(self, sample: Sample, seed: int) -> bytes | InputError:
        """A refusal is returned, since the other workers are waiting to hear of it."""
        import skops.io

        try:
            estimator = self.kind(**typed(self.settings.options))
            if estimator.get_params().get("random_state", seed) is None:
                estimator.set_params(random_state=seed)
            weights = {"sample_weight": sample.weight} if np.ptp(sample.weight) else {}
            estimator.fit(_as_it_takes(estimator, sample.design), sample.label.astype(int), **weights)
        except (TypeError, ValueError) as error:
            # Its later lines may quote the rows.
            return InputError(f"{self.settings.backbone} could not be fitted: {str(error).partition(chr(10))[0]}")
        return bytes(skops.io.dumps(estimator))

    def fit(self, train: Examples, valid: Examples, context: Context) -> None:
        if self.estimator is not None:
            raise InputError(f"{self.settings.backbone} cannot go on from an earlier fit, as fine-tuning does.")
        group = context.group
        sample = gathered_sample(train, self.shape, group)
        self.rows_left_out = int(group.sum(len(train) - (len(sample.label) if sample else 0)))
        stored = group.from_first(self._fitted(sample, context.seed) if sample else None)
        if isinstance(stored, InputError):
            raise stored
        self.load(stored)

    def logits(self, examples: Examples) -> np.ndarray:
        design = design_matrix(examples, self.shape)
        parts = (design[first : first + _ROWS_AT_ONCE] for first in range(0, len(examples), _ROWS_AT_ONCE))
        risks = [self.estimator.predict_proba(_as_it_takes(self.estimator, part))[:, 1] for part in parts]
        return np.asarray(logit(np.concatenate([[], *risks]).clip(_LEAST_RISK, 1 - _LEAST_RISK)))

    def to_bytes(self) -> bytes:
        import skops.io

        return bytes(skops.io.dumps(self.estimator))

    def load(self, content: bytes) -> None:
        import skops.io

        named = [f"{self.kind.__module__}.{self.kind.__name__}", *self.settings.trust]
        if others := [name for name in skops.io.get_untrusted_types(data=content) if name not in named]:
            raise InputError(
                f"{self.settings.backbone} holds types that are loaded only if you name them. If you trust the model, "
                f"add these to train.trust, or to the `trust` of load_model: {', '.join(others)}"
            )
        self.estimator = skops.io.loads(content, trusted=named)
