"""Whether two states of a source are of the same people, though files came and went or the folder moved.

Ids alone cannot tell, since two sites may both number their patients from 1.
"""

from datetime import date

import polars as pl
import pyarrow.compute as pc
from pydantic import BaseModel
from upath import UPath
from xxhash import xxh64_hexdigest

from stablerisk.shared.storage import tables

SAMPLE_SIZE = 500
# A source may lose most of its people, as when it is cut down to one region.
_SHARE_STILL_THERE = 0.1
# Some records are corrected or reversed later.
_SHARE_UNCHANGED = 0.75


class Sampled(BaseModel):
    id_hash: str
    sex: str | None
    birth_year: int | None
    first_event: date | None
    last_event: date | None


def _subjects(data: UPath) -> pl.DataFrame:
    columns = ["subject_id", "sex", "birth_date", "first_event", "last_event"]
    subjects = pl.DataFrame(tables.open_table(data / "subjects").to_pyarrow_dataset().to_table(columns=columns))
    hashes = [xxh64_hexdigest(subject.encode()) for subject in subjects["subject_id"]]
    return subjects.with_columns(id_hash=pl.Series(hashes, dtype=pl.String), birth_year=pl.col("birth_date").dt.year())


def sample(data: UPath) -> list[Sampled]:
    """Of an ingest's subjects who have events."""
    chosen = _subjects(data).drop_nulls("first_event").bottom_k(SAMPLE_SIZE, by="id_hash")
    return [Sampled(**row) for row in chosen.iter_rows(named=True)]


def _mostly(agrees: pl.Series) -> bool:
    """A null is a comparison that could not be made."""
    return agrees.sum() >= _SHARE_UNCHANGED * agrees.count()


def _has_event_on_a_sampled_day(data: UPath, both: pl.DataFrame) -> pl.Series:
    theirs = pc.field("subject_id").isin(both["subject_id"].to_list())
    dataset = tables.open_table(data / "events").to_pyarrow_dataset()
    days = set(pl.DataFrame(dataset.to_table(columns=["subject_id", "date"], filter=theirs)).iter_rows())
    sampled = both.select("subject_id", "first_event", "last_event").iter_rows()
    return pl.Series([(who, first) in days or (who, last) in days for who, first, last in sampled], dtype=pl.Boolean)


def is_same(earlier: list[Sampled], data: UPath, data_start: date) -> bool:
    """Whether the sampled subjects are still there, with their sex, year of birth, and first or last event."""
    before = pl.DataFrame([each.model_dump() for each in earlier], infer_schema_length=None)
    both = before.join(_subjects(data), on="id_hash", suffix="_now")
    if len(both) < _SHARE_STILL_THERE * len(before):
        return False
    if not (_mostly(both["sex"] == both["sex_now"]) and _mostly(both["birth_year"] == both["birth_year_now"])):
        return False
    # Old files may have been taken away, and with them all that was sampled of a subject's events.
    recent = both.filter(pl.col("last_event") >= data_start)
    if _mostly(recent["first_event"].eq_missing(recent["first_event_now"])):
        return True
    return _mostly(_has_event_on_a_sampled_day(data, recent))
