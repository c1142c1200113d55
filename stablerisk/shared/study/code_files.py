"""From a rule that names a code list in a CSV file to one that holds the codes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator
from upath import UPath

from stablerisk.shared.codes import icd, patterns
from stablerisk.shared.codes.source_codes import stored_system
from stablerisk.shared.errors import suggestion
from stablerisk.shared.study.code_lists import PREFIX_SYSTEMS, listed, some
from stablerisk.shared.study.code_tables import CodeTable, plain, read_code_table
from stablerisk.shared.study.section import Section

_CONDITION = r"(condition|phenotype|comorbidity|disease|conceptset|valueset|codeset|codelist)(name|columnname)?"
_SYSTEM = r"(code|coding|icd|dx)?(system|type|version|ver)(name)?|vocab(ulary)?(id)?|terminology"
_INCLUDED = {"include", "included", "inclusion", "i"}
_EXCLUDED = {"exclude", "excluded", "exclusion", "e"}
_YES = {"true", "yes", "y", "t", "1", "x"}
_NO = {"false", "no", "n", "f", "0"}
# An ICD diagnosis whose version the file does not give.
_EITHER = "icd"

Words = Annotated[tuple[str, ...], BeforeValidator(listed)]


class CodeFile(Section):
    file: str
    """A CSV file of codes, which are added to those that the rule lists itself."""
    condition: Words = ()
    """Which of the file's conditions are meant, or `all`."""
    where: dict[str, Words] = {}
    """For each column named, the cells that a row must have one of."""
    column: str | None = None
    """The column of codes, if its name does not show it."""
    system: str | None = None
    """The system of the codes, such as `icd10`, if the file does not show it."""


@dataclass(frozen=True)
class _Entry:
    # A key of a code set, or `_EITHER`.
    key: str
    code: str
    included: bool


def with_listed_codes(rule: dict[str, Any], folder: UPath) -> dict[str, Any]:
    """The rule, with the file's codes added to any that it lists itself."""
    if "set" in rule:
        raise ValueError("a rule takes `set` or `file`; join the two with `any`")
    choice = CodeFile.model_validate({key: value for key, value in rule.items() if key in CodeFile.model_fields})
    path = UPath(choice.file) if "://" in choice.file else folder / str(UPath(choice.file).expanduser())
    table = read_code_table(path, choice.column)
    entries = [entry for row in _chosen_rows(table, choice, path.name) for entry in _entries(table, row, choice)]
    if not entries:
        raise ValueError(f"{path.name} holds no codes")
    entries = _with_versions(entries, path.name)
    _require_whole(entries, path.name)
    # Rows that are all exclusions were chosen to make a rule of their own.
    wanted = any(entry.included for entry in entries) or not choice.where
    expanded = {key: value for key, value in rule.items() if key not in CodeFile.model_fields}
    expanded.setdefault("name", " or ".join(name for name in choice.condition if name != "all") or path.stem)
    expanded |= _by_key([entry for entry in entries if entry.included == wanted], expanded)
    if excluded := [entry for entry in entries if entry.included != wanted]:
        own = expanded.get("without") or {}
        expanded["without"] = own | _by_key(excluded, own)
    return expanded


def _by_key(entries: list[_Entry], own: dict[str, Any]) -> dict[str, list[str]]:
    """Sorted, so that the order of a file's rows does not make it another study."""
    keys = {entry.key for entry in entries}
    return {
        key: sorted({*map(str, listed(own.get(key, ()))), *(e.code for e in entries if e.key == key)}) for key in keys
    }


def _chosen_rows(table: CodeTable, choice: CodeFile, name: str) -> list[list[str]]:
    rows = table.rows
    for heading, cells in choice.where.items():
        columns = table.columns(re.escape(plain(heading)))
        if not columns:
            raise ValueError(f"{name} has no column '{heading}'. {suggestion(plain(heading), table.headings)}")
        rows = _rows_with(rows, columns, cells, name)
    columns = table.columns(_CONDITION)
    if choice.condition == ("all",):
        return rows
    if choice.condition and not columns:
        raise ValueError(f"{name} has no column `condition`: choose its rows with `where: {{column: cell}}`")
    if columns and any(not row[columns[0]] for row in rows if any(row[place] for place in table.code_columns)):
        raise ValueError(f"some codes of {name} have no condition: fill it in on every row, or say `condition: all`")
    if choice.condition:
        return _rows_with(rows, columns, choice.condition, name)
    conditions = sorted({plain(row[columns[0]]): row[columns[0]] for row in rows}.values()) if columns else []
    if len(conditions) > 1:
        raise ValueError(f"{name} holds several conditions ({some(conditions)}): name one by `condition`, or say `all`")
    return rows


def _rows_with(rows: list[list[str]], columns: list[int], wanted: tuple[str, ...], name: str) -> list[list[str]]:
    held = {row[place] for row in rows for place in columns}
    spellings = set(map(plain, held))
    for cell in wanted:
        if plain(cell) not in spellings:
            raise ValueError(f"no row of {name} has '{cell}'. {suggestion(cell, held)}")
    chosen = set(map(plain, wanted))
    return [row for row in rows if any(plain(row[place]) in chosen for place in columns)]


