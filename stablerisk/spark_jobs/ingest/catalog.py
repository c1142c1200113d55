"""Copying tables of Spark's catalog to Parquet, from which they are read like any other file."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import TimestampType
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.sources.layouts import FORMATS
from stablerisk.shared.stages.ingest import SnapshotRequest, Snapshots
from stablerisk.shared.storage.files import is_local, remove, write_bytes
from stablerisk.shared.storage.workspace import digest
from stablerisk.spark_jobs.cluster import Cluster, as_task

_COPIED = "_SUCCESS_COPIED"
# What Spark says of a Delta table in its catalog, and of one that is named by its folder.
_LACKS_DELTA = re.compile(r"find the data source: delta|view `delta`\.`[^`]*/", re.I)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _tables_of_format(spark: SparkSession, request: SnapshotRequest) -> dict[str, str]:
    found = {}
    for table in spark.catalog.listTables(request.database):
        layout = next((each for each in FORMATS[request.format] if re.search(each.pattern, f"{table.name}/")), None)
        if layout is None or table.isTemporary:
            continue
        name = f"{request.database}.{_quoted(table.name)}"
        columns = [column.lower() for column in spark.table(name).columns]
        # A layout that takes any name is known by its columns alone.
        if not (re.search(layout.pattern, "any_name/") and layout.missing(columns)):
            found[table.name] = name
    return found


def _save(path: UPath, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _save_partition(folder: UPath, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """In Python, so that Spark needs no library of its own to reach the workspace. A second attempt overwrites."""
    task = TaskContext.get()
    assert task is not None
    if (first := next(batches, None)) is not None:
        _save(folder / f"{task.partitionId()}.parquet", chain([first], batches), first.schema)
    yield from ()


def _copy(rows: DataFrame, place: UPath) -> UPath:
    """The copy is named by a checksum of the rows, so that a table that has not changed is not copied again."""
    # A moment is read as the day that the session shows for it.
    moments = [field.name for field in rows.schema if isinstance(field.dataType, TimestampType)]
    rows = rows.withColumns({name: F.col(_quoted(name)).cast("timestamp_ntz") for name in moments})
    checksum = F.sum(F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(38,0)"))
    folder = place / digest(rows.schema.json(), rows.agg(F.count("*"), checksum).first())
    if not (folder / _COPIED).exists():
        remove(place)
        _save(folder / "empty.parquet", [], to_arrow_schema(rows.schema))
        rows.mapInArrow(as_task(partial(_save_partition, folder), on_s3=not is_local(folder)), "rows long").collect()
        write_bytes(folder / _COPIED, b"")
    return folder


def run(_: Cluster, job: Job[SnapshotRequest]) -> Snapshots:
    request = job.request
    spark = SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
    job.progress("copying the catalog's tables")
    try:
        names = request.tables or _tables_of_format(spark, request)
        frames = {key: spark.table(name) for key, name in names.items()}
    except (AnalysisException, ParseException, Py4JJavaError) as error:
        if _LACKS_DELTA.search(str(error)):
            raise InputError(
                f"The source has a Delta table, and this Spark lacks Delta Lake. Add its release for Spark "
                f"{spark.version} under spark.conf, or give the table's folder as a file, which needs no jar."
            ) from None
        if isinstance(error, Py4JJavaError):
            raise
        raise InputError(f"Spark's catalog cannot give a table of the source. {str(error).splitlines()[0]}") from None
    return Snapshots(folders={key: str(_copy(rows, job.out / digest(key))) for key, rows in frames.items()})
