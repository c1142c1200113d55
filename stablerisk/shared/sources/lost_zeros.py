"""ICD-9 diagnoses that a spreadsheet, R or pandas took for numbers, so that 038.9 became 38.9 or 389."""

import re
from collections.abc import Sequence
from functools import lru_cache

from stablerisk.shared.codes import icd

_NUMBER = re.compile(r"(\d{1,5})(?:\.(\d{0,2}))?")


@lru_cache(maxsize=2**17)
def _shows_loss(text: str) -> bool:
    """Whether the cell is no code as it stands, but could once have been one."""
    if not (number := _NUMBER.fullmatch(text)):
        return False
    if number[2] is not None:
        return len(number[1]) < 3 or (len(number[1]) > 3 and number[2] == "0")
    return not icd.exists("icd9cm", text) and bool(_readings(text))


def _readings(digits: str) -> list[str]:
    padded = (digits, f"0{digits}", f"00{digits}")
    return [code for code in padded if len(code) >= 3 and icd.exists("icd9cm", code)]


def _dotted(category: str, decimals: str) -> str:
    """A number also loses its last zeros. A code that can be billed has none under it, so at most one fits."""
    code = category.zfill(3) + decimals
    return next((each for each in (code, f"{code}0", f"{code}00") if each in icd.descriptions("icd9cm")), code)


def restored(cells: Sequence[str | None]) -> dict[str, str | None]:
    """What a column's damaged cells once were, or None where that is not certain.

    >>> restored(["38.9", "428", "401.9"])
    {'38.9': '0389', '428': '4280', '401.9': '4019'}
    >>> restored(["7054", "4019", "389"]), restored(["0389", "389"])
    ({'7054': '07054', '4019': '4019', '389': None}, {})
    """
    damaged = [text for text in cells if text and _shows_loss(text)]
    if not damaged:
        return {}
    numbers = [number for text in cells if text and (number := _NUMBER.fullmatch(text))]
    if any(number[2] and len(number[1]) <= 3 for number in numbers) and not all(number[2] == "0" for number in numbers):
        # A column that still has a leading zero was not all turned into numbers.
        is_mixed = any(number[0].startswith("0") for number in numbers)
        dotted = [number for number in numbers if len(number[1]) <= (2 if is_mixed else 3)]
        found: dict[str, str | None] = {number[0]: _dotted(number[1], number[2] or "") for number in dotted}
        return found | {text: None for text in damaged if "." in text and text not in found}
    if any(number[0].startswith("0") for number in numbers) or _are_stray(damaged, numbers):
        return {text: None for text in damaged if "." in text}
    readings = {number[0]: _readings(number[1]) or [number[1]] for number in numbers}
    return {text: codes[0] if len(codes) == 1 else None for text, codes in readings.items()}


def _are_stray(damaged: list[str], numbers: list[re.Match[str]]) -> bool:
    """One code in twelve starts with a zero, so a rare one among very many is a typing error."""
    return len(damaged) * 200 < len(numbers)
