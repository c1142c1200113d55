"""What was ingested: the table of distinct codes, and the figures of the data-quality report."""

from collections import Counter, defaultdict
from datetime import date
from itertools import pairwise
from statistics import median

import pandas as pd
import pyarrow as pa
from dateutil.relativedelta import relativedelta
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.source_codes import EVENT_COLUMNS, NATIVE
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.spark_jobs.audit import Tally
from stablerisk.spark_jobs.blocks.counts import CODE_COUNTS, code_counts
from stablerisk.spark_jobs.delta import map_table, read_table, write_table

MAX_EVENTS_A_SUBJECT = 10_000_000
MAX_DISTINCT_CODES = 3_000_000
_BUSY_MONTH = 50


def _codes(spark: SparkSession, events: UPath) -> pd.DataFrame:
    """Collected, since it grows with the code systems and not with patients."""
    by_block = map_table(spark, events, EVENT_COLUMNS, code_counts, CODE_COUNTS)
    counted = by_block.groupBy(NATIVE).agg(F.sum("events").alias("events")).coalesce(1)
    codes = counted.limit(MAX_DISTINCT_CODES + 1).toArrow().to_pandas()
    if len(codes) > MAX_DISTINCT_CODES:
        raise InputError(f"The source has more than {MAX_DISTINCT_CODES:,} distinct codes. Is a code column free text?")
    codes = codes.sort_values(NATIVE, ignore_index=True)
    return codes.assign(id=codes.index.astype("int32"))


def _impossible_dates(events: DataFrame, subjects: DataFrame) -> tuple[int, int]:
    def early(day: str) -> Column:
        return F.col(day) < F.col("birth_date")

    def late(day: str) -> Column:
        return F.col(day) > F.col("death_date")

    odd = subjects.where(early("first_event") | late("last_event")).select("subject_id", "birth_date", "death_date")
    theirs = events.where(F.col("kind") != "demographic").join(odd, "subject_id")
    before, after = theirs.agg(F.count_if(early("date")), F.count_if(late("date"))).collect()[0]
    return before, after


def _edge_month(months: Counter[str], from_end: bool) -> date:
    """The first or last month with claims. Stray dates, under 0.1% of all rows and months apart, do not count."""
    ordered, beyond = sorted(months, reverse=from_end), 0
    edge = ordered[0]
    for outer, inner in pairwise(ordered):
        beyond += months[outer]
        if beyond >= months.total() / 1000:
            break
        if abs((pd.Period(outer) - pd.Period(inner)).n) > 3:
            edge = inner
    return date.fromisoformat(f"{edge}-01")


def _gaps(by_month: dict[str, Counter[str]]) -> list[str]:
    """Months inside a busy table's span with under a fifth of its usual rows: the mark of a missing file."""
    notes = []
    for table, months in by_month.items():
        counts = pd.Series(months, dtype=int).rename(pd.Period).sort_index()
        usual = counts.median()
        if usual >= _BUSY_MONTH:
            busy = counts[counts >= usual / 5].index
            quiet = pd.period_range(busy.min(), busy.max(), freq="M").difference(busy)
            if len(quiet):
                notes.append(
                    f"{table} has few or no rows in {len(quiet)} months, first in {quiet[0]}. Is a file missing?"
                )
    return notes


def _believed_until(data_end: date, months: Counter[str]) -> date:
    """Enrolment that ends later than this has outrun the records. Only a busy source shows closely where they stop."""
    is_busy = median(months.values()) >= _BUSY_MONTH
    return data_end + (relativedelta(months=1) if is_busy else relativedelta(years=20))


def summarise(spark: SparkSession, folder: UPath, tallies: dict[str, Tally]) -> Summary:
    events, subjects, follow_up = (read_table(spark, folder / name) for name in ("events", "subjects", "follow_up"))
    is_odd = (F.col("first_event") < F.col("birth_date")) | (F.col("last_event") > F.col("death_date"))
    count, most_events, first_event, last_event, no_sex, no_birth, odd = subjects.agg(
        F.count("*"),
        F.max("events"),
        F.min("first_event"),
        F.max("last_event"),
        *(F.count_if(F.col(column).isNull()) for column in ("sex", "birth_date")),
        F.count_if(is_odd),
    ).collect()[0]
    if first_event is None:
        raise InputError("The source holds no dated event.")
    if most_events > MAX_EVENTS_A_SUBJECT:
        raise InputError(f"One subject has more than {MAX_EVENTS_A_SUBJECT:,} events. Is a placeholder id in use?")
    codes = _codes(spark, folder / "events")
    write_table(spark.createDataFrame(pa.Table.from_pandas(codes)).coalesce(1), folder / "codes")
    enrolled_until = follow_up.agg(F.max("end")).collect()[0][0]

    by_month: dict[str, Counter[str]] = defaultdict(Counter)
    for found in tallies.values():
        if found["months"]:
            by_month[found["table"]].update(found["months"])
    months = sum(by_month.values(), Counter[str]())
    rejected = sum((Counter(found["rejected"]) for found in tallies.values()), Counter[str]())
    rows = sum(found["rows"] for found in tallies.values())
    icd9 = codes[(codes.kind == "diagnosis") & (codes.system == "icd9cm")]
    mapping = icd9.events.groupby(icd9.code.map(icd.mapping_rule)).sum().to_dict()
    labs = codes[codes.kind == "lab"]
    before_birth, after_death = _impossible_dates(events, subjects) if odd else (0, 0)
    data_end = min(last_event, enrolled_until or last_event, _edge_month(months, True) + relativedelta(day=31))
    return {
        "rows_read": rows,
        "rows_stored": rows - rejected.total(),
        "rows_rejected": rejected.total(),
        "rejected_by_reason": rejected,
        "files": [
            {key: found[key] for key in ("name", "table", "rows", "rejected", "read_now")}
            for found in sorted(tallies.values(), key=lambda found: found["name"])
        ],
        "subject_count": count,
        "events_by_kind": codes.groupby("kind").events.sum().to_dict(),
        "icd9_by_rule": mapping,
        "unmapped_share": mapping.get("unmapped", 0) / max(sum(mapping.values()), 1),
        "labs_without_a_number": labs.events[(labs.level == "") & (labs.value == "")].sum(),
        "subjects_without_sex": no_sex,
        "subjects_without_birth_date": no_birth,
        "events_before_birth": before_birth,
        "events_after_death": after_death,
        "rows_by_month": {table: dict(sorted(counts.items())) for table, counts in sorted(by_month.items())},
        "warnings": _gaps(by_month),
        "has_enrolment": enrolled_until is not None,
        "data_start": max(first_event, _edge_month(months, from_end=False)),
        "data_end": data_end,
        "enrolment_believed_until": _believed_until(data_end, months),
    }
