"""The ingest stage. Tasks parse blocks and send each row to its subject's bucket; then each bucket is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.jobs import Job
from stablerisk.shared.sources.records import CODES
from stablerisk.shared.stages.ingest import IngestRequest, Quality
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import file_prefix
from stablerisk.shared.storage.files import remove
from stablerisk.shared.storage.workspace import DONE
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.cluster import SUMMARY, Cluster, Parcel, split_by, total, unpacked
from stablerisk.spark_jobs.ingest import audit, quality
from stablerisk.spark_jobs.ingest.blocks import Block, plan_blocks
from stablerisk.spark_jobs.ingest.ledger import Ledger
from stablerisk.spark_jobs.ingest.reading import read_block
from stablerisk.spark_jobs.ingest.schemas import SCHEMAS
from stablerisk.spark_jobs.ingest.storing import NO_DISCHARGE, Plan, Stored, store_bucket

MAX_DISTINCT_CODES = 3_000_000
# A bucket, and a task's blocks, hold about so much of the source as plain CSV: more for a source over 6 GB.
_LEAST_BYTES = 32 * 2**20
_MOST_BYTES = 96 * 2**20
_ROWS_SENT_AT_ONCE = 1_000_000
_SOURCE_CODE = [name for name in CODES if name != "key"]


@dataclass(frozen=True)
class _Read:
    tallies: dict[str, audit.Tally]
    codes: pl.DataFrame | None


def _bytes_a_task(source_bytes: int) -> int:
    return min(max(source_bytes // 192, _LEAST_BYTES), _MOST_BYTES)


def _bucket_count(source_bytes: int) -> int:
    """Even, and for all but a tiny source at least four, so that a laptop's cores share the work."""
    return 1 if source_bytes < 2**20 else max(4, 2 * round(source_bytes / _bytes_a_task(source_bytes) / 2))


def _in_tasks(blocks: Sequence[Block], size: int) -> list[list[Block]]:
    """The largest first, so that no core is left alone with one at the end. Small files share a task."""
    tasks: list[list[Block]] = []
    filled = size
    for block in sorted(blocks, key=lambda block: -block.size):
        if filled + block.size > size:
            tasks.append([])
            filled = 0
        tasks[-1].append(block)
        filled += block.size
    return tasks


def _addresses(rows: pl.DataFrame, table: str, buckets: int) -> pl.Series:
    ids = rows["row" if table == "rejects" else "subject_id"].fill_null("")
    # Most files keep a subject's rows together, and then each run is hashed once.
    runs = ids.rle().struct.unnest()
    return pl.Series(np.repeat(bucket_of(runs["value"], buckets), runs["len"]))


def _send_to_buckets(source: Source, buckets: int, blocks: list[Block]) -> Iterator[Parcel]:
    held: dict[str, list[pl.DataFrame]] = {}
    read = []

    def send() -> Iterator[Parcel]:
        while held:
            table, frames = held.popitem()
            rows = pl.concat(frames, how="diagonal", rechunk=True)
            for bucket, parcel in split_by(rows, _addresses(rows, table, buckets)):
                yield bucket, (table, parcel)

    for block in blocks:
        file_id = pl.lit(block.file.id, pl.Categorical()).alias("file_id")
        for records, tally in read_block(source, block):
            read.append(_Read({block.file.id: tally}, records.codes if len(records.codes) else None))
            for table in ("claims", "people", "enrolment", "rejects"):
                if len(rows := getattr(records, table)):
                    held.setdefault(table, []).append(rows.with_columns(file_id))
            if sum(len(frame) for frames in held.values() for frame in frames) >= _ROWS_SENT_AT_ONCE:
                yield from send()
    yield from send()
    yield SUMMARY, total(read)


def _store_refused(folder: UPath, number: int, parcels: list[tuple[str, bytes]]) -> tables.FileSizes:
    rejects = [parcel for table, parcel in parcels if table == "rejects"]
    if not rejects:
        return {}
    rows = unpacked(rejects).select(SCHEMAS["rejects"].names).cast({"file_id": pl.String})
    return tables.write_file(folder, file_prefix(number), rows.to_arrow().cast(SCHEMAS["rejects"]))


