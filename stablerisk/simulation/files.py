"""Writing a simulation as files, a table and a year to each, in bounded memory."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from stablerisk.shared.errors import InputError
from stablerisk.shared.study.source import SIMULATED_MARKER
from stablerisk.simulation.claims import claims_tables
from stablerisk.simulation.patients import chunks
from stablerisk.simulation.populations import Simulation


@cache
def _us_dates() -> pa.Array:
    return pc.strftime(pa.array(np.arange(20_000, dtype=np.int32), pa.date32()), "%m/%d/%Y")


def _by_file(name: str, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    if name == "demo":
        yield name, table
        return
    years = pc.year(table.column(1))
    for year in pc.unique(years).to_pylist():
        in_year = table.filter(pc.equal(years, year))
        # As in the real files, DXVER first appears in 2015.
        absent = ["DXVER"] if year < 2015 and "DXVER" in table.column_names else []
        yield f"{name}{year % 100:02}", in_year.drop_columns(absent)


def _as_text(table: pa.Table) -> pa.Table:
    columns = [_us_dates().take(each.cast(pa.int32())) if each.type == pa.date32() else each for each in table.columns]
    return pa.table(columns, names=table.column_names)


def _open(path: Path, schema: pa.Schema) -> pq.ParquetWriter | csv.CSVWriter:
    if path.suffix == ".parquet":
        return pq.ParquetWriter(path, schema)
    return csv.CSVWriter(path, schema, write_options=csv.WriteOptions(quoting_style="none"))


def _write_tables(simulation: Simulation, folder: Path, progress: Callable[..., None]) -> dict[str, int]:
    """Returns the rows written to each table."""
    writers = {}
    rows: dict[str, int] = {}
    done = 0
    with ExitStack() as stack:
        for patients in chunks(simulation):
            for name, table in claims_tables(simulation, patients).items():
                rows[name] = rows.get(name, 0) + len(table)
                for stem, in_file in _by_file(name, table):
                    written = _as_text(in_file) if simulation.format == "csv" else in_file
                    if stem not in writers:
                        writers[stem] = stack.enter_context(
                            _open(folder / f"{stem}.{simulation.format}", written.schema)
                        )
                    writers[stem].write_table(written)
            done += len(patients.id)
            progress("simulating", done, simulation.patients)
    return rows


def write_simulation(simulation: Simulation, folder: Path, progress: Callable[..., None]) -> dict[str, Any]:
    """Write the files into `folder`, which may be new, empty, or hold an earlier simulation, which is replaced."""
    marker = folder / SIMULATED_MARKER
    settings = simulation.model_dump(mode="json")
    earlier = json.loads(marker.read_text()) if marker.exists() else {"files": []}
    if folder.is_file() or (not marker.exists() and any(path.name != "_draft" for path in folder.glob("*"))):
        raise InputError(f"{folder} holds other files. Simulated claims need a folder of their own.")
    if earlier.get("settings") == settings and all((folder / name).exists() for name in earlier["files"]):
        return dict(earlier)

    draft = folder / "_draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    rows = _write_tables(simulation, draft, progress)
    files = sorted(path.name for path in draft.iterdir())
    # The marker goes first and claims no settings, so that a kill leaves the files labelled and to be redone.
    marker.write_text(json.dumps({"files": sorted({*files, *earlier["files"]})}))
    for name in earlier["files"]:
        (folder / Path(name).name).unlink(missing_ok=True)
    for name in files:
        (draft / name).rename(folder / name)
    draft.rmdir()
    summary = {"simulated": True, "settings": settings, "rows": rows, "files": files}
    marker.write_text(json.dumps(summary, indent=1))
    return summary
