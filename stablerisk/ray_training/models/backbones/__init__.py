"""The neural backbones. Logistic regression and boosting are in `learners`."""

from collections.abc import Callable

from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import concare, deephit, dipole, recurrent, retain, stagenet, transformer
from stablerisk.ray_training.models.backbones.layers import Encoder
from stablerisk.shared.study.settings import Train

ENCODERS: dict[str, Callable[[Shape, Train], Encoder]] = {
    "gru": recurrent.Gru,
    "lstm": recurrent.Lstm,
    "dipole": dipole.Dipole,
    "retain": retain.Retain,
    "concare": concare.ConCare,
    "stagenet": stagenet.StageNet,
    "transformer": transformer.Transformer,
    "deephit": deephit.Baseline,
}
