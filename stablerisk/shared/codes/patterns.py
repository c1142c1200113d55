"""Codes as papers write them: prefixes, wildcards and ranges.

A stored pattern is upper case and has no dots. It is a prefix, in which `?` stands for any one character, or two
prefixes with a hyphen between them.
"""

import re
from collections.abc import Iterable
from functools import cache

import polars as pl

from stablerisk.shared.codes import icd

TITLES = {
    "icd9cm": "ICD-9-CM",
    "icd10cm": "ICD-10-CM",
    "icd9proc": "ICD-9 procedure",
    "icd10pcs": "ICD-10-PCS",
    "cpt": "CPT or HCPCS",
    "ndc": "NDC",
}
_DASH = re.compile(r"\s*[-‐‑–—]\s*")
_NDC_SEGMENTS = (5, 4, 2)
# The tabular list puts these categories elsewhere than the alphabet does.
_PLACES = {"C4A": "C43a", "C7A": "C75a", "C7B": "C75b", "D3A": "D36a", "M1A": "M08a", "Z3A": "Z36a"}


def stored_pattern(system: str, written: str) -> str:
    """
    >>> [stored_pattern("icd9cm", code) for code in ("250.x0", "585.x", "425.4-425.9")]
    ['250?0', '585', '4254-4259']
    >>> [stored_pattern("icd10cm", code) for code in ("I50.*", "T36.0X1A", "S72.xxxA", "X00-X08")]
    ['I50', 'T360X1A', 'S72???A', 'X00-X08']
    """
    ends = _DASH.split(written.strip().removesuffix(".-"))
    if system == "ndc" and len(ends) in (2, 3):
        ends = ["".join(segment.zfill(width) for segment, width in zip(ends, _NDC_SEGMENTS, strict=False))]
    prefixes = [_stored_prefix(system, end) for end in ends]
    if len(prefixes) > 1 and not _is_range(system, prefixes):
        raise ValueError(f"'{written}' is no range of codes: write both ends in full, the lower first, as in I20-I25")
    return "-".join(prefixes)


def _stored_prefix(system: str, written: str) -> str:
    category, dot, _ = written.upper().partition(".")
    if dot and system in icd.SYSTEMS[:3] and len(category) != icd.category_length(system, category):
        raise ValueError(f"'{written}' is no {TITLES[system]} code: look at its dot, and for a lost leading zero")
    text = written.replace(".", "").rstrip("*%")
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z?*_]*", text):
        raise ValueError(f"'{written}' is no code, wildcard (250.x0, I50.*) or range (I20-I25)")
    return text[0].upper() + re.sub(f"[*_{_wild_letters(system, text)}]", "?", text[1:]).upper().rstrip("?")


def _wild_letters(system: str, text: str) -> str:
    """X is a real character of many ICD-10 codes, though no diagnosis ends in it."""
    if system not in ("icd10cm", "icd10pcs") or "X" not in text.upper():
        return "xX"
    is_real = icd.begins_a_code(system, text.upper())
    if system == "icd10pcs":
        return "" if is_real and text.islower() else "x"
    return "" if is_real and not text.endswith("x") else "xX"


def _is_range(system: str, ends: list[str]) -> bool:
    if len(ends) != 2 or "?" in "".join(ends):
        return False
    low, high = ends
    if min(len(low), len(high)) < icd.category_length(system, low):
        return False
    return _place(low[: len(high)]) <= _place(high)


def _place(code: str) -> str:
    """Text that sorts as the tabular list does."""
    return _PLACES.get(code[:3], f"{code[:3]} ") + code[3:]


def _places(code: pl.Expr) -> pl.Expr:
    moved = {f"{category} ": place for category, place in _PLACES.items()}
    return (code.str.slice(0, 3) + " ").replace(moved) + code.str.slice(3)


def matches(code: pl.Expr, patterns: Iterable[str]) -> pl.Expr:
    """Whether a stored code matches any of the patterns. Thousands of prefixes cost one look-up for each length."""
    by_length: dict[int, list[str]] = {}
    conditions = []
    for pattern in patterns:
        if "-" in pattern:
            low, high = pattern.split("-")
            conditions.append((_places(code) >= _place(low)) & (_places(code.str.slice(0, len(high))) <= _place(high)))
        elif "?" in pattern:
            conditions.append(code.str.contains("^" + pattern.replace("?", ".")))
        else:
            by_length.setdefault(len(pattern), []).append(pattern)
    conditions += [code.str.slice(0, length).is_in(prefixes) for length, prefixes in by_length.items()]
    return pl.any_horizontal(conditions) if conditions else pl.lit(False)


def matching(codes: pl.Series, patterns: Iterable[str]) -> list[str]:
    return codes.to_frame("code").filter(matches(pl.col("code"), patterns))["code"].to_list()


def matching_nothing(codes: pl.Series, patterns: Iterable[str]) -> list[str]:
    prefixes = {code[:length] for code in codes for length in range(1, len(code) + 1)}
    unsure = [pattern for pattern in patterns if pattern not in prefixes]
    return [pattern for pattern in unsure if pattern.isalnum() or not matching(codes, [pattern])]


@cache
def listed(system: str) -> pl.Series:
    return pl.Series(icd.listed_codes(system))


def can_exist(system: str, pattern: str) -> bool:
    """Whether some code of the system could match. CPT and NDC have no open list, so only their shape is known."""
    if system == "ndc":
        return bool(re.fullmatch(r"[0-9?]{1,11}", pattern))
    if system == "cpt":
        return all(len(end) <= 5 and "." not in end for end in pattern.split("-"))
    if "-" in pattern or "?" in pattern:
        return bool(matching(listed(system), [pattern]))
    return icd.begins_a_code(system, pattern) or icd.exists(system, pattern)


def as_written(system: str, pattern: str) -> str:
    """
    >>> as_written("icd9cm", "250?0"), as_written("icd9cm", "4254-4259")
    ('250.x0', '425.4-425.9')
    """
    return "-".join(icd.dotted(system, end) for end in pattern.split("-")).replace("?", "x")
