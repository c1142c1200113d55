"""ICD-9 codes that a spreadsheet, R or pandas took for numbers, so that 038.9 became 38.9 or 389."""

import re
from collections.abc import Sequence
from functools import lru_cache

from stablerisk.shared.codes import icd

_NUMBER = re.compile(r"([0-9]{1,5})(?:\.([0-9]{0,2}))?")
_DIGITS_BEFORE_THE_DOT = {"icd9cm": 3, "icd9proc": 2}
# Several codes in a hundred start with a zero, so a lone sign of loss among this many is a typing error.
_MANY_CODES = 200


def _readings(digits: str, system: str) -> list[str]:
    return [code for code in (digits, f"0{digits}", f"00{digits}") if icd.exists(system, code)]


@lru_cache(maxsize=2**17)
def _shows_loss(text: str, system: str) -> bool:
    """Whether the cell is no code as it stands, but could once have been one."""
    if not (number := _NUMBER.fullmatch(text)):
        return False
    if number[2] is None:
        return not icd.exists(system, text) and bool(_readings(text, system))
    width = _DIGITS_BEFORE_THE_DOT[system]
    return len(number[1]) < width or (len(number[1]) > width and number[2] == "0")


def _dotted(number: re.Match[str], system: str) -> str:
    """A number also loses its last zeros. A code that can be billed has none under it, so at most one fits."""
    code = number[1].zfill(_DIGITS_BEFORE_THE_DOT[system]) + (number[2] or "")
    return next((each for each in (code, f"{code}0", f"{code}00") if each in icd.descriptions(system)), code)


def restored(cells: Sequence[str | None], system: str = "icd9cm") -> dict[str, str | None]:
    """What a column's damaged cells once were, or None where that is not certain.

    >>> restored(["38.9", "428", "401.9"])
    {'38.9': '0389', '428': '4280', '401.9': '4019'}
    >>> restored(["7054", "4019", "389"]), restored(["0389", "389"])
    ({'7054': '07054', '4019': '4019', '389': None}, {})
    """
    damaged = [text for text in cells if text and _shows_loss(text, system)]
    if not damaged:
        return {}
    numbers = [number for text in cells if text and (number := _NUMBER.fullmatch(text))]
    # A column that still has a leading zero was not all turned into numbers.
    is_mixed = any(number[1].startswith("0") and number[1] != "0" for number in numbers)
    unsure: dict[str, str | None] = {text: None for text in damaged if "." in text}
    if any(number[2] not in (None, "0") for number in numbers):
        widest = _DIGITS_BEFORE_THE_DOT[system] - is_mixed
        return unsure | {number[0]: _dotted(number, system) for number in numbers if len(number[1]) <= widest}
    if is_mixed or len(damaged) * _MANY_CODES < len(numbers):
        return unsure
    readings = {number[0]: _readings(number[1], system) or [number[1]] for number in numbers}
    return {text: codes[0] if len(codes) == 1 else None for text, codes in readings.items()}
