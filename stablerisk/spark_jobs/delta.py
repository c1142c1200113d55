"""Delta tables from Spark: through delta-spark where the session has it, else as Parquet that `deltalake` commits."""

import json
import re
from collections.abc import Sequence

from deltalake import Schema
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType
from upath import UPath

from stablerisk.shared import tables
from stablerisk.shared.storage import remove


def literal_path(path: UPath | str) -> str:
    """Spark's readers take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", str(path))


def _has_delta_spark(spark: SparkSession) -> bool:
    return "DeltaSparkSessionExtension" in (spark.conf.get("spark.sql.extensions", None) or "")


def read_table(spark: SparkSession, table: UPath) -> DataFrame:
    if _has_delta_spark(spark):
        return spark.read.format("delta").load(str(table)).drop(tables.PARTITION)
    stored = StructType.fromJson(json.loads(tables.open_table(table).schema().to_json()))
    schema = StructType([field for field in stored if field.name != tables.PARTITION])
    files = [literal_path(path) for path in tables.data_files(table)]
    if not files:
        return spark.range(0).selectExpr(*(f"CAST(NULL AS {f.dataType.simpleString()}) AS `{f.name}`" for f in schema))
    return spark.read.schema(schema).option("recursiveFileLookup", "true").parquet(*files)


def write_table(frame: DataFrame, table: UPath, keep: Sequence[str] | None = None) -> None:
    """Replace the table's rows, all at once or not at all. With `keep`, the rows of those source files stay."""
    writer = frame.write if keep is None else frame.write.partitionBy(tables.PARTITION)
    if _has_delta_spark(frame.sparkSession):
        replaced = {"replaceWhere": tables.other_files(keep)} if keep else {"overwriteSchema": "true"}
        writer.format("delta").mode("overwrite").options(**replaced).save(str(table))
        return
    folder = tables.new_part_folder(table)
    try:
        writer.parquet(str(folder))
    except BaseException:
        remove(folder)
        raise
    # Spark reads every Parquet column as nullable, whatever it inferred when writing.
    schema = re.sub(r'("nullable"|"containsNull"|"valueContainsNull"):false', r"\1:true", frame.schema.json())
    tables.commit(table, folder, Schema.from_json(schema), keep)
