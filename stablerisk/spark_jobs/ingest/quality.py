"""The figures of the data-quality report, from the buckets' counts."""

from collections import Counter
from collections.abc import Container, Mapping
from itertools import pairwise

import polars as pl

from stablerisk.shared.codes import icd
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.ingest import FileCount, Quality, table_titles
from stablerisk.shared.wording import counted
from stablerisk.spark_jobs.ingest.audit import Tally
from stablerisk.spark_jobs.ingest.bucket_counts import BucketCounts
from stablerisk.spark_jobs.ingest.coverage import coverage, is_regular, rows_by_month

MAX_EVENTS_A_SUBJECT = 10_000_000


def _missing_months(table: str, days: pl.DataFrame) -> list[str]:
    """Months inside a busy table's span with under a fifth of its usual rows: the mark of a missing file."""
    if not is_regular(days):
        return []
    counts = rows_by_month(days)
    usual = sorted(counts.values())[len(counts) // 2]
    busy = [month for month, rows in counts.items() if rows >= usual / 5]
    # Where a table starts thin and grows, months dip under the bar by chance, and their neighbours are barely over it.
    quiet = [
        month
        for before, after in pairwise(busy)
        for month in pl.date_range(before, after, "1mo", closed="none", eager=True)
        if counts[month] < min(counts[before], counts[after]) / 3
    ]
    if not quiet:
        return []
    months = counted(len(quiet), "month")
    return [f"{table} has few or no rows in {months}, first in {quiet[0]:%Y-%m}. Is a file missing?"]


def _empty_months(days: pl.DataFrame) -> list[str]:
    """For a source too small to have a usual volume: a few months with no row, where the rest have some."""
    counts = rows_by_month(days)
    empty = [month for month in pl.date_range(min(counts), max(counts), "1mo", eager=True) if month not in counts]
    if not 0 < len(empty) < min(len(counts), 4):
        return []
    months = counted(len(empty), "month")
    return [f"The source has no rows in {months}, first in {empty[0]:%Y-%m}. Is a file missing?"]


def _icd9_by_rule(codes: pl.DataFrame) -> dict[str, int]:
    found: Counter[str] = Counter()
    for code, events in codes.filter(kind="diagnosis", system="icd9cm").select("code", "events").iter_rows():
        found[icd.mapping_rule(code)] += events
    return dict(sorted(found.items()))


def _by_table(counts: pl.DataFrame, tallies: Mapping[str, Tally]) -> pl.DataFrame:
    tables = {file_id: tally.table for file_id, tally in tallies.items()}
    named = counts.with_columns(table=pl.col("file_id").replace_strict(tables, return_dtype=pl.String))
    return named.drop("file_id").group_by(pl.exclude("count")).sum()


def _totals(table: pl.DataFrame, key: str, value: str) -> dict[str, int]:
    return dict(table.drop_nulls(key).group_by(key).agg(pl.sum(value)).sort(key).iter_rows())


def summarise(
    counts: BucketCounts, codes: pl.DataFrame, tallies: Mapping[str, Tally], read_now: Container[str], buckets: int
) -> Quality:
    days = _by_table(counts.claims_by_day.table, tallies)
    if days.is_empty():
        raise InputError("The source holds no dated event.")
    if max(counts.most_events) > MAX_EVENTS_A_SUBJECT:
        raise InputError(f"One subject has more than {MAX_EVENTS_A_SUBJECT:,} events. Is a placeholder id in use?")
    covered = coverage(days, _by_table(counts.delays.table, tallies), counts.enrolment_changes.table)
    by_table = {table: rows for (table,), rows in days.sort("table").partition_by("table", as_dict=True).items()}
    codes = codes.filter(pl.col("events") > 0)
    mapping = _icd9_by_rule(codes)
    rejected = sum((Counter(tally.rejected) for tally in tallies.values()), Counter[str]())
    rows = sum(tally.rows for tally in tallies.values())
    files = [
        FileCount(name=each.name, table=each.table, rows=each.rows, rejected=each.rejected, read_now=key in read_now)
        for key, each in tallies.items()
    ]
    titles = table_titles(files)
    gaps = [note for table, rows in by_table.items() for note in _missing_months(titles[table], rows)]
    return Quality(
        rows_read=rows,
        rows_stored=rows - rejected.total(),
        rows_rejected=rejected.total(),
        rejected_by_reason=dict(sorted(rejected.items())),
        rows_netted=counts.netted,
        files=sorted(files, key=lambda file: (file.name, file.table)),
        subject_count=counts.subjects,
        events_by_kind=_totals(codes, "kind", "events"),
        events_by_setting=_totals(counts.events_by_setting.table, "setting", "count"),
        stays=counts.stays,
        icd9_by_rule=mapping,
        unmapped_share=mapping.get("unmapped", 0) / max(sum(mapping.values()), 1),
        labs_without_a_number=int(codes.filter(kind="lab", level="", value="")["events"].sum()),
        subjects_without_sex=counts.without_sex,
        subjects_without_birth_date=counts.without_birth_date,
        events_before_birth=counts.before_birth,
        events_after_death=counts.after_death,
        rows_by_month={
            table: {f"{month:%Y-%m}": count for month, count in rows_by_month(rows).items()}
            for table, rows in by_table.items()
        },
        warnings=gaps if is_regular(days) else gaps or _empty_months(days),
        has_enrolment=len(counts.enrolment_changes.table) > 0,
        has_deaths=counts.deaths > 0,
        has_amounts=counts.claims_with_amounts > 0,
        has_positions=counts.files_with_positions > 0,
        has_paid_dates=len(counts.delays.table) > 0,
        data_start=covered.start,
        data_end=covered.end,
        enrolment_believed_until=covered.enrolment_believed_until,
        complete_until=covered.complete_until,
        claims_lag_days=covered.lag_days,
        lag_shown_by=covered.lag_shown_by,
        buckets=buckets,
    )
