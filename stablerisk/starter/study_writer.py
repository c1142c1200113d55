"""`init`: recognise a folder's format from its headers, and write a commented study that runs on it."""

import io
import json
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.reporting.rendering import render
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.shared.sources.headers import Header, candidates
from stablerisk.shared.sources.layouts import FORMATS
from stablerisk.shared.sources.source_files import is_readable, list_files
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import is_local

_SAMPLE_ROWS, _MOST_FILES = 50_000, 200
# What a column of a plain table is usually called, by its role.
_ROLES = {
    "subject": r"(subject|patient|person|member|pat)_?id|id|patient|subject|mrn",
    "birth_date": r"birth_?date|date_of_birth|dob",
    "birth_year": r"birth_?year|year_of_birth|yob",
    "death": r"death(_?date)?|date_of_death|dod",
    "date": r"(?!birth|death|end).*(date|time|days?|_dt)|start",
    "code": r".*code\d*|dx\d*|icd.*|diag.*|event|test",
    "value": r"value|result|numeric_value",
    "unit": r"units?",
    "sex": r"sex|gender|male",
    "age": "age",
    "end": r"futime|end(_?date)?|follow_?up.*",
}


def _columns(header: Header, role: str) -> list[str]:
    return [column for column in header.columns if re.fullmatch(_ROLES[role], column)]


def _sample(path: UPath, header: Header) -> pd.DataFrame:
    """The file's first rows as text; none for SAS."""
    if header.storage == "csv":
        with path.fs.open(path.path, "rt", compression="infer", errors="replace") as file:
            top = io.StringIO(file.read(8_000_000))
        table = pd.read_csv(top, sep=header.separator, names=range(len(header.columns)), dtype=str, on_bad_lines="skip")
        return table.dropna(how="all").iloc[len(header.top_rows) : _SAMPLE_ROWS].set_axis(header.columns, axis=1)
    if header.storage == "sas":
        return pd.DataFrame(columns=header.columns)
    with (tables.data_files(path)[0] if header.storage == "delta" else path).open("rb") as file:
        batch = next(pq.ParquetFile(file).iter_batches(_SAMPLE_ROWS), None)
        return (batch.to_pandas() if batch else pd.DataFrame()).rename(columns=str.lower).astype("string")


def _known_format(headers: dict[str, list[Header]]) -> tuple[str, dict[str, tuple[str, Header]]]:
    """The format that explains most files, and each such file's layout and header."""
    explained = {
        name: {
            file: (layout.name, header)
            for layout in reversed(layouts)
            for file, found in headers.items()
            for header in found
            if re.search(layout.pattern, file.lower()) and not layout.missing(list(header.columns))
        }
        for name, layouts in FORMATS.items()
    }
    best = max(explained, key=lambda name: len(explained[name]))
    return best if explained[best] else "table", explained[best]


def _table_map(files: dict[str, UPath], headers: dict[str, list[Header]]) -> tuple[dict[str, Any], pd.Series]:
    """A guess at the column map, and the codes in a sample of the diagnoses."""
    source: dict[str, Any] = {"events": []}
    codes = [pd.Series(dtype=str)]
    for name, found in headers.items():
        header = max(found, key=lambda each: sum(bool(_columns(each, role)) for role in _ROLES))
        has = {role: columns[0] for role in _ROLES if (columns := _columns(header, role))}
        if "subject" not in has:
            continue
        rows, entry = (
            _sample(files[name], header),
            {"file": re.sub(r"([*?\[])", r"[\1]", name), "subject": has["subject"]},
        )
        if "code" in has and "date" in has:
            is_icd = rows[has["code"]].dropna().str.fullmatch(r"(\d{3}|[A-Za-z]\d\w)[.\w]{0,5}").mean() > 0.9
            details: dict[str, str] = {role: has[role] for role in ("value", "unit") if role in has}
            kind = (
                {"kind": "lab", **details}
                if "value" in has
                else {"kind": "diagnosis", "system": "icd" if is_icd else "local"}
            )
            source["events"].append(entry | {"date": has["date"], "code": _columns(header, "code"), **kind})
            codes += [] if "value" in has else [rows[has["code"]]]
            if rows[has["date"]].dropna().str.fullmatch(r"-?\d{1,5}(\.0)?").all():
                source["day_zero"] = "2000-01-01"
        elif has.keys() & {"sex", "birth_date", "birth_year", "age"}:
            roles = {role: has[role] for role in ("sex", "birth_date", "birth_year", "age", "death") if role in has}
            source["subjects"] = entry | roles | ({"male": ["1"], "female": ["0"]} if has.get("sex") == "male" else {})
        if "end" in has and "code" not in has:
            starts = [column for column in header.columns if column.startswith("start")]
            source["follow_up"] = entry | {"end": has["end"]} | ({"start": starts[0]} if starts else {})
    if not source["events"]:
        raise InputError(
            "No file has columns that look like a subject, a date and a code. See `table` in the docs on data."
        )
    if "day_zero" not in source:
        source.get("subjects", {}).pop("age", None)
    return source, pd.concat(codes).dropna().str.strip()


def _look_at(root: UPath) -> dict[str, Any]:
    files = {name: path for name, path in list_files(root).items() if is_readable(path)}
    files = dict(list(files.items())[:: len(files) // _MOST_FILES + 1])
    if not files:
        raise InputError(f"{root} holds no CSV, Parquet, SAS or Delta files.")
    headers = {name: candidates(path, name, "utf-8") for name, path in files.items()}
    name, explained = _known_format(headers)
    source, codes = _table_map(files, headers) if name == "table" else ({}, pd.Series(dtype=str))
    is_local_system = any(each.get("system") == "local" for each in source.get("events", ()))
    for file, (layout, header) in explained.items():
        if layout == "condition_occurrence" and "condition_source_value" in header.columns:
            codes = _sample(files[file], header).condition_source_value.dropna()
            is_local_system = codes.str.fullmatch(r"\d{6,}").mean() > 0.5
    outcome: Any = "heart_failure"
    if is_local_system and len(codes):
        named = codes[codes.str.lower().str.contains("heart.?failure")]
        outcome = {"codes": [(named if len(named) else codes).mode()[0]]}
    return {"format": name, "map": source, "outcome": outcome, "offsets": "day_zero" in source}


def write_study(path: str | Path | None, out: Path) -> Summary:
    if out.exists():
        raise InputError(f"{out} exists already. Choose another name with --out.")
    if path is None and not Path("claims").is_dir():
        found = {"format": "marketscan", "map": {}, "outcome": "heart_failure", "offsets": False}
    else:
        found = _look_at(UPath(str(path or "claims")).absolute())
    path = str(path or "claims")
    place = os.path.relpath(Path(path).resolve(), out.resolve().parent) if is_local(path) else path
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(render("study.yaml", path=place, flow=json.dumps, **found))
    return {"study": str(out.resolve()), "format": found["format"]}