def _with_new_codes(folder: UPath, ledger: Ledger, found: pl.DataFrame | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every source code with its id, and the id of each key. A stored code keeps its id."""
    found = pl.DataFrame(schema=CODES) if found is None else found
    stored = [pl.DataFrame(tables.read_file(folder / "codes" / name)) for name in ledger.files.get("codes", ())]
    adjustment = pl.DataFrame(dict.fromkeys(_SOURCE_CODE, "") | {"kind": "adjustment"})
    in_order = [each.select(_SOURCE_CODE) for each in (*stored, adjustment, found.sort(_SOURCE_CODE))]
    codes = pl.concat(in_order).unique(maintain_order=True).with_columns(id=pl.int_range(pl.len(), dtype=pl.Int32))
    if len(codes) > MAX_DISTINCT_CODES:
        raise InputError(f"The source has more than {MAX_DISTINCT_CODES:,} distinct codes. Is a code column free text?")
    return codes, found.join(codes, _SOURCE_CODE).select("key", "id")


def _commit(folder: UPath, ledger: Ledger, stored: Stored, small: dict[str, pl.DataFrame]) -> None:
    """A kill from here on leaves the stage undone, and a ledger from which the next run finishes it."""
    schemas = dict(SCHEMAS)
    for table in SCHEMAS:
        replaced = set(stored.replaced.get(table, ()))
        kept = {name: size for name, size in ledger.files.get(table, {}).items() if name not in replaced}
        ledger.files[table] = kept | stored.written.get(table, {})
    for table, frame in small.items():
        rows = frame.to_arrow()
        schemas[table] = rows.schema
        ledger.files[table] = tables.write_file(folder / table, "part", rows)
    remove(folder / DONE)
    ledger.save(folder)
    for table, schema in schemas.items():
        tables.commit_files(folder / table, schema, ledger.files[table])
    remove(folder / "refused")


def _plan(request: IngestRequest, ledger: Ledger) -> tuple[Ledger, list[Block]]:
    """The ledger to go on from, and the blocks to read. A source that has outgrown its buckets is read again."""
    new = [file for file in request.files if file.id not in ledger.tallies]
    blocks = plan_blocks(request.source, new, list(request.files))
    sizes = {file.id: ledger.plain_bytes[file.id] for file in request.files if file.id in ledger.tallies}
    ledger.plain_bytes = total([sizes, *({block.file.id: block.size} for block in blocks)])
    wanted = _bucket_count(sum(ledger.plain_bytes.values()))
    if ledger.buckets and (not sizes or wanted > 4 * ledger.buckets):
        return _plan(request, Ledger())
    ledger.buckets = ledger.buckets or wanted
    return ledger, blocks


def run(cluster: Cluster, job: Job[IngestRequest]) -> Quality:
    request = job.request
    source = request.source
    earlier = Ledger.open(job.out)
    earlier.delete_other_files(job.out)
    ledger, blocks = _plan(request, earlier)
    kept = {file.id: ledger.tallies[file.id] for file in request.files if file.id in ledger.tallies}
    new = [file for file in request.files if file.id not in kept]

    job.progress(f"reading {len(new)} files", 0, 2)
    new_bytes = sum(block.size for block in blocks)
    tasks = _in_tasks(blocks, min(_bytes_a_task(new_bytes), new_bytes // cluster.cores + 2**18))
    sent = cluster.shuffle(tasks, partial(_send_to_buckets, source, ledger.buckets), ledger.buckets)
    read: _Read = sent.summary() or _Read({}, None)

    def refuse_if_too_many_rejects(tallies: dict[str, audit.Tally]) -> None:
        if complaint := audit.check(tallies, source, new):
            refused = job.out / "refused"
            tables.commit_files(refused, SCHEMAS["rejects"], sent.gather(partial(_store_refused, refused)))
            raise InputError(f"{complaint} The rows are in the Delta table {refused}.")

    refuse_if_too_many_rejects(kept | read.tallies)
    job.progress("storing the buckets", 1, 2)
    codes, ids_by_key = _with_new_codes(job.out, ledger, read.codes)
    plan = Plan(
        folder=job.out,
        buckets=ledger.bucket_files(job.out, ledger.buckets),
        codes=codes,
        ids_by_key=ids_by_key,
        kept=list(kept),
        any_departed=len(kept) < len(ledger.tallies),
        file_names={file.id: file.name for file in new},
        joined_gap_days=source.joined_gap_days,
    )
    stored = sent.gather(partial(store_bucket, plan))
    ledger.tallies = kept | read.tallies
    for file_id, rows in stored.undated.items():
        tally = ledger.tallies[file_id]
        ledger.tallies[file_id] = tally.model_copy(update={"rejected": {**tally.rejected, NO_DISCHARGE: rows}})
    if stored.undated and (complaint := audit.check(ledger.tallies, source, new)):
        raise InputError(complaint)

    codes = codes.with_columns(events=stored.counts.events_by_code.astype(np.int64))
    result = quality.summarise(stored.counts, codes, ledger.tallies, read.tallies, ledger.buckets)
    lab_units = stored.counts.lab_units.table.join(codes, left_on="code_id", right_on="id")
    lab_units = lab_units.group_by("code", "unit").agg(events=pl.sum("count"))
    _commit(job.out, ledger, stored, {"codes": codes, "lab_units": lab_units})
    return result
