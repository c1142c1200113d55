"""The files of a model's folder, checked against `model.json`. Checking them needs no engine."""

import hashlib
import json

from pydantic import BaseModel, JsonValue, ValidationError
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import read_bytes

FORMAT = 3
OLDEST_FORMAT = 2
DESCRIPTION = "model.json"
VOCABULARY = "vocabulary.json"
# Aggregates of the rows that a model was fitted on. Format 2 has none.
POPULATION = "population.json"
# A coder may edit this file, so it has no checksum.
CROSSWALK = "crosswalk.csv"
# In `about`: that file's checksum as a retraining run wrote it, or nothing if it holds a coder's edits.
LEARNED_CROSSWALK = "learned_crosswalk"


class StoredMember(BaseModel):
    file: str
    share: float
    settings: dict[str, JsonValue]


class Description(BaseModel):
    format: int
    horizon_days: int
    intercept: float
    slope: float
    about: dict[str, str | int | bool]
    members: list[StoredMember]
    crosswalk_date: str | None
    # SHA-256 by file name. Format 2 has none.
    checksums: dict[str, str] = {}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(folder: UPath, name: str, how: str = "is damaged") -> InputError:
    return InputError(f"{name} of the model in {folder} {how}. Restore the folder from a copy, or train again.")


def read_description(folder: UPath) -> Description:
    content = read_bytes(folder / DESCRIPTION) if not folder.is_file() else None
    if content is None:
        raise InputError(f"{folder} is not a model's folder: it has no {DESCRIPTION}.")
    try:
        number = int(json.loads(content)["format"])
    except (ValueError, KeyError, TypeError):
        raise damaged(folder, DESCRIPTION) from None
    if number > FORMAT:
        raise InputError(f"{folder} was written by a later stablerisk (format {number}). Upgrade.")
    if number < OLDEST_FORMAT:
        raise InputError(f"{folder} has format {number}, which is no longer read. Train again in a new workspace.")
    try:
        return Description.model_validate_json(content)
    except ValidationError:
        raise damaged(folder, DESCRIPTION) from None


def read_files(folder: UPath, description: Description) -> dict[str, bytes]:
    names = [VOCABULARY, *(member.file for member in description.members)]
    files = {}
    for name in [*names, CROSSWALK] if description.crosswalk_date else names:
        content = read_bytes(folder / name)
        if content is None:
            raise damaged(folder, name, "is missing")
        if name in description.checksums and checksum(content) != description.checksums[name]:
            raise damaged(folder, name, "is damaged: its checksum differs")
        files[name] = content
    return files


def is_whole(folder: UPath) -> bool:
    try:
        read_files(folder, read_description(folder))
    except InputError:
        return False
    return True
