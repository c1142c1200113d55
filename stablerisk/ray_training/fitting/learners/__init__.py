"""One interface over neural networks, logistic regression, boosting and users' own classifiers."""

from collections.abc import Callable

import torch

from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.fitting.learners.base import Learner
from stablerisk.ray_training.fitting.learners.boosting import Boosting
from stablerisk.ray_training.fitting.learners.classifier import Classifier
from stablerisk.ray_training.fitting.learners.logistic import Logistic
from stablerisk.ray_training.fitting.learners.neural import Neural
from stablerisk.ray_training.models.plugins import plugin_class
from stablerisk.shared.study.settings import Train, is_plugin

_TABULAR: dict[str, Callable[[Shape, Train], Learner]] = {"logistic": Logistic, "boosting": Boosting}


def is_network(backbone: str) -> bool:
    return issubclass(plugin_class(backbone), torch.nn.Module) if is_plugin(backbone) else backbone not in _TABULAR


def make_learner(shape: Shape, settings: Train) -> Learner:
    kind = Neural if is_network(settings.backbone) else _TABULAR.get(settings.backbone, Classifier)
    return kind(shape, settings)
