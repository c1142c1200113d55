"""Reading one worker's shard of a cohort, and its subjects' histories, from that shard's buckets alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from stablerisk.ray_training.data.care import CARE_COLUMNS, care_numbers
from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.data.numbers import Askers, Numbers
from stablerisk.ray_training.data.series import RESULT_COLUMNS, declared, lab_series, own_series_numbers, series_numbers
from stablerisk.shared.entries import Entries
from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.ragged import FIRST_DAY, between, day_keys, days_of
from stablerisk.shared.stages.cohort import CohortTables
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, Wanted, list_buckets, read_codes

_SOURCE_CODE = ["kind", "system", "code", "unit", "level", "value"]


@dataclass(frozen=True)
class _BucketHistories:
    """A bucket's entries, sorted by history and day, and the history that each of its rows reads."""

    of_rows: np.ndarray
    history: np.ndarray
    day: np.ndarray
    code: np.ndarray
    count: int


def _histories(entries: Entries, subject: np.ndarray, day: np.ndarray, known_by: np.ndarray) -> _BucketHistories:
    """A subject's rows share one history, but for a row that must not see some earlier care, which gets its own."""
    subjects = int(subject.max()) + 1
    owners = entries.subject
    days = entries.day
    if np.array_equal(entries.known, days) and np.array_equal(known_by, day):
        return _BucketHistories(subject, owners, days, entries.code, subjects)
    latest_known = np.append(-1, np.maximum.accumulate(day_keys(owners, entries.known)))
    ends = np.searchsorted(entries.keys, day_keys(subject, day), side="right")
    apart = np.flatnonzero(latest_known[ends] > day_keys(subject, known_by))
    row, places = between(entries.keys, subject[apart], FIRST_DAY, day[apart])
    is_known = entries.known[places] <= known_by[apart][row]
    of_rows = subject.copy()
    of_rows[apart] = subjects + np.arange(len(apart))
    is_shared = np.isin(owners, of_rows, kind="table")
    chosen = np.concatenate([np.flatnonzero(is_shared), places[is_known]])
    history = np.concatenate([owners[is_shared], subjects + row[is_known]])
    return _BucketHistories(
        of_rows, history, days_of(entries.keys[chosen]), entries.code[chosen], subjects + len(apart)
    )


def _lab_results(events: pl.DataFrame, codes: pl.DataFrame) -> pl.DataFrame:
    results = events.filter(pl.col("value").is_not_null() & (codes["kind"] == "lab").gather(events["code_id"]))
    keys = ["code_id", "unit"]
    labs = results.select(keys).unique()
    labs = labs.hstack(codes.select("system", "code")[labs["code_id"]])
    series = lab_series(pl.col("system"), pl.col("code"), pl.col("unit").cast(pl.String))
    return results.join(labs.select(*keys, series=series), keys, nulls_equal=True)


def _read_bucket(
    bucket: Bucket, rows: pa.Table, codes: pl.DataFrame, cohort: CohortTables, with_care: bool
) -> tuple[_BucketHistories, Numbers]:
    columns = pl.DataFrame(rows.select(["subject_id", "prediction_date", "inputs_until"]))
    ids = columns["subject_id"].unique().sort()
    day = columns["prediction_date"].to_physical().to_numpy()
    subject = columns["subject_id"].cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.int64)
    askers = Askers(subject, day, columns["inputs_until"].to_physical().to_numpy())
    has_labs = "lab" in cohort.kinds
    events = bucket.events(ids, CARE_COLUMNS * with_care + RESULT_COLUMNS * has_labs, Wanted(last_day=int(day.max())))
    found = list(care_numbers(events, askers)) if with_care else []
    if has_labs:
        found += series_numbers(_lab_results(events, codes), askers)
    if cohort.own_numbers:
        found += own_series_numbers(bucket.read("numbers"), ids, askers)
    is_input = codes["kind"].is_in(cohort.kinds).gather(events["code_id"])
    entries = Entries.of(events.select("subject", "day", "known", "code_id").filter(is_input))
    return _histories(entries, subject, day, askers.known_by), Numbers.of(len(askers), found)


def _as_table(rows: pa.Table) -> pd.DataFrame:
    table = rows.drop_columns(["attributes", "label", "match_id", "prediction_date", "inputs_until"]).to_pandas()
    attributes = rows["attributes"].combine_chunks()
    for name in pc.unique(attributes.keys).to_pylist():
        table[f"attribute:{name}"] = pc.map_lookup(attributes, name, "first").to_pandas()
    label = rows["label"].cast(pa.float32()).to_numpy()
    return table.assign(label=label, day=rows["prediction_date"].cast(pa.int32()).to_numpy(), importance=1.0)


def _rows_of(bucket: Bucket, shard: int, shards: int, split_only: bool) -> pa.Table:
    rows = tables.read_file(bucket.files["cohort"][0])
    if shards > 1:
        rows = rows.filter(bucket_of(pl.Series(rows["subject_id"]), shards) == shard)
    return rows.filter(rows["split"].is_valid()) if split_only else rows


def load_rows(
    workspace: UPath,
    cohort: CohortTables,
    shard: int = 0,
    shards: int = 1,
    split_only: bool = True,
    with_care: bool = True,
    since: int = FIRST_DAY,
) -> Rows:
    """Those dated from the day `since`. Without `with_care`, they serve only models that read no numbers of care."""
    data = workspace / cohort.data.folder
    count = cohort.data.buckets
    own = cohort.own_numbers
    own_tables = [workspace / own.folder / "numbers"] if own else []
    buckets = list_buckets(count, [data / "events", workspace / cohort.folder / "cohort", *own_tables])
    stored = read_codes(data)
    # Ids follow the order in which files arrived, and a model must not.
    codes = stored.filter(pl.col("kind").is_in(cohort.kinds), pl.col("events") > 0).sort(_SOURCE_CODE)
    number_of = np.full(len(stored), -1, np.int32)
    number_of[codes["id"].to_numpy()] = np.arange(len(codes))

    pieces = []
    numbers = [declared(own.values if own else ())]
    history, day, code = ([np.empty(0, np.int32)] for _ in range(3))
    numbered = 0
    for bucket in buckets[shard * count // shards : -(-(shard + 1) * count // shards)]:
        rows = _rows_of(bucket, shard, shards, split_only)
        rows = rows.filter(pc.greater_equal(rows["prediction_date"].cast(pa.int32()), since))
        of_rows = np.empty(0, np.int64)
        if len(rows):
            found, its_numbers = _read_bucket(bucket, rows, stored, cohort, with_care)
            numbers.append(its_numbers)
            of_rows = found.of_rows + numbered
            history.append((found.history + numbered).astype(np.int32))
            day.append(found.day.astype(np.int32))
            code.append(number_of[found.code])
            numbered += found.count
        pieces.append(rows.append_column("subject", pa.array(of_rows)))
    order = [(name, "ascending") for name in ("split_hash", "subject_id", "prediction_date")]
    columns = (np.concatenate(each) for each in (history, day, code))
    histories = Histories.from_entries(codes.drop("id").to_pandas(), *columns)
    table = pa.concat_tables(pieces)
    table = table.append_column("numbers_row", pa.array(np.arange(len(table))))
    return Rows(replace(histories, numbers=Numbers.stacked(numbers)), _as_table(table.sort_by(order)))
