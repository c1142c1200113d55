"""Delta tables from Spark: through delta-spark where the session has it, else as Parquet that `deltalake` commits."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
from deltalake import Schema
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType
from upath import UPath

from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import remove
from stablerisk.spark_jobs.blocks import parts

# `map_table` holds a whole file in memory.
_ROWS_A_FILE = 4_000_000


def literal_path(path: UPath | str) -> str:
    """Spark's readers take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", str(path))


def _has_delta_spark(spark: SparkSession) -> bool:
    return "DeltaSparkSessionExtension" in (spark.conf.get("spark.sql.extensions", None) or "")


def no_rows(spark: SparkSession, schema: StructType) -> DataFrame:
    return spark.range(0).selectExpr(*(f"CAST(NULL AS {f.dataType.simpleString()}) AS `{f.name}`" for f in schema))


def read_table(spark: SparkSession, table: UPath) -> DataFrame:
    if _has_delta_spark(spark):
        return spark.read.format("delta").load(str(table)).drop(tables.PARTITION)
    stored = StructType.fromJson(json.loads(tables.open_table(table).schema().to_json()))
    schema = StructType([field for field in stored if field.name != tables.PARTITION])
    files = [literal_path(path) for path in tables.data_files(table)]
    if not files:
        return no_rows(spark, schema)
    return spark.read.schema(schema).option("recursiveFileLookup", "true").parquet(*files)


def map_table(
    spark: SparkSession, table: UPath, columns: list[str], function: Callable[[pa.Table], pa.Table], schema: pa.Schema
) -> DataFrame:
    """`function` of each block of the table. Spark only fetches the files, so their rows never pass through Java."""
    files = [literal_path(path) for path in tables.data_files(table)]
    if not files:
        return no_rows(spark, from_arrow_schema(schema))
    contents = spark.read.option("recursiveFileLookup", "true").load(files, "binaryFile").select("content")
    return contents.mapInArrow(partial(parts.map_blocks, function, columns), from_arrow_schema(schema))


def _commit(
    table: UPath, schema: StructType, keep: Sequence[str] | None, write: Callable[[str], set[str] | None]
) -> None:
    """`write` fills a new folder. If it names files, only those count."""
    folder = tables.new_part_folder(table)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = write(str(folder))
    except BaseException:
        # Another task may still be writing there.
        with suppress(OSError):
            remove(folder)
        raise
    # Spark reads every Parquet column as nullable, whatever it inferred when writing.
    nullable = re.sub(r'("nullable"|"containsNull"|"valueContainsNull"):false', r"\1:true", schema.json())
    tables.commit(table, folder, Schema.from_json(nullable), keep, names)


def write_table(frame: DataFrame, table: UPath, keep: Sequence[str] | None = None) -> None:
    """Replace the table's rows, all at once or not at all. With `keep`, the rows of those source files stay."""
    writer = frame.write if keep is None else frame.write.partitionBy(tables.PARTITION)
    if _has_delta_spark(frame.sparkSession):
        replaced = {"replaceWhere": tables.other_files(keep)} if keep else {"overwriteSchema": "true"}
        writer.format("delta").mode("overwrite").options(maxRecordsPerFile=_ROWS_A_FILE, **replaced).save(str(table))
    else:
        _commit(table, frame.schema, keep, writer.mode("append").parquet)


def write_parts(frame: DataFrame, schema: pa.Schema, table: UPath, keep: Sequence[str] | None = None) -> None:
    """As `write_table`, for rows that are Parquet already. Embedded, they are saved as they are."""
    rows = frame.mapInArrow(parts.unpack, from_arrow_schema(schema.append(pa.field(tables.PARTITION, pa.string()))))
    rows = rows.drop(tables.PARTITION) if keep is None else rows
    if _has_delta_spark(frame.sparkSession):
        write_table(rows, table, keep)
        return

    def save(folder: str) -> set[str]:
        saved = frame.mapInArrow(partial(parts.save, folder, keep is not None), "name string")
        return {row["name"] for row in saved.collect()}

    _commit(table, rows.schema, keep, save)
