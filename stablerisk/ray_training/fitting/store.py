"""What fits keep on disk: checkpoints, and results that other fits with the same inputs can reuse."""

from collections.abc import Callable

import numpy as np
import safetensors.numpy
from upath import UPath

from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Checkpoint
from stablerisk.shared.storage.files import read_bytes, write_bytes
from stablerisk.shared.storage.workspace import stage_key

Arrays = dict[str, np.ndarray]


class FileCheckpoint(Checkpoint):
    def __init__(self, path: UPath) -> None:
        self.path = path

    def named(self, name: str) -> "FileCheckpoint":
        return FileCheckpoint(self.path / name)

    def load(self) -> bytes | None:
        return read_bytes(self.path / "state.safetensors")

    def save(self, content: Callable[[], bytes]) -> None:
        write_bytes(self.path / "state.safetensors", content())


class Cache:
    """Results that are the same on every worker. `identity` names the cohort and all else that they depend on."""

    def __init__(self, folder: UPath | None = None, *identity: object) -> None:
        self.folder = folder
        self.identity = identity

    def get(self, group: Group, compute: Callable[[], Arrays], *key: object) -> Arrays:
        if self.folder is None:
            return compute()
        path = self.folder / f"{key[0]}-{stage_key(self.identity, key)}.safetensors"
        # One worker's view decides, since computing takes them all.
        if stored := group.from_first(read_bytes(path) if group.rank == 0 else None):
            return safetensors.numpy.load(stored)
        arrays = compute()
        if group.rank == 0:
            write_bytes(
                path, safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in arrays.items()})
            )
        return arrays
