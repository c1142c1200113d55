"""The small-count rule: nothing that leaves the workspace may rest on fewer than eleven people."""

FEWEST_PEOPLE = 11


def is_small(*counts: float) -> bool:
    """Whether any count must be hidden. Zero names no one, so it may be shown.

    Pass every count that a figure gives away: a rate gives both its events and the rest.

    >>> [is_small(count) for count in (0, 1, 10, 11)]
    [False, True, True, False]
    >>> is_small(500, 3)
    True
    """
    return any(0 < count < FEWEST_PEOPLE for count in counts)
