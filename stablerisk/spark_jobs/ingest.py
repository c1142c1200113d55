"""The ingest stage: new and replaced files in, the rows of departed files out, then subjects and follow-up anew."""

from collections import defaultdict
from functools import reduce

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.sources.headers import Header, read_header
from stablerisk.shared.sources.layouts import layouts_of, year_in_name
from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.storage.files import read_json, remove, write_json
from stablerisk.shared.storage.workspace import DONE
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs import audit, parsing, quality, subjects
from stablerisk.spark_jobs.blocks import counts
from stablerisk.spark_jobs.blocks.parts import PARTS
from stablerisk.spark_jobs.blocks.records import SCHEMAS
from stablerisk.spark_jobs.delta import map_table, no_rows, read_table, write_parts, write_table
from stablerisk.spark_jobs.raw_files import read_files
from stablerisk.spark_jobs.readers import READERS
from stablerisk.spark_jobs.sheet import Sheet

_FILES_A_SHEET = 100
_REFERENCE_TABLES = ("concept",)


def open_sheets(
    spark: SparkSession, source: Source, wanted: list[SourceFile], every: list[SourceFile], scratch: UPath
) -> list[tuple[Sheet, list[SourceFile]]]:
    """One sheet for each set of files that share a layout and a header, since Spark plans each sheet anew."""
    layouts = {layout.name: layout for layout in layouts_of(source)}
    groups: dict[tuple[Header, str, str], list[SourceFile]] = defaultdict(list)
    for file in wanted:
        header = read_header(UPath(file.path), file.name, layouts[file.layout], source.encoding)
        assert header is not None
        apart = file.id if header.storage in ("sas", "delta") else year_in_name(file.layout, file.name)
        groups[header, file.layout, apart].append(file)

    def other(layout: str) -> list[Sheet]:
        files = [file for file in every if file.layout == layout]
        return [sheet for sheet, _ in open_sheets(spark, source, files, every, scratch)]

    sheets = []
    for (header, layout, _), files in groups.items():
        for first in range(0, len(files), _FILES_A_SHEET):
            group = files[first : first + _FILES_A_SHEET]
            frame = read_files(spark, group, header, source.encoding, scratch)
            sheets.append((Sheet(frame, header, layout, group[0].name, source, other), group))
    return sheets


def _parts(
    spark: SparkSession, source: Source, new: list[SourceFile], every: list[SourceFile], scratch: UPath
) -> DataFrame:
    """Kept on disk until every file has passed its checks, so that none is parsed twice."""
    frames = [
        parsing.parts_of(sheet, READERS[source.format](sheet), {file.id: file.name for file in group})
        for sheet, group in open_sheets(spark, source, new, every, scratch)
    ]
    return reduce(DataFrame.union, frames or [no_rows(spark, from_arrow_schema(PARTS))]).persist(StorageLevel.DISK_ONLY)


def _store(spark: SparkSession, job: Job, files: list[SourceFile], scratch: UPath) -> dict[str, audit.Tally]:
    source, ledger = job.study.source, job.out / "files.json"
    ids = {file.id for file in files}
    kept = {file_id: found for file_id, found in (read_json(ledger) or {}).items() if file_id in ids}
    new = [file for file in files if file.id not in kept and file.layout not in _REFERENCE_TABLES]

    job.progress(f"reading {len(new)} files", 0, 6)
    parts = _parts(spark, source, new, files, scratch)
    fresh = audit.tally(parts, new)
    tallies = kept | fresh
    audit.check_date_order(tallies, source)

    def parts_for(table: str) -> DataFrame:
        return parts.where(F.col("table") == table).coalesce(spark.sparkContext.defaultParallelism)

    if complaint := audit.too_many_rejects(tallies, source):
        write_parts(parts_for("rejects"), SCHEMAS["rejects"], job.out / "refused")
        raise InputError(f"{complaint} The rows are in the Delta table {job.out / 'refused'}.")

    # From here a kill leaves the stage undone, and the ledger claiming no file that may be gone or half stored.
    remove(job.out / DONE)
    write_json(ledger, kept)
    for step, (table, schema) in enumerate(SCHEMAS.items(), start=1):
        job.progress(f"storing {table}", step, 6)
        write_parts(parts_for(table), schema, job.out / table, keep=sorted(kept))
    parts.unpersist()
    write_json(ledger, tallies)
    remove(job.out / "refused")
    return {file_id: found | {"read_now": file_id in fresh} for file_id, found in tallies.items()}


def run(spark: SparkSession, job: Job) -> Summary:
    scratch = job.out / "scratch"
    try:
        tallies = _store(spark, job, [SourceFile(**file) for file in job.args["files"]], scratch)
    finally:
        remove(scratch)
    job.progress("subjects and follow-up", 5, 6)
    people, enrolment = (read_table(spark, job.out / name) for name in ("people", "enrolment"))
    if job.study.source.format == "meds":
        enrolment = subjects.paired(enrolment)
    spans = map_table(spark, job.out / "events", ["subject_id", "date", "kind"], counts.spans, counts.SPANS)
    write_table(subjects.subjects(spans, people, enrolment), job.out / "subjects")
    write_table(subjects.follow_up(enrolment, job.study.source.joined_gap_days), job.out / "follow_up")
    return quality.summarise(spark, job.out, tallies)
