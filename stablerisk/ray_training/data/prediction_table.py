"""The `predictions` table, written in parts by the workers and committed once."""

import pandas as pd
import pyarrow as pa
from deltalake import Schema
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


def write_part(folder: UPath, part: int, table: pd.DataFrame, model_version: str) -> None:
    frame = table.assign(prediction_date=table.day, model_version=model_version)
    columns = [pa.array(frame[field.name], from_pandas=True).cast(field.type) for field in SCHEMA]
    tables.write_part(folder, str(part), pa.table(columns, schema=SCHEMA))


def commit(table: UPath, folder: UPath) -> None:
    tables.commit(table, folder, Schema.from_arrow(SCHEMA))
