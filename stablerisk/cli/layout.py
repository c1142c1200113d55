"""Tables and sparklines in plain text."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

_BARS = " ▁▂▃▄▅▆▇█"
_WIDEST = 72


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return "-" if value is None else str(value)


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """
    >>> print(table([{"model": "gru", "AUROC": 0.71234}, {"model": "logistic", "AUROC": None}]))
    model     AUROC
    gru       0.712
    logistic  -
    """
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def sparkline(by_month: Mapping[str, int]) -> str:
    """A bar for each month, or for each few of a long source. A month with no rows is a gap.

    >>> sparkline({"2015-11": 80, "2016-01": 40})
    '█ ▄'
    """
    counts = {12 * int(month[:-3]) + int(month[-2:]): count for month, count in by_month.items()}
    months = range(min(counts), max(counts) + 1)
    step = math.ceil(len(months) / _WIDEST)
    means = [fmean(counts.get(month, 0) for month in months[at : at + step]) for at in range(0, len(months), step)]
    return "".join(_BARS[math.ceil(8 * (mean / (max(means) or 1)))] for mean in means)
