"""One interface over neural networks, logistic regression and boosting."""

from collections.abc import Callable

from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.boosting import Boosting
from stablerisk.ray_training.fitting.learners.logistic import Logistic
from stablerisk.ray_training.fitting.learners.neural import Neural
from stablerisk.shared.study.settings import Train

_TABULAR: dict[str, Callable[[Shape, Train], Learner]] = {"logistic": Logistic, "boosting": Boosting}


def make_learner(shape: Shape, settings: Train) -> Learner:
    return _TABULAR.get(settings.backbone, Neural)(shape, settings)
