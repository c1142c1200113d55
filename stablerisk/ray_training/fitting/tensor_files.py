"""Named groups of tensors as a safetensors file. The library is loaded on use: the GPU check runs without it."""

from torch import Tensor

Parts = dict[str, dict[str, Tensor]]


def to_bytes(parts: Parts) -> bytes:
    from safetensors.torch import save

    return save({f"{part}/{name}": each.cpu().clone() for part, named in parts.items() for name, each in named.items()})


def from_bytes(content: bytes) -> Parts:
    from safetensors.torch import load

    parts: Parts = {}
    for key, value in load(content).items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = value
    return parts
