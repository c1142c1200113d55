"""The ingest stage: new and replaced files in, the rows of departed files out, then subjects and follow-up anew."""

from collections import defaultdict
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from stablerisk.shared import tables
from stablerisk.shared.errors import InputError
from stablerisk.shared.headers import Header, read_header
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.layouts import layouts_of, year_in_name
from stablerisk.shared.source import Source
from stablerisk.shared.source_files import SourceFile
from stablerisk.shared.storage import read_json, remove, write_json
from stablerisk.shared.workspace import DONE
from stablerisk.spark_jobs import audit, quality, records, subjects
from stablerisk.spark_jobs.delta import read_table, write_table
from stablerisk.spark_jobs.raw_files import read_files
from stablerisk.spark_jobs.readers import READERS
from stablerisk.spark_jobs.sheet import Sheet

_FILES_A_SHEET = 100
_REFERENCE_TABLES = ("concept",)


def _union(frames: list[DataFrame]) -> DataFrame:
    return reduce(DataFrame.union, frames)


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


def _store(spark: SparkSession, job: Job, files: list[SourceFile], scratch: UPath) -> dict[str, audit.Tally]:
    source, ledger = job.study.source, job.out / "files.json"
    ids = {file.id for file in files}
    kept = {file_id: found for file_id, found in (read_json(ledger) or {}).items() if file_id in ids}
    new = [file for file in files if file.id not in kept and file.layout not in _REFERENCE_TABLES]

    job.progress(f"checking {len(new)} files", 0, 6)
    sheets = [
        (sheet, READERS[source.format](sheet), group)
        for sheet, group in open_sheets(spark, source, new, files, scratch)
    ]
    fresh = audit.tally(_union([audit.row_facts(sheet, parsed) for sheet, parsed, _ in sheets]), new) if new else {}
    tallies = kept | fresh
    audit.check_date_order(tallies, source)
    rejects: list[DataFrame | None] = [
        records.rejects(sheet, {file.id: file.name for file in group})
        for sheet, _, group in sheets
        if any(fresh[file.id]["rejected"] for file in group)
    ]
    parts = {
        "rejects": rejects,
        "events": [records.events(sheet, parsed) for sheet, parsed, _ in sheets],
        "people": [records.people(sheet, parsed) for sheet, parsed, _ in sheets],
        "enrolment": [records.enrolment(sheet, parsed) for sheet, parsed, _ in sheets],
    }
    nothing = spark.range(0).withColumn(tables.PARTITION, F.lit(""))
    rows = {
        table: _union([frame for frame in frames if frame is not None] or [records.shaped(nothing, table, {})])
        for table, frames in parts.items()
    }
    if complaint := audit.too_many_rejects(tallies, source):
        write_table(rows["rejects"].drop(tables.PARTITION), job.out / "refused")
        raise InputError(f"{complaint} The rows are in the Delta table {job.out / 'refused'}.")

    # From here a kill leaves the stage undone, and the ledger claiming no file that may be gone or half stored.
    remove(job.out / DONE)
    write_json(ledger, kept)
    for step, (table, frame) in enumerate(rows.items(), start=1):
        job.progress(f"storing {table}", step, 6)
        write_table(frame, job.out / table, keep=sorted(kept))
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
    events, people, enrolment = (read_table(spark, job.out / name) for name in ("events", "people", "enrolment"))
    write_table(subjects.subjects(events, people, enrolment), job.out / "subjects")
    write_table(subjects.follow_up(enrolment, job.study.source.joined_gap_days), job.out / "follow_up")
    return quality.summarise(spark, job.out, tallies)
