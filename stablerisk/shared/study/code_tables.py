"""The rows of a CSV file of codes, and what its columns hold."""

import csv
import io
import re
from dataclasses import dataclass

from upath import UPath

_SEPARATORS = ",;\t|"
_ROWS_BEFORE_THE_HEADER = 30
_CODES = re.compile(
    r"(concept|source|icd|dx|diag|diagnosis|procedure|drug)?codes?|icd|dx|(dgns|icd|dx)cd"
    r"|(icd(9|10)(cm|pcs|dx|diagnosis|proc|procedure)?|ndc|cpt4?|hcpcs)(codes?)?"
)


def plain(text: str) -> str:
    """A heading or a label without its case and punctuation."""
    return re.sub(r"[^a-z0-9]", "", text.lower())


@dataclass(frozen=True)
class CodeTable:
    """Headings are `plain`. A bare list has the one heading `code`."""

    headings: list[str]
    rows: list[list[str]]
    code_columns: list[int]

    def columns(self, pattern: str) -> list[int]:
        return [place for place, heading in enumerate(self.headings) if re.fullmatch(pattern, heading)]


def read_code_table(path: UPath, column: str | None) -> CodeTable:
    try:
        # Codes are ASCII, so a description in another encoding does no harm.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ValueError(f"cannot read the code list {path}: {error.strerror or 'no such file'}") from None
    if "\0" in text:
        raise ValueError(f"{path.name} is not UTF-8 text: save it as CSV")
    readings = [_rows(text, separator, path.name) for separator in _SEPARATORS]
    tables = [table for rows in readings if (table := _under_a_header(rows, column, path.name))]
    if tables:
        return max(tables, key=lambda table: len(table.headings))
    if column:
        raise ValueError(f"{path.name} has no column '{column}'")
    return _bare_list(readings, path.name)


def _rows(text: str, separator: str, name: str) -> list[list[str]]:
    try:
        cells = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t"))
    except csv.Error:
        raise ValueError(f"{name} is not a CSV file") from None
    rows = [[_unwrapped(cell) for cell in row] for row in cells]
    return [row for row in rows if any(row) and not row[0].startswith(("#", "sep="))]


def _unwrapped(cell: str) -> str:
    """Spreadsheets keep a code's zeros by writing it as '0389 or ="0389"."""
    return cell.strip().removeprefix("=").strip("'\"").strip()


def _under_a_header(rows: list[list[str]], column: str | None, name: str) -> CodeTable | None:
    wanted = re.compile(re.escape(plain(column))) if column else _CODES
    for place, row in enumerate(rows[:_ROWS_BEFORE_THE_HEADER]):
        headings = [plain(cell) for cell in row]
        code_columns = [index for index, heading in enumerate(headings) if wanted.fullmatch(heading)]
        # In a row such as `ICD10,I50` the system's name is a cell, not a heading.
        if code_columns and not any(_is_shaped_as_a_code(cell) for cell in row):
            body = [each for each in rows[place + 1 :] if each != row]
            if any("\n" in cell and "," in cell.partition("\n")[2] for each in body for cell in each[-1:]):
                raise ValueError(f"{name} has a quotation mark that is never closed")
            return CodeTable(headings, [each + [""] * (len(row) - len(each)) for each in body], code_columns)
    return None


def _is_shaped_as_a_code(cell: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]?\d[\w.*?-]+", cell))


def _bare_list(readings: list[list[list[str]]], name: str) -> CodeTable:
    """Codes alone, one or several a line, perhaps under a heading that is not known."""
    rows = max(readings, key=lambda rows: sum(map(len, rows)))
    if rows and not any(map(_is_shaped_as_a_code, rows[0])):
        rows = rows[1:]
    cells = [cell for row in rows for cell in row if cell]
    if not all(map(_is_shaped_as_a_code, cells)):
        raise ValueError(f"cannot tell where the codes of {name} are: head their column `code`, or name it by `column`")
    return CodeTable(["code"], [[cell] for cell in cells], [0])
