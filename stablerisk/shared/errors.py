"""The two ways in which a command fails. Messages name files, columns and counts, never a cell or a subject."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The user's input or study is at fault: exit status 2."""


class EngineError(Exception):
    """Spark or Ray failed: exit status 1."""


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
