"""Storing one bucket: its new rows go in, those of departed files go out, and what they change is written anew."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl
from upath import UPath

from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, file_prefix
from stablerisk.shared.storage.tables import FileSizes
from stablerisk.spark_jobs.cluster import unpacked
from stablerisk.spark_jobs.ingest import claims as together
from stablerisk.spark_jobs.ingest import events, subjects
from stablerisk.spark_jobs.ingest.bucket_counts import (
    BucketCounts,
    EventsFile,
    count_bucket,
    event_spans,
    for_counting,
    read_for_counting,
)
from stablerisk.spark_jobs.ingest.schemas import SCHEMAS

NO_DISCHARGE = "the row's visit has no discharge date"
# Any new claim may join a stay, so a bucket's few inpatient events have a file of their own to be written anew.
_STAYS = "stays"


@dataclass(frozen=True)
class Plan:
    folder: UPath
    buckets: list[Bucket]
    # Every source code by its id, and the id for each key that the new rows use.
    codes: pl.DataFrame
    ids_by_key: pl.DataFrame
    # The stored files that are still in the source, and whether any is not.
    kept: list[str]
    any_departed: bool
    file_names: dict[str, str]
    joined_gap_days: int

    def ids_of_kind(self, kind: str) -> list[int]:
        return self.codes.filter(pl.col("kind") == kind)["id"].to_list()


@dataclass(frozen=True)
class Stored:
    """What a bucket's task did: by table, the files that it wrote and those that they replace."""

    written: dict[str, FileSizes]
    replaced: dict[str, list[str]]
    # Rows that only their visit could have dated, by file.
    undated: dict[str, int]
    counts: BucketCounts


def _empty(table: str) -> pl.DataFrame:
    return pl.DataFrame(SCHEMAS[table].empty_table())


