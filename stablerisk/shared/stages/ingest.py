"""The ingest stage: a source's files in, the workspace's tables out."""

import re
from datetime import date
from os.path import commonprefix
from typing import Literal

from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.study.source import Source


class FileCount(Result):
    name: str
    table: str
    rows: int
    rejected: dict[str, int]
    read_now: bool


def table_titles(files: list[FileCount]) -> dict[str, str]:
    """What a reader knows each table by. A `table` source only numbers its tables of events, so a file names each."""
    titles: dict[str, str] = {}
    for table in sorted({file.table for file in files}):
        names = sorted(file.name for file in files if file.table == table)
        if not re.fullmatch(r"events\d+", table):
            titles[table] = table
            continue
        title = f"{commonprefix(names)}*" if len(names) > 1 else names[0]
        titles[table] = f"{title} (entry {int(table[6:]) + 1})" if title in ("*", *titles.values()) else title
    return titles


class Quality(Result):
    """What was read, and what the source can show."""

    rows_read: int
    rows_stored: int
    rows_rejected: int
    rejected_by_reason: dict[str, int]
    # Claims that were denied or reversed, and their reversals. They are among the stored rows, in `netted`.
    rows_netted: int
    files: list[FileCount]
    subject_count: int
    events_by_kind: dict[str, int]
    events_by_setting: dict[str, int]
    stays: int
    icd9_by_rule: dict[str, int]
    unmapped_share: float
    labs_without_a_number: int
    subjects_without_sex: int
    subjects_without_birth_date: int
    events_before_birth: int
    events_after_death: int
    # Table, then month as 2015-10.
    rows_by_month: dict[str, dict[str, int]]
    warnings: list[str]
    has_enrolment: bool
    has_deaths: bool
    has_amounts: bool
    has_positions: bool
    has_paid_dates: bool
    data_start: date
    # Where the normal volume of records ends.
    data_end: date
    # Enrolment that ends later than this has outrun the records.
    enrolment_believed_until: date
    # The last day whose claims have all but arrived, the days that claims take to, and what showed it.
    complete_until: date
    claims_lag_days: int
    lag_shown_by: Literal["paid dates", "falling volume"] | None
    buckets: int
    # These two describe the source's folder as it is now, so the command fills them in.
    files_not_read: dict[str, str] = {}
    simulated: bool = False

    @property
    def table_titles(self) -> dict[str, str]:
        return table_titles(self.files)


class IngestRequest(Request[Quality]):
    stage = "ingest"
    engine = "spark"
    result_type = Quality
    products = ("events", "codes", "subjects", "follow_up", "rejects", "netted", "lab_units", "people", "enrolment")

    source: Source
    files: tuple[SourceFile, ...]


class Data(Input):
    """The tables of an ingest. They change in place, so `key` says which state of them is meant."""

    folder: str
    key: str
    buckets: int


class Snapshots(Result):
    # The folder of Parquet files that stands for each table.
    folders: dict[str, str]


class SnapshotRequest(Request[Snapshots]):
    stage = "snapshot"
    engine = "spark"
    result_type = Snapshots

    # Each table's name in the catalog, by its name in the study. Without any, the format's tables in `database`.
    tables: dict[str, str]
    database: str | None
    format: str
