"""Importing the class that a user named."""

from pkgutil import resolve_name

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