class _BucketWriter:
    def __init__(self, plan: Plan, number: int, parcels: list[tuple[str, bytes]]) -> None:
        self.plan = plan
        self.bucket = plan.buckets[number]
        self.parcels: dict[str, list[bytes]] = defaultdict(list)
        for table, parcel in parcels:
            self.parcels[table].append(parcel)
        self.written: dict[str, FileSizes] = defaultdict(dict)
        self.replaced: dict[str, list[str]] = defaultdict(list)
        self.new_events: list[EventsFile] = []

    def earlier_files(self, table: str) -> list[UPath]:
        return self.bucket.files.get(table, [])

    def kept_files(self, table: str) -> list[UPath]:
        return [path for path in self.earlier_files(table) if path.name not in self.replaced[table]]

    def current_files(self, table: str) -> list[UPath]:
        return self.kept_files(table) + [self.plan.folder / table / name for name in self.written[table]]

    def write(self, table: str, rows: pl.DataFrame) -> None:
        """In place of the bucket's earlier file."""
        schema = SCHEMAS[table]
        self.replaced[table] = [path.name for path in self.earlier_files(table)]
        stored = rows.select(schema.names).to_arrow().cast(schema)
        self.written[table] = tables.write_file(self.plan.folder / table, file_prefix(self.bucket.number), stored)

    def write_events(self, table: str, label: str, claims: pl.DataFrame) -> None:
        rows = events.as_events(claims, self.plan.codes, SCHEMAS[table])
        prefix = f"{file_prefix(self.bucket.number)}-{label}"
        self.written[table] |= tables.write_file(self.plan.folder / table, prefix, rows)
        if table == "events":
            self.new_events.append(for_counting(rows, self.plan.codes))

    def updated(self, table: str, more: pl.DataFrame | None = None) -> tuple[pl.DataFrame, bool]:
        """All of a small table's rows, and whether they changed. If so they are written anew."""
        empty = _empty(table)
        earlier = pl.concat([empty, *(pl.DataFrame(tables.read_file(path)) for path in self.earlier_files(table))])
        new = [unpacked(self.parcels[table])] if self.parcels[table] else []
        new += [] if more is None else [more]
        frames = [earlier.filter(pl.col("file_id").is_in(self.plan.kept))]
        frames += [each.cast({name: empty.schema[name] for name in each.columns}) for each in new]
        rows = pl.concat(frames, how="diagonal", rechunk=True)
        changed = not len(rows) == len(earlier) == len(frames[0])
        if changed:
            self.write(table, rows)
        return rows, changed

    def new_claims(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Those that have a date or need none, and those that their visit should have dated and did not."""
        claims = pl.DataFrame(schema=events.STORED_CLAIMS)
        if self.parcels["claims"]:
            ids = self.plan.ids_by_key
            as_id = pl.element().replace_strict(ids["key"], ids["id"])
            claims = unpacked(self.parcels.pop("claims")).with_columns(pl.col("codes").list.eval(as_id))
            claims = together.with_amounts_once(together.with_visits(events.with_all_columns(claims)))
        is_undated = pl.col("date").is_null() & pl.col("visit_id").is_not_null()
        return claims.filter(~is_undated), claims.filter(is_undated)

    def reopened(self, new: pl.DataFrame) -> list[pl.DataFrame]:
        """The stored claims that the new ones, or the loss of a file, may change."""
        netted = events.as_claims(self.earlier_files("netted"))
        reversals = [each.filter(pl.col("status") == "reversal").select("subject_id", "date") for each in netted]
        meets_a_reversal = any(len(new.join(each, ["subject_id", "date"], how="semi")) for each in reversals)
        every_file = self.plan.any_departed or meets_a_reversal or new["status"].eq_missing("reversal").any()
        joins_stays = len(new.filter(together.IS_INPATIENT)) > 0
        files = [path for path in self.earlier_files("events") if every_file or (joins_stays and _STAYS in path.name)]
        self.replaced["events"] = [path.name for path in files]
        claims = events.as_claims(files)
        if every_file:
            self.replaced["netted"] = [path.name for path in self.earlier_files("netted")]
            claims += netted
        # An adjustment is made anew from its reversal.
        is_adjustment = pl.col("codes").list.first().is_in(self.plan.ids_of_kind("adjustment"))
        return [each.filter(pl.col("file_id").is_in(self.plan.kept), ~is_adjustment) for each in claims]

    def store_claims(self, new: pl.DataFrame) -> None:
        claims = pl.concat([*self.reopened(new), new], rechunk=True)
        is_out, is_unmatched = together.netted_rows(claims)
        if is_out.any():
            self.write_events("netted", "netted", claims.filter(is_out))
            (code_id,) = self.plan.ids_of_kind("adjustment")
            adjustments = events.with_all_columns(together.adjustments(claims.filter(is_unmatched), code_id))
            claims = pl.concat([claims.filter(~is_out), adjustments], rechunk=True)
        in_a_stay = claims.select(together.IS_INPATIENT & pl.col("date").is_not_null()).to_series()
        if in_a_stay.any():
            self.write_events("events", _STAYS, together.with_stays(claims.filter(in_a_stay)))
        # Every bucket has a file of events, if only an empty one.
        if not in_a_stay.all() or not self.current_files("events"):
            self.write_events("events", "others", claims.filter(~in_a_stay))


def store_bucket(plan: Plan, number: int, parcels: list[tuple[str, bytes]]) -> Stored:
    writer = _BucketWriter(plan, number, parcels)
    parcels.clear()
    new, undated = writer.new_claims()
    writer.store_claims(new)
    file_ids = pl.col("file_id").cast(pl.String)
    rejects = undated.select(
        file_ids,
        file=file_ids.replace_strict(plan.file_names, return_dtype=pl.String),
        reason=pl.lit(NO_DISCHARGE),
        row=pl.concat_str("subject_id", "visit_id", separator=","),
    )
    writer.updated("rejects", rejects)

    people, _ = writer.updated("people")
    enrolment, enrolment_changed = writer.updated("enrolment")
    if enrolment_changed or not writer.earlier_files("follow_up"):
        writer.write("follow_up", subjects.follow_up(enrolment, plan.joined_gap_days))
    stored = [read_for_counting(path, plan.codes) for path in writer.kept_files("events")] + writer.new_events
    everyone = subjects.subjects(people, event_spans(stored), enrolment)
    writer.write("subjects", everyone)
    follow_up = pl.DataFrame(tables.read_file(writer.current_files("follow_up")[0], ["start", "end"]))
    netted = sum(len(claims) for claims in events.as_claims(writer.current_files("netted")))
    return Stored(
        written=dict(writer.written),
        replaced=dict(writer.replaced),
        undated=dict(rejects.group_by("file_id").len().iter_rows()),
        counts=count_bucket(stored, everyone, follow_up, netted),
    )
