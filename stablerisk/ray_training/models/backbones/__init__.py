"""The neural backbones. Logistic regression and boosting are in `learners`."""

from collections.abc import Callable

from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones import concare, deephit, dipole, recurrent, retain, stagenet, transformer
from stablerisk.ray_training.models.backbones.layers import Encoder
from stablerisk.ray_training.models.plugins import plugin_class, typed
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.settings import Train, is_plugin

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


def make_encoder(shape: Shape, settings: Train) -> Encoder:
    name = settings.backbone
    if not is_plugin(name):
        return ENCODERS[name](shape, settings)
    try:
        encoder = plugin_class(name)(shape, settings, **typed(settings.options))
    except TypeError as error:
        raise InputError(f"{name} must take a shape, the settings and train.options: {error}") from None
    if not isinstance(encoder, Encoder) or not hasattr(encoder, "width"):
        raise InputError(f"{name} must be a stablerisk.plugins.Encoder that sets its `width`.")
    return encoder
