"""Users' own models, named as `my_package:MyModel`. Finding one's files imports nothing."""

import hashlib
import sysconfig
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from stablerisk.shared.study.settings import is_plugin

_INSTALLED = {Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")}


def _code_of(plugin: str) -> list[Path]:
    """The folder of its top package, or the one file of a module. Nothing if it is installed on a cluster alone."""
    top = plugin.partition(":")[0].partition(".")[0]
    # Ray's workers also import from the current folder.
    spec = find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [Path(place).resolve() for place in places]


def code_digest(plugins: tuple[str, ...]) -> str | None:
    """So that an edit to a user's code is fitted anew."""
    found = hashlib.sha256()
    for place in (place for plugin in plugins for place in _code_of(plugin)):
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            found.update(file.read_bytes())
    return found.hexdigest() if plugins else None


def code_to_ship(trusted: tuple[str, ...]) -> list[str]:
    """The user's own code. An installed library has to be installed on the cluster too."""
    places = {place for name in trusted if is_plugin(name) for place in _code_of(name)}
    return sorted(str(place) for place in places if place.parent not in _INSTALLED)
