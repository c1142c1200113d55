"""What a bucket adds to the figures of the data-quality report."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.shared.storage import tables
from stablerisk.spark_jobs.cluster import Counts, total

_TEXTS = ["subject_id", "setting", "unit", "file_id"]
_READ = [*_TEXTS, "date", "known_on", "admitted", "amount", "position", "first_of_claim", "code_id"]


@dataclass(frozen=True)
class EventsFile:
    """One stored file's claims, each with its number of `events`, and the counts that need its codes."""

    claims: pl.DataFrame
    subject_ids: pl.Series
    events_by_code: np.ndarray
    lab_units: Counts
    has_positions: bool


@dataclass(frozen=True)
class BucketCounts:
    events_by_code: np.ndarray
    lab_units: Counts
    events_by_setting: Counts
    # Claims by file and day of care; and those that were paid on a later day, by file, month of care and delay.
    claims_by_day: Counts
    delays: Counts
    # By how many the number of enrolled subjects changes on each day.
    enrolment_changes: Counts
    subjects: int
    stays: int
    netted: int
    without_sex: int
    without_birth_date: int
    deaths: int
    before_birth: int
    after_death: int
    claims_with_amounts: int
    files_with_positions: int
    # One for each bucket.
    most_events: list[int]


def read_for_counting(path: UPath, codes: pl.DataFrame) -> EventsFile:
    return for_counting(tables.read_file(path, _READ, as_dictionary=_TEXTS), codes)


def for_counting(events: pa.Table, codes: pl.DataFrame) -> EventsFile:
    stored = events.select(_READ)
    code_ids = stored["code_id"].to_numpy()
    firsts = np.flatnonzero(stored["first_of_claim"].to_numpy())
    claims = stored.drop_columns(["position", "first_of_claim", "unit"]).take(firsts)
    ids = claims["subject_id"].combine_chunks()
    # A birth, or the end of an enrolment, is no sign of care.
    is_care = ~codes["kind"].is_in(["demographic", "adjustment"]).to_numpy()[code_ids[firsts]]
    frame = pl.DataFrame(claims.set_column(0, "subject", ids.indices)).with_columns(
        pl.col("setting", "file_id").cast(pl.Categorical), events=np.diff(firsts, append=len(code_ids)), is_care=is_care
    )
    is_lab = (codes["kind"] == "lab").to_numpy()
    labs = stored.select(["code_id", "unit"])
    labs = labs.filter(pa.array(is_lab[code_ids])) if is_lab.any() else labs.slice(0, 0)
    return EventsFile(
        claims=frame,
        subject_ids=pl.Series("subject_id", ids.dictionary),
        events_by_code=np.bincount(code_ids, minlength=len(codes)),
        lab_units=Counts.of(pl.DataFrame(labs).cast({"unit": pl.String}), ["code_id", "unit"]),
        has_positions=stored["position"].null_count < len(stored),
    )


def event_spans(files: list[EventsFile]) -> pl.DataFrame:
    """subject_id, first_event, last_event, events."""
    spans = []
    for file in files:
        care = file.claims.select("subject", "events", day=pl.when("is_care").then("date"))
        found = care.group_by("subject").agg(pl.sum("events"), first_event=pl.min("day"), last_event=pl.max("day"))
        spans.append(found.with_columns(file.subject_ids.gather(found["subject"])))
    return pl.concat(spans).group_by("subject_id").agg(pl.min("first_event"), pl.max("last_event"), pl.sum("events"))


def _claims_of(files: list[EventsFile], wanted: pl.DataFrame) -> pl.DataFrame:
    """The claims of a few subjects, with the columns of `wanted`."""
    found = []
    for file in files:
        numbered = file.subject_ids.to_frame().with_row_index("subject").cast({"subject": pl.Int32})
        found.append(file.claims.filter("is_care").join(numbered.join(wanted, "subject_id"), "subject"))
    return pl.concat(found)


def _impossible_dates(files: list[EventsFile], subjects: pl.DataFrame) -> tuple[int, int]:
    born = pl.col("birth_date")
    died = pl.col("death_date")
    odd = subjects.filter((pl.col("first_event") < born) | (pl.col("last_event") > died))
    if odd.is_empty():
        return 0, 0
    claims = _claims_of(files, odd.select("subject_id", born, died))
    before, after = (claims.filter(test)["events"].sum() for test in (pl.col("date") < born, pl.col("date") > died))
    return int(before), int(after)


def count_bucket(files: list[EventsFile], subjects: pl.DataFrame, follow_up: pl.DataFrame, netted: int) -> BucketCounts:
    claims = pl.concat(file.claims for file in files)
    care = claims.select("file_id", "date", "known_on").filter(claims["is_care"] & claims["date"].is_not_null())
    late = care.filter(pl.col("known_on") > pl.col("date")).select(
        "file_id", month=pl.col("date").dt.month_start(), days=(pl.col("known_on") - pl.col("date")).dt.total_days()
    )
    changes = pl.concat(
        [
            follow_up.select(day=pl.col("start").to_physical(), change=1),
            follow_up.select(day=pl.col("end").to_physical() + 1, change=-1),
        ]
    )
    before_birth, after_death = _impossible_dates(files, subjects)
    return BucketCounts(
        events_by_code=total([file.events_by_code for file in files]),
        lab_units=total([file.lab_units for file in files]),
        events_by_setting=_by_text(Counts.of(claims, ["setting"], count=pl.sum("events")), "setting"),
        claims_by_day=_by_text(Counts.of(care, ["file_id", "date"]), "file_id"),
        delays=_by_text(Counts.of(late, ["file_id", "month", "days"]), "file_id"),
        enrolment_changes=Counts.of(changes, ["day"], change=pl.col("change").cast(pl.Int64).sum()),
        subjects=len(subjects),
        stays=sum(file.claims.select("subject", "admitted").drop_nulls().n_unique() for file in files),
        netted=netted,
        without_sex=subjects["sex"].null_count(),
        without_birth_date=subjects["birth_date"].null_count(),
        deaths=subjects["death_date"].count(),
        before_birth=before_birth,
        after_death=after_death,
        claims_with_amounts=claims["amount"].count(),
        files_with_positions=sum(file.has_positions for file in files),
        most_events=subjects["events"].top_k(1).to_list(),
    )


def _by_text(counts: Counts, column: str) -> Counts:
    return Counts(counts.table.cast({column: pl.String}), counts.keys)