def _entries(table: CodeTable, row: list[str], choice: CodeFile) -> Iterator[_Entry]:
    said = [choice.system] if choice.system else [row[place] for place in table.columns(_SYSTEM)]
    for place in table.code_columns:
        key = _key(said, table.headings[place])
        cell = row[place]
        if not cell or cell.lower() in ("na", "n/a", "null", "none", "-"):
            continue
        included = _is_included(table, row)
        if key is None:
            yield _Entry("codes", f"{stored_system('', next(filter(None, said)))}:{cell}", included)
            continue
        for code in re.split(r"[\s,;|]+", re.sub(r"\s*([-–—])\s*", r"\1", cell).strip(",;| ")):
            yield _Entry(key, code, included)


def _key(said: list[str], heading: str) -> str | None:
    """The key of a code set for what a row says of its system; None for a system that has no key.

    >>> _key(["ICD-10-PCS"], "code"), _key(["9", "px"], "code"), _key([], "icd9"), _key(["SNOMED"], "code")
    ('icd10_procedure', 'icd9_procedure', 'icd9', None)
    """
    words = [plain(word.removesuffix(".0")) for word in said if word]
    text = " ".join([*words, heading])
    if re.search("hcpcs|cpt", text):
        return "cpt"
    if "ndc" in text:
        return "ndc"
    procedure = "_procedure" if re.search("pcs|proc|px|vol(ume)?3", text) else ""
    if re.search(r"icd0?9|\b0?9\b", text):
        return f"icd9{procedure}"
    if re.search(r"icd10|\b1?0\b", text):
        return f"icd10{procedure}"
    if not all(re.fullmatch("icd|dx|diag.*|px|proc.*", word) for word in words):
        return None
    if procedure:
        raise ValueError("say which system the file's procedures are in: `system: cpt`, `icd9proc` or `icd10pcs`")
    return _EITHER


def _is_included(table: CodeTable, row: list[str]) -> bool:
    for place in table.columns(r"(is)?(in|ex)cl(ude|usion|uded)?.*|action"):
        heading = table.headings[place]
        word = plain(row[place])
        if re.search("descendant|mapped|criteria|note|reason", heading):
            continue
        if word and word not in _INCLUDED | _EXCLUDED | _YES | _NO:
            raise ValueError(f"the column '{heading}' holds '{row[place]}', which is neither Include nor Exclude")
        if word in _EXCLUDED or word in (_NO if heading.removeprefix("is").startswith("in") else _YES):
            return False
    return True


def _versions_of(code: str) -> set[str]:
    found = set()
    for key in ("icd9", "icd10"):
        system = PREFIX_SYSTEMS[key]
        try:
            if patterns.can_exist(system, patterns.stored_pattern(system, code)):
                found.add(key)
        except ValueError:
            continue
    return found


def _with_versions(entries: list[_Entry], name: str) -> list[_Entry]:
    """A code that exists in both versions, as V and E codes may, takes the version of the file's other codes."""
    possible = {entry.code: _versions_of(entry.code) for entry in entries if entry.key == _EITHER}
    remedy = "give the file a `system` column, or the rule a `system`, such as icd9, icd10, cpt or ndc"
    if unknown := [code for code, keys in possible.items() if not keys]:
        raise ValueError(f"{name} holds {some(unknown)}, which no ICD diagnosis has: correct it, or {remedy}")
    if possible and all(re.fullmatch(r"\d{5}", code) for code in possible):
        raise ValueError(f"the codes of {name} could be ICD-9 or CPT: {remedy}")
    certain = {key for keys in possible.values() if len(keys) == 1 for key in keys}
    versions = {code: keys if len(keys) == 1 else certain for code, keys in possible.items()}
    if unsure := [code for code, keys in versions.items() if len(keys) != 1]:
        raise ValueError(f"{some(unsure)} in {name} could be ICD-9 or ICD-10: {remedy}")
    return [_Entry(min(versions[e.code]), e.code, e.included) if e.key == _EITHER else e for e in entries]


def _require_whole(entries: list[_Entry], name: str) -> None:
    """A spreadsheet turns 042 into 42, which as a prefix would match every code from 420 to 429."""
    short = []
    for entry in entries:
        system = PREFIX_SYSTEMS.get(entry.key, "")
        if system == "ndc" and entry.code.isdigit() and len(entry.code) not in (9, 11):
            short.append(entry.code)
        if system in icd.SYSTEMS and entry.code.isalnum() and len(entry.code) < icd.category_length(system, ""):
            short.append(entry.code)
        if system == "cpt" and entry.code.isdigit() and len(entry.code) < 5:
            short.append(entry.code)
    if short:
        raise ValueError(f"{some(short)} in {name} seem to have lost digits: save the column of codes as text")
