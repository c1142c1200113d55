"""CSV output that a spreadsheet cannot take for a formula."""

from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _to_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip("'").startswith(_FORMULA_STARTS) else value


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and text.lstrip("'").startswith(_FORMULA_STARTS) else text


def to_csv(table: pd.DataFrame) -> bytes:
    return str(table.map(_to_cell).rename(columns=_to_cell).to_csv(index=False)).encode()
