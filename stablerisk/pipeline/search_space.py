"""The settings that `tune` searches."""

from typing import Any

from stablerisk.shared.errors import InputError
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Range, Study
from stablerisk.shared.study.settings import TABULAR

Space = dict[str, tuple[Any, ...] | Range]

# The ranges of Lee, Yin and Zhang (2023), widened to take in our defaults. Each of their two weight losses is scaled
# here to start at 1, so only the ratio of alpha and beta is left to search.
NETWORK_SPACE: Space = {
    "train.learning_rate": (0.003, 0.001, 0.0001),
    "train.hidden": (64, 128, 256, 512),
    "train.layers": (1, 2, 3),
}
TREES_SPACE: Space = {
    "train.trees.leaves": (8, 4, 16, 32, 64),
    "train.trees.learning_rate": (0.06, 0.03),
    "train.trees.penalty": (10, 1, 100),
    "train.trees.input_share": (0.5, 0.1, 0.25),
}
WEIGHTS_SPACE: Space = {
    "train.weights.latent": (32, 16, 64, 128),
    "train.weights.learning_rate": (0.01, 0.001),
    "train.weights.steps": (300, 100, 500),
    "train.weights.alpha": (1, 0.01, 0.1, 10),
    "train.weights.beta": (1, 0.01, 0.1, 10),
}
_FIXED = (
    "train.only",
    "train.pretrain",
    "train.crosswalk",
    "train.method",
    "train.head",
    "features.kinds",
    "features.tables",
    "features.code_length",
)


def search_space(study: Study) -> Space:
    space: Space = dict(study.tune.space) if study.tune else {}
    for key, values in space.items():
        if not key.startswith(("train.", "features.")) or key.startswith(_FIXED):
            raise InputError(f"tune.space cannot search {key}, which changes the inputs. `compare` can vary it.")
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            with_overrides(study, {key: value})
    if not space:
        train = study.train
        space |= NETWORK_SPACE if set(train.backbones) - {*TABULAR, *train.plugins} else {}
        space |= TREES_SPACE if "boosting" in train.backbones else {}
        space |= WEIGHTS_SPACE if train.needs.weight_settings else {}
    if not space:
        raise InputError(f"{study.train.backbone} has no built-in search. Give tune.space something to search.")
    return space
