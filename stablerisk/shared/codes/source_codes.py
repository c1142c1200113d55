"""Source codes: how a source's codes are stored, and what tells one from another."""

import re
from decimal import ROUND_HALF_UP, Context
from functools import lru_cache
from typing import NamedTuple

from stablerisk.shared.codes import icd
from stablerisk.shared.sources.spellings import MISSING

STANDARD_SYSTEMS = ("icd9cm", "icd10cm", "icd9proc", "icd10pcs", "cpt", "ndc")
# Stand-ins for a system that the code itself, or else its date, decides.
ANY_ICD = "icd"
ANY_PROCEDURE = "procedure"
LOCAL = "local"

_SPELLINGS = {
    **dict.fromkeys(("icd9", "icd9cm", "icd09", "icd9dx", "9", "09"), "icd9cm"),
    **dict.fromkeys(("icd10", "icd10cm", "icd10dx", "10", "0"), "icd10cm"),
    **dict.fromkeys(("icd9proc", "icd9pcs", "icd9cmproc", "icd9px"), "icd9proc"),
    **dict.fromkeys(("cpt", "cpt4", "hcpcs"), "cpt"),
    **dict.fromkeys(("snomed", "snomedct", "sct"), "snomed"),
    **dict.fromkeys(("loinc", "loincorg"), "loinc"),
    "icd10pcs": "icd10pcs",
    "rxnorm": "rxnorm",
    "ndc": "ndc",
}
_OF_PROCEDURES = {"icd9cm": "icd9proc", "icd10cm": "icd10pcs", ANY_ICD: ANY_PROCEDURE}
_SHAPES = {
    "icd9cm": re.compile(r"\d{3,5}|V\d{2,4}|E\d{3,4}"),
    "icd10cm": re.compile(r"[A-Z][0-9A-Z]{2,6}"),
    "icd9proc": re.compile(r"\d{2,4}"),
    "icd10pcs": re.compile(r"[0-9BCDFGHX][0-9A-HJ-NP-Z]{2,6}"),
    "cpt": re.compile(r"\d{4}[0-9A-Z]|[A-Z]\d{4}"),
}
# The systems to try, in order, for a code that is said to be in one.
_CANDIDATES = {
    "icd9cm": ("icd9cm", "icd10cm"),
    "icd10cm": ("icd10cm", "icd9cm"),
    "icd9proc": ("icd9proc", "icd10pcs"),
    "icd10pcs": ("icd10pcs", "icd9proc"),
    "cpt": ("cpt",),
    ANY_PROCEDURE: ("icd9proc", "cpt", "icd10pcs"),
}
_PUNCTUATION = re.compile(r"[. -]")
_ONCE_A_FLOAT = re.compile(r"(\d{4,})\.0")
# Where all codes are as long, the zeros that a number has lost are certain.
_WIDTHS = {"cpt": 5, "revenue": 4}
_THREE_FIGURES = Context(prec=3, rounding=ROUND_HALF_UP)


class SourceCode(NamedTuple):
    """A row of the `codes` table, with '' for what the code lacks."""

    kind: str
    system: str = ""
    code: str = ""
    unit: str = ""
    # A lab's place in its reference range, or a result that is a word.
    level: str = ""
    # Without a range, a lab's result to three figures, which a model's vocabulary turns into a bin.
    value: str = ""


ENCOUNTER = SourceCode("encounter")


def bare(code: str) -> str:
    """A code of one of the standard systems, as it is stored.

    >>> bare("v76.2"), bare("0002-3227-30")
    ('V762', '0002322730')
    """
    return _PUNCTUATION.sub("", code).upper()


@lru_cache(maxsize=2**10)
def stored_system(kind: str, system: str) -> str:
    """The name under which a code system is stored, from the way that a user or a file may write it.

    >>> stored_system("diagnosis", "ICD-10-CM"), stored_system("procedure", "icd9"), stored_system("lab", "LOINC")
    ('icd10cm', 'icd9proc', 'loinc')
    """
    last_of_url = system.lower().rstrip("/").rpartition("/")[2]
    name = _SPELLINGS.get(re.sub(r"[\W_]", "", last_of_url), system.lower())
    return _OF_PROCEDURES.get(name, name) if kind == "procedure" else name


def can_exist(system: str, code: str) -> bool:
    """Each year adds codes, so one of the right shape needs only a category that exists."""
    if not _SHAPES[system].fullmatch(code):
        return False
    return system in ("cpt", "icd10pcs") or icd.exists(system, code[: icd.category_length(system, code)])


def _system_of_code(code: str, declared: str, in_icd10_era: bool) -> str:
    if declared == ANY_ICD:
        versions = _CANDIDATES["icd10cm" if in_icd10_era else "icd9cm"]
        if exact := [version for version in versions if icd.exists(version, code)]:
            return exact[0]
        declared = versions[0]
    possible = [system for system in _CANDIDATES[declared] if can_exist(system, code)]
    if len(code) < 7 and "icd10pcs" in possible and (declared != "icd10pcs" or len(possible) > 1):
        # Only a source that says so holds the first few characters of a PCS code.
        possible.remove("icd10pcs")
    return possible[0] if possible else LOCAL


def stored_code(kind: str, system: str, text: str | None, in_icd10_era: bool = False) -> SourceCode | None:
    """What a cell holds. A code has a standard system only if it can exist there, and is otherwise local.

    >>> [stored_code("diagnosis", ANY_ICD, text)[1:3] for text in ("v76.2", "E11.9", "OTHER")]
    [('icd9cm', 'V762'), ('icd10cm', 'E119'), ('local', 'OTHER')]
    """
    system = stored_system(kind, system)
    is_standard = system in _CANDIDATES or system in (ANY_ICD, "ndc")
    # `NA` is a missing ICD code, but may be sodium in a local system.
    if not text or ((is_standard or system == "loinc") and (text in MISSING or not bare(text))):
        return None
    if once_a_float := _ONCE_A_FLOAT.fullmatch(text):
        text = once_a_float[1]
    if system in _WIDTHS and text.removesuffix(".0").isdecimal():
        text = text.removesuffix(".0").zfill(_WIDTHS[system])
    if not is_standard:
        return SourceCode(kind, system, text)
    code = bare(text)
    return SourceCode(kind, system if system == "ndc" else _system_of_code(code, system, in_icd10_era), code)


def three_figures(value: float | None) -> str:
    """
    >>> three_figures(1.125), three_figures(-0.0)
    ('1.13e+00', '0.00e+00')
    """
    return "" if value is None else f"{float(_THREE_FIGURES.create_decimal(repr(value + 0.0))):.2e}"
