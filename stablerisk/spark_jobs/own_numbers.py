"""The numbers stage. It stores the values of `features.tables` beside their subjects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil

import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.sources.own_numbers import OWN_NUMBERS
from stablerisk.shared.stages.own_numbers import NumbersRequest, NumbersResult
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, file_prefix, list_buckets
from stablerisk.spark_jobs import own_values
from stablerisk.spark_jobs.cluster import Cluster, Counts

_SCHEMA = pa.schema(
    {"subject_id": pa.string(), "series": pa.string(), "day": pa.int32(), "known": pa.int32(), "value": pa.float64()}
)


@dataclass(frozen=True)
class _Written:
    files: tables.FileSizes
    # For each file, its `subjects`, and how many of them the source has `joined`.
    ids: Counts


def _write_bucket(buckets: list[Bucket], table: UPath, number: int, parcels: list[bytes]) -> _Written:
    lines = own_values.received(parcels)
    lines = lines.with_columns(joins=pl.col("subject_id").is_in(buckets[number].subject_ids().implode()))
    ids = lines.unique(["file", "subject_id"])
    counts = Counts.of(ids, ["file"], subjects=pl.len().cast(pl.Int64), joined=pl.sum("joins").cast(pl.Int64))
    stored = lines.filter("joins").select(*OWN_NUMBERS).to_arrow().cast(_SCHEMA)
    return _Written(tables.write_file(table, file_prefix(number), stored), counts)


def _warnings_of_ids(ids: Counts) -> Iterator[str]:
    for file, subjects, joined in ids.table.sort("file").select("file", "subjects", "joined").iter_rows():
        if not joined:
            raise InputError(f"No id in {file} of features.tables is a subject of the source. Spell them alike.")
        if joined < subjects:
            percent = ceil(100 * (1 - joined / subjects))
            yield (
                f"Up to {percent}% of the ids in {file} are no subjects of the source, so their numbers are not "
                "used. Check that none has lost its leading zeros."
            )


def run(cluster: Cluster, job: Job[NumbersRequest]) -> NumbersResult:
    request = job.request
    buckets = list_buckets(request.data.buckets, [job.workspace / request.data.folder / "subjects"])
    job.progress("reading features.tables")
    lines = own_values.by_bucket(cluster, "features.tables", request.tables, len(buckets))
    written = lines.gather(partial(_write_bucket, buckets, job.out / "numbers"))
    warnings = list(_warnings_of_ids(written.ids))
    tables.commit_files(job.out / "numbers", _SCHEMA, written.files)
    return NumbersResult(warnings=warnings)
