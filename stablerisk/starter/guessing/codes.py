"""Which columns of a table hold codes, and of what kind and system."""

import re
from dataclasses import dataclass

import pandas as pd

from stablerisk.starter.guessing import values
from stablerisk.starter.samples import Table

_KIND_WORDS = {
    "procedure": "proc|prcdr|px|cpt|hcpcs|surg",
    "drug": "ndc|drug|rx|medication|meds|pharm|prescri",
    "lab": "lab(?!el)|loinc|test|measure|observation|vital",
    "diagnosis": "dx|diag|dgns|condition|problem",
}
PRIMARY = "pdx|prim|princ"
_PLAIN = r"(event_?|concept_?)?code_?\d*|event|.*icd.*"
_ABOUT_A_CODE = (
    r"type|version|vrsn|ver$|system|vocab|poa|admit|admtg|desc|status|modifier|date|time|_dt|day|_id$|seq|rank|position"
    r"|count|flag|_ind$|pointer|result|value|unit|amount|cost|paid|qty|quantity|dose|supply|provider|npi"
)
_SYSTEM_COLUMN = r".*(system|version|vrsn|ver|type|vocabulary|vocab|flag|ind)(_?(id|cd|code))?"
_SYSTEM_CELL = r"0?9|1?0|icd.*|.*snomed.*|.*loinc.*|.*rxnorm.*|cpt.*|hcpcs|ndc"
_SHAPES = {
    "procedure": {"cpt": r"\d{4}[\dFTU]|[A-V]\d{4}"},
    "drug": {"ndc": r"\d{11}|\d{4,5}-\d{3,4}-\d{1,2}"},
    "lab": {"loinc": r"\d{1,6}-\d"},
}


@dataclass(frozen=True)
class Coding:
    """None where the names and the values do not tell."""

    kind: str | None
    system: str | None


def _kind_named(name: str) -> str | None:
    words = {kind: rf"(?<![a-z])(p|icd)?({pattern})" for kind, pattern in _KIND_WORDS.items()}
    return next((kind for kind, pattern in words.items() if re.search(pattern, name.lower())), None)


def value_column(table: Table) -> str:
    named = table.each(
        r"(numeric_|result_|lab_|test_)?value(_?num|_as_number)?", r"(numeric_|lab_|test_)?result(_num)?"
    )
    return next((column for column in named if values.are_numbers(table.cells(column), share=0.5)), "")


def _system(kind: str, column: str, cells: pd.Series) -> str | None:
    if kind == "diagnosis" and values.are_icd_diagnoses(cells):
        return "icd"
    for system, shape in _SHAPES.get(kind, {}).items():
        if values.mostly(cells, shape):
            return system
    if kind == "procedure" and values.are_icd_procedures(cells):
        return "icd"
    # Codes that claim or seem to be of a standard system, and are not, may have been damaged.
    is_suspect = re.search("icd|ndc|cpt|hcpcs|loinc", column) or (
        kind == "diagnosis" and values.mostly(cells, r"[A-Z]?\d{2,5}(\.\d+)?", share=0.5)
    )
    return None if is_suspect else "local"


def _coding(table: Table, column: str) -> Coding:
    cells = table.cells(column)
    kind = _kind_named(column) or ("diagnosis" if "icd" in column and values.are_icd_diagnoses(cells) else None)
    kind = kind or _kind_named(table.first_file) or ("lab" if value_column(table) else None)
    if not kind and (values.are_icd_diagnoses(cells) or values.mostly(cells, r"[a-z][a-z /'-]+")):
        kind = "diagnosis"
    return Coding(kind, _system(kind or "", column, cells))


def code_columns(table: Table) -> dict[Coding, list[str]]:
    """Numbered columns go with the first of them, since the later ones are too seldom filled to judge."""
    families: dict[str, list[str]] = {}
    for column in table.columns:
        if (re.fullmatch(_PLAIN, column) or _kind_named(column)) and not re.search(_ABOUT_A_CODE, column):
            families.setdefault(re.sub(r"_?\d+$", "", column), []).append(column)
    coded = {family: columns for family, columns in families.items() if "name" not in family} or families
    found: dict[Coding, list[str]] = {}
    for columns in sorted(coded.values(), key=lambda columns: not re.match(PRIMARY, columns[0])):
        if filled := [column for column in columns if len(table.cells(column))]:
            found.setdefault(_coding(table, filled[0]), []).extend(columns)
    return found


def system_column(table: Table, coding: Coding, codings: int) -> str:
    """Where a table holds several kinds of code, the column's name must say which it is about."""
    for column in table.all(_SYSTEM_COLUMN):
        is_about_it = (_kind_named(column) or ("diagnosis" if codings > 1 else coding.kind)) == coding.kind
        is_telling = re.search("icd|dx|diag|proc|code|system|vocab|version", column)
        if is_about_it and is_telling and values.mostly(table.cells(column), _SYSTEM_CELL):
            return column
    return ""
