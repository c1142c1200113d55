"""From the code cells of parsed rows to events, one for each code."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablerisk.shared.codes.source_codes import STANDARD_SYSTEMS, bare, distinct_rows, stored_system

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", ".", "\\N")
# Stand-ins for a system that each code's own shape or date decides.
ANY_ICD, ANY_PROCEDURE = "icd", "procedure"
_STANDARD = {ANY_ICD, ANY_PROCEDURE, *STANDARD_SYSTEMS}
_BLANK = {"-", *MISSING}
Stored = tuple[str, str | None, str | None]


def stored_code(kind: str, system: str | None, text: str | None, in_icd10_era: bool) -> Stored | None:
    """The kind, system and code of a cell's event, or None if it holds no code.

    >>> stored_code("diagnosis", ANY_ICD, " v76.2", False), stored_code("lab", "local", "NA", False)
    (('diagnosis', 'icd9cm', 'V762'), ('lab', 'local', 'NA'))
    >>> stored_code("diagnosis", "icd9", "428.0", False), stored_code("procedure", "icd10cm", "0DTJ4ZZ", True)
    (('diagnosis', 'icd9cm', '4280'), ('procedure', 'icd10pcs', '0DTJ4ZZ'))
    """
    code = (text or "").replace("\0", "").strip()
    system = system and stored_system(kind, system)
    # `NA` is a missing ICD code, but may be sodium in a local system.
    if not code or (code in _BLANK and (system in _STANDARD or system in ("loinc", None))):
        return None
    if system in _STANDARD:
        code = bare(code)
    if system == ANY_ICD:
        # Only E and V codes exist in both versions, and for them the date decides.
        system = "icd10cm" if (in_icd10_era if code[:1] in ("E", "V") else code >= "A") else "icd9cm"
    elif system == ANY_PROCEDURE:
        system = "icd9proc" if len(code) <= 4 else "icd10pcs" if len(code) == 7 else "cpt"
    return kind, system, code


def _numbered(rows: pa.Table, slots: int, icd10_from: date) -> tuple[list[Stored], np.ndarray]:
    """The distinct codes, and the number of each row's code in each slot, or -1. Code 0 is a bare encounter."""
    numbers: dict[Stored, int] = {("encounter", None, None): 0}
    grid = np.full((len(rows), max(slots, 1)), -1, np.int32)
    era = pc.greater_equal(rows["date"], icd10_from).fill_null(False)
    for slot in range(slots):
        filled = rows[f"text{slot}"].is_valid()
        cells = rows.select([f"{field}{slot}" for field in ("kind", "system", "text")]).append_column("era", era)
        distinct, which = distinct_rows(cells.filter(filled).to_pandas(strings_to_categorical=True))
        plain = distinct.astype(object).where(distinct.notna(), None)
        stored = (stored_code(*cell) for cell in plain.itertuples(index=False, name=None))
        found = [numbers.setdefault(code, len(numbers)) if code else -1 for code in stored]
        grid[filled.to_numpy(), slot] = np.array(found, np.int32)[which]
    # Every accepted row is stored, with a code or without.
    grid[grid.max(axis=1) < 0, 0] = 0
    return list(numbers), grid


def events(rows: pa.Table, slots: int, icd10_from: date) -> pa.Table:
    codes, grid = _numbered(rows, slots, icd10_from)
    row, slot = np.nonzero(grid >= 0)
    numbers = grid[row, slot]
    columns = {"subject_id": rows["subject_id"].combine_chunks().dictionary_encode().take(row)}
    columns["date"] = rows["date"].take(row)
    for name, texts in zip(("kind", "system", "code"), zip(*codes, strict=True), strict=True):
        columns[name] = pa.array(texts, pa.string()).dictionary_encode().take(numbers)
    values = [rows[f"value{each}"].combine_chunks() for each in range(slots)] or [pa.nulls(len(rows), pa.float64())]
    columns["value"] = pa.concat_arrays(values).take(slot * len(rows) + row)
    # Padding would make two units of one, and pandas' hashing stops at it.
    columns["unit"] = pc.replace_substring(rows["unit"], "\0", "").combine_chunks().dictionary_encode().take(row)
    return pa.table(columns | {name: rows[name].take(row) for name in ("low", "high")})
