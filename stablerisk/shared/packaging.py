"""This package's code, for clusters that do not have it installed."""

import shutil
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def packaged_code(folder: Path) -> str:
    """Writes the package into `folder` as an archive that can stand on a Python path."""
    return shutil.make_archive(str(folder / "stablerisk"), "zip", PACKAGE.parent, PACKAGE.name)
