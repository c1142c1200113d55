"""Tables that other packages ship. They are read as files, since importing those packages takes seconds."""

from importlib.util import find_spec
from pathlib import Path


def packaged_text(package: str, name: str, encoding: str = "utf-8") -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"stablerisk needs the package {package}", name=package)
    return (Path(spec.origin).parent / name).read_text(encoding=encoding)
