"""Recognising the formats that have readers of their own."""

import re
from dataclasses import replace

from stablerisk.shared.sources.layouts import FORMATS, Layout
from stablerisk.starter.draft import HEART_FAILURE, READMISSION, Draft, Question, every
from stablerisk.starter.guessing.plain_tables import own_code
from stablerisk.starter.guessing.values import mostly
from stablerisk.starter.samples import Table

_YEARLY = replace(HEART_FAILURE, design=every(12, 365))


def _fits(layout: Layout, table: Table) -> bool:
    return bool(re.search(layout.pattern, table.first_file.lower())) and not layout.missing(list(table.columns))


def _explained(layouts: tuple[Layout, ...], tables: list[Table]) -> int:
    if not all(any(_fits(layout, table) for table in tables) for layout in layouts if layout.required):
        return 0
    return sum(any(_fits(layout, table) for layout in layouts) for table in tables)


def _question(name: str, tables: list[Table]) -> Question:
    if name == "mimic4":
        return READMISSION
    for table in tables:
        if table.has("condition_source_value") and mostly(table.cells("condition_source_value"), r"\d{6,}", share=0.5):
            return own_code(table.cells("condition_source_value"), _YEARLY.design)
    return _YEARLY if name in ("omop", "meds") else HEART_FAILURE


def draft(tables: list[Table]) -> Draft | None:
    """For the format that explains most tables."""
    name = max(FORMATS, key=lambda name: _explained(FORMATS[name], tables))
    return Draft(name, format=name, question=_question(name, tables)) if _explained(FORMATS[name], tables) else None
