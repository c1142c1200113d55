"""A model's folder: safetensors, text and JSON. It opens with no engine running."""

import json
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from upath import UPath

from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.learners import Learner, make_learner
from stablerisk.ray_training.model import Model
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import model_files
from stablerisk.shared.storage.files import write_bytes, write_json
from stablerisk.shared.storage.model_files import CROSSWALK, DESCRIPTION, VOCABULARY, Description, StoredMember
from stablerisk.shared.study.settings import Train, is_plugin

# The settings that a learner's stored parameters depend on.
_ARCHITECTURE = ("backbone", "head", "hidden", "layers", "time_bins")
_OF_A_PLUGIN = (*_ARCHITECTURE, "dropout", "options")


def save_model(model: Model, folder: UPath) -> None:
    files = {VOCABULARY: json.dumps(model.vocabulary.as_json(), indent=1).encode()}
    members = []
    for number, (learner, share) in enumerate(model.members):
        is_own = is_plugin(learner.settings.backbone)
        file = f"{number}-{'plugin' if is_own else learner.settings.backbone}{learner.file_suffix}"
        files[file] = learner.to_bytes()
        settings = {name: getattr(learner.settings, name) for name in (_OF_A_PLUGIN if is_own else _ARCHITECTURE)}
        members.append(StoredMember(file=file, share=share, settings=settings))
    crosswalk = model.vocabulary.crosswalk
    description = Description(
        format=model.vocabulary.format,
        horizon_days=model.horizon_days,
        intercept=model.intercept,
        slope=model.slope,
        about=model.about,
        members=members,
        crosswalk_date=crosswalk.date.isoformat() if crosswalk else None,
        checksums={name: model_files.checksum(content) for name, content in files.items()},
    )
    if crosswalk:
        files[CROSSWALK] = crosswalk.as_csv()
    for name, content in files.items():
        write_bytes(folder / name, content)
    write_json(folder / DESCRIPTION, description.model_dump())


def _learner(
    folder: UPath, member: StoredMember, content: bytes, vocabulary: Vocabulary, trust: tuple[str, ...]
) -> Learner:
    backbone = str(member.settings.get("backbone"))
    if is_plugin(backbone) and backbone not in trust:
        raise InputError(
            f"The model in {folder} runs the class {backbone}, which is imported only if you name it. If you trust it, "
            f"add it to the study's train.trust, or call load_model(folder, trust=['{backbone}'])."
        )
    try:
        stored = {name: value for name, value in member.settings.items() if name in _OF_A_PLUGIN}
        learner = make_learner(vocabulary.shape, Train(**stored, trust=trust))  # type: ignore[arg-type]
        learner.load(content)
    except (ImportError, InputError):
        raise
    except Exception as error:
        # Safetensors, PyTorch and LightGBM each refuse a file in their own way.
        raise model_files.damaged(folder, member.file) from error
    return learner


def load_model(folder: str | Path | UPath, trust: Sequence[str] | str = ()) -> Model:
    """Open a model's folder. An edited `crosswalk.csv` in it takes effect.

    A model of a user's own class opens only if `trust` names the class, as `my_package:MyModel`.
    """
    named = (trust,) if isinstance(trust, str) else tuple(trust)
    path = UPath(folder)
    description = model_files.read_description(path)
    files = model_files.read_files(path, description)
    try:
        vocabulary = Vocabulary.from_json(json.loads(files[VOCABULARY]), description.format)
    except (ValueError, KeyError, TypeError):
        raise model_files.damaged(path, VOCABULARY) from None
    if description.crosswalk_date:
        day = date.fromisoformat(description.crosswalk_date)
        length = vocabulary.features.code_length
        vocabulary.crosswalk = Crosswalk.from_csv(path / CROSSWALK, day, length, set(vocabulary.tokens))
    members = [(_learner(path, each, files[each.file], vocabulary, named), each.share) for each in description.members]
    return Model(
        vocabulary, members, description.horizon_days, description.intercept, description.slope, description.about
    )
