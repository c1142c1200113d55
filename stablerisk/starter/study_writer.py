"""`init`: recognise a folder's layout, and write a commented study for it."""

import json
import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import yaml
from jinja2 import StrictUndefined, Template
from upath import UPath

from stablerisk.result_types import Initialised
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import is_local
from stablerisk.starter import formats
from stablerisk.starter.draft import Draft
from stablerisk.starter.guessing import plain_tables
from stablerisk.starter.layouts import LAYOUTS
from stablerisk.starter.samples import Table, tables_in

# Where `simulate` writes by default.
DEFAULT_FOLDER = "claims"


class _Dumper(yaml.SafeDumper):
    """Writes each entry out in full, with its lists of columns on one line."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_items(self, data: list[object]) -> yaml.Node:
        is_plain = not any(isinstance(each, dict) for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_plain)


_Dumper.add_representer(list, _Dumper.represent_items)


def _as_yaml(keys: object) -> str:
    return yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110).rstrip()


def _draft(tables: list[Table]) -> Draft:
    drafts = (recognise(tables) for recognise in (*LAYOUTS, formats.draft))
    return next(filter(None, drafts), None) or plain_tables.draft(tables)


def _blanks(value: object, key: str) -> Iterator[str]:
    if value is None:
        yield key
    elif isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _blanks(each, key if key.endswith(".settings") else f"{key}.{name}")


def _path_in_study(folder: str, out: Path) -> str:
    """Relative, so that the study can move with its files, unless they were named by a whole path elsewhere."""
    beside = out.resolve().parent
    if not is_local(folder) or (Path(folder).is_absolute() and not Path(folder).resolve().is_relative_to(beside)):
        return folder
    return os.path.relpath(Path(folder).resolve(), beside)


def write_study(path: str | Path | None, out: Path) -> Initialised:
    if out.exists():
        raise InputError(f"{out} exists already. Choose another name with --out.")
    folder = str(path or DEFAULT_FOLDER)
    tables = tables_in(UPath(folder).absolute()) if path or Path(folder).is_dir() else []
    draft = _draft(tables) if tables else Draft("marketscan", format="marketscan")
    blanks = list(dict.fromkeys(_blanks(draft.column_map, "source")))
    unused = [table.pattern for table in tables if draft.events and not draft.uses(table)]

    template = files(__package__).joinpath("study.yaml").read_text()
    text = Template(template, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined).render(
        path=_path_in_study(folder, out),
        draft=draft,
        blanks=blanks,
        unused=unused,
        quoted=json.dumps,
        as_yaml=_as_yaml,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    warnings = [f"The files do not tell {', '.join(blanks)}. Fill in each null in {out.name}."] if blanks else []
    if unused:
        warnings.append(f"The study does not read {', '.join(unused)}.")
    return Initialised(
        study=str(out.resolve()), format=draft.format, layout=draft.layout, blanks=blanks, warnings=warnings
    )
