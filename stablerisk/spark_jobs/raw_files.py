"""Source files as DataFrames of cells. Only files with one header are read together, so columns never slip."""

import codecs
import json
from functools import reduce
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import MAX_LINE, Header
from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.storage import tables
from stablerisk.spark_jobs.delta import literal_path

MALFORMED = "_malformed"
# Enough to tell a header from a row; a title, which has empty cells, is compared whole.
_CELLS_COMPARED = 3
_SAS_CHUNK_ROWS = 500_000


def cell_names(header: Header) -> list[str]:
    """Columns go by position, so that no user's text is ever parsed as a column expression."""
    return [f"_c{position}" for position in range(len(header.columns))]


def read_files(
    spark: SparkSession, files: list[SourceFile], header: Header, encoding: str, scratch: UPath
) -> DataFrame:
    """CSV or Parquet files with the same header, or one SAS file or Delta table."""
    first, file_id = files[0], F.lit(files[0].id)
    if header.storage == "csv":
        frame = _csv(spark, files, header, encoding)
    elif header.storage == "parquet":
        frame = spark.read.option("recursiveFileLookup", "true").parquet(*(literal_path(file.path) for file in files))
    elif header.storage == "sas":
        frame = spark.read.parquet(literal_path(_sas_as_parquet(UPath(first.path), first.name, scratch / first.id)))
    else:
        frame = _delta(spark, UPath(first.path), first.name)
    frame = frame.withColumn("_file_id", _file_id(frame, files) if len(files) > 1 else file_id)
    if header.storage == "csv":
        return frame.withColumnRenamed("_file_id", tables.PARTITION)
    frame = frame.toDF(*cell_names(header), tables.PARTITION).withColumn(MALFORMED, F.lit(None).cast("string"))
    # Spark reads the nanosecond times that pandas writes only as whole numbers.
    nanos = [cell_names(header)[place] for place in header.nanosecond_columns]
    return frame.withColumns({name: F.timestamp_micros(F.expr(f"{name} div 1000")) for name in nanos})


def _file_id(frame: DataFrame, files: list[SourceFile]) -> Column:
    """Spark escapes the paths that it reports, so its own spelling of each is looked up first."""
    spelled = {unquote(urlsplit(uri).path): urlsplit(uri).path for uri in frame.inputFiles()}
    path = F.col("_metadata.file_path")
    tails = [(spelled[urlsplit(file.path).path if "://" in file.path else file.path], file.id) for file in files]
    return F.coalesce(*(F.when(path.endswith(tail), file_id) for tail, file_id in tails))


def _csv(spark: SparkSession, files: list[SourceFile], header: Header, encoding: str) -> DataFrame:
    names, whole = cell_names(header), header.has_multiline_cells or not header.is_large
    frame = spark.read.csv(
        [literal_path(file.path) for file in files],
        schema=", ".join(f"{name} string" for name in [*names, MALFORMED]),
        sep=header.separator,
        encoding=_java_charset(encoding),
        escape='"',
        multiLine=whole,
        # Spark would expect the first line's ending on all. The CR of a CRLF goes as trailing white space.
        lineSep=header.line_end if whole else None,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        maxCharsPerColumn=MAX_LINE,
        columnNameOfCorruptRecord=MALFORMED,
    )
    skipped = [F.coalesce(*names).isNull()]
    for row in header.top_rows:
        # A byte order mark may cling to the first cell, with the quotes that it then hides from the parser.
        cells = [F.btrim(names[0], F.lit('\ufeff" ')), *map(F.trim, names[1:])]
        # The filled cells go first, so that an ordinary row fails at once.
        pairs = sorted(zip(cells, [*row, *[""] * len(names)], strict=False), key=lambda pair: not pair[1])
        same = [
            F.coalesce(cell, F.lit("")) == text
            for cell, text in pairs[: _CELLS_COMPARED if any(row[1:]) and all(row) else None]
        ]
        skipped.append(reduce(lambda left, right: left & right, same))
    return frame.where(~reduce(lambda left, right: left | right, skipped))


def _java_charset(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return {"utf-8-sig": "utf-8", "iso8859-1": "iso-8859-1", "ascii": "us-ascii"}.get(name, name)


def _delta(spark: SparkSession, path: UPath, name: str) -> DataFrame:
    table = tables.open_table(path)
    settings = table.metadata().configuration
    deleting = "deletionVectors" in (table.protocol().reader_features or ())
    if deleting or settings.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"{name} uses deletion vectors or column mapping. Copy it to a plain Delta table or Parquet.")
    files = [literal_path(file) for file in tables.data_files(path)]
    if not files:
        raise InputError(f"{name} is empty.")
    schema = StructType.fromJson(json.loads(table.schema().to_json()))
    frame = spark.read.schema(schema).option("basePath", str(path)).parquet(*files)
    return frame.select(*(f"`{field.name.replace('`', '``')}`" for field in schema))


def _sas_as_parquet(path: UPath, name: str, folder: UPath) -> UPath:
    import pyreadstat

    file: Any
    try:
        with path.open("rb") as file:
            rows = pyreadstat.read_sas7bdat(file, metadataonly=True)[1].number_rows or 0
            for offset in range(0, max(rows, 1), _SAS_CHUNK_ROWS):
                file.seek(0)
                chunk, _ = pyreadstat.read_sas7bdat(file, row_offset=offset, row_limit=_SAS_CHUNK_ROWS)
                if len(chunk) != min(_SAS_CHUNK_ROWS, rows - offset):
                    raise InputError(f"{name} is truncated: it has fewer rows than its header says.")
                # Dates become text, so that a chunk without any has the same type as the others.
                texts = {column: "string" for column, kind in chunk.dtypes.items() if kind.kind != "f"}
                tables.write_part(folder, f"{offset:012}", pa.Table.from_pandas(chunk.astype(texts)))
    except pyreadstat.ReadstatError:
        raise InputError(f"{name} is truncated or corrupt.") from None
    return folder
