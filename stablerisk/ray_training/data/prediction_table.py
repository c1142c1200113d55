"""The `predictions` table, written in parts by the workers and committed once."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
from upath import UPath

from stablerisk.shared.storage import tables

SCHEMA = pa.schema(
    {
        "subject_id": pa.string(),
        "prediction_date": pa.date32(),
        "probability": pa.float64(),
        "label": pa.bool_(),
        "split": pa.string(),
        "weight": pa.float64(),
        "model_version": pa.string(),
    }
)


def write_part(folder: UPath, table: pd.DataFrame, model_version: str) -> tables.FileSizes:
    frame = table.assign(prediction_date=table.day, model_version=model_version)
    columns = [pa.array(frame[field.name], from_pandas=True).cast(field.type) for field in SCHEMA]
    return tables.write_file(folder / "predictions", "part", pa.table(columns, schema=SCHEMA))


def commit(folder: UPath, written: Iterable[tables.FileSizes]) -> None:
    tables.commit_files(folder / "predictions", SCHEMA, {name: size for part in written for name, size in part.items()})
