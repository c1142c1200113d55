"""What every learner does, whatever its backbone."""

from abc import ABC, abstractmethod

import numpy as np
import torch

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.shared.study.settings import Train


class Learner(ABC):
    file_suffix = ".safetensors"
    # Of the last fit's training rows.
    rows_left_out = 0
    can_be_fine_tuned = True

    def __init__(self, shape: Shape, settings: Train) -> None:
        self.shape = shape
        self.settings = settings

    @abstractmethod
    def fit(self, train: Examples, valid: Examples, context: Context) -> None:
        """Learn from the weighted rows. A second call goes on from the first, which is fine-tuning."""

    @abstractmethod
    def logits(self, examples: Examples) -> np.ndarray:
        """The log odds of the outcome within the horizon."""

    def to(self, device: torch.device) -> None:  # noqa: B027
        """Score on the device from now on, if the learner can use one."""

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    @abstractmethod
    def load(self, content: bytes) -> None: ...
