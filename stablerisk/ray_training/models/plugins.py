"""Importing the class that a user named, and reading its arguments."""

import re
from pkgutil import resolve_name
from typing import Any

from stablerisk.shared.errors import InputError


def plugin_class(name: str) -> type:
    if name.startswith("__main__:"):
        raise InputError(f"{name} is in the running script, which workers cannot import. Move it to a module.")
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{name} cannot be imported ({error}). Install its package, or put its folder on PYTHONPATH."
        ) from None
    if not isinstance(found, type):
        raise InputError(f"{name} is not a class.")
    return found


def typed(value: Any) -> Any:
    """A study file's values arrive as text, and a user's class declares no types to read them by.

    >>> typed({"trees": "300", "rate": "1e-3", "warm": "False", "sizes": ["8", 0.5], "loss": "log_loss"})
    {'trees': 300, 'rate': 0.001, 'warm': False, 'sizes': [8, 0.5], 'loss': 'log_loss'}
    """
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [typed(each) for each in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?\d+", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)
