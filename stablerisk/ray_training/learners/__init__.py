"""One interface over neural networks, logistic regression and boosting."""

from collections.abc import Callable

from stablerisk.ray_training.examples import Shape
from stablerisk.ray_training.learners.base import Learner
from stablerisk.ray_training.learners.boosting import Boosting
from stablerisk.ray_training.learners.logistic import Logistic
from stablerisk.ray_training.learners.neural import Neural
from stablerisk.shared.settings import Train

_TABULAR: dict[str, Callable[[Shape, Train], Learner]] = {"logistic": Logistic, "boosting": Boosting}


def make_learner(shape: Shape, settings: Train) -> Learner:
    return _TABULAR.get(settings.backbone, Neural)(shape, settings)
