"""A cohort's last pass over a bucket: its rows get their weights and splits, are written, and are counted."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.shared.ages import age_on
from stablerisk.shared.entries import Entries
from stablerisk.shared.hashing import id_hashes, uniform_hash
from stablerisk.shared.ragged import FIRST_DAY, between
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, Wanted, file_prefix
from stablerisk.spark_jobs.cluster import Counts, unpacked
from stablerisk.spark_jobs.cohort import censoring, outcome_rates
from stablerisk.spark_jobs.cohort.designs.base import Design

_TEXT = pa.string()
COHORT = pa.schema(
    {
        "subject_id": _TEXT,
        "prediction_date": pa.date32(),
        "inputs_until": pa.date32(),
        "label": pa.bool_(),
        "split": _TEXT,
        "match_id": pa.int64(),
        "held_out": pa.bool_(),
        "fold": pa.int32(),
        "split_hash": pa.float64(),
        "subject_hash": pa.float64(),
        "visits": pa.int32(),
        "days": pa.int32(),
        "event": _TEXT,
        "weight": pa.float64(),
        "fit_days": pa.int32(),
        "fit_event": _TEXT,
        "fit_weight": pa.float64(),
        "age": pa.int32(),
        "sex": _TEXT,
        "race": _TEXT,
        "marital_status": _TEXT,
        "attributes": pa.map_(_TEXT, _TEXT),
    }
)
_ROWS_COUNTED_AT_ONCE = 50_000


@dataclass(frozen=True)
class Plan:
    design: Design
    buckets: list[Bucket]
    table: UPath
    weights: dict[str, pl.DataFrame]
    is_input: np.ndarray


@dataclass(frozen=True)
class Written:
    files: tables.FileSizes
    splits: Counts | None = None
    rates: Counts | None = None
    # By split, the entries of each code id in its rows' histories.
    codes: dict[str, np.ndarray] | None = None


def _with_hashes(rows: pl.DataFrame, subject_ids: pl.Series, design: Design) -> pl.DataFrame:
    seed = design.request.seed
    subject = rows["subject"].to_numpy()

    def hashes(purpose: str) -> np.ndarray:
        """A matched set goes where its case goes."""
        if design.is_matched:
            return uniform_hash(seed, purpose, rows["case_id"])
        return uniform_hash(seed, purpose, subject_ids)[subject]

    rows = rows.with_columns(split_hash=hashes("split"), subject_hash=pl.col("subject_id"))
    own = uniform_hash(seed, "split", rows["subject_id"]) if design.is_matched else rows["split_hash"]
    rows = rows.with_columns(subject_hash=own)
    if design.is_matched:
        rows = rows.with_columns(match_id=id_hashes(rows["case_id"]).view(np.int64))
    folds = design.cohort.folds
    return rows.with_columns(fold=(hashes("fold") * folds).astype(np.int32)) if folds else rows


def _in_cohort_shape(rows: pl.DataFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    rows = rows.hstack(subjects.drop("subject_id", "events")[rows["subject"]])
    day = pl.col("day").cast(pl.Int32).cast(pl.Date)
    columns = {"inputs_until": day, "held_out": pl.lit(False)} | {name: pl.col(name) for name in rows.columns}
    columns |= {"prediction_date": day, "age": age_on(pl.col("birth_date"), day)}
    for name in ("race", "marital_status"):
        columns[name] = pl.when(pl.coalesce(f"{name}_known_on", day) <= columns["inputs_until"].cast(pl.Date)).then(
            name
        )
    for name in ("days", "event", "weight"):
        columns.setdefault(f"fit_{name}", columns.get(name, pl.lit(None)))
    types = pl.DataFrame(COHORT.empty_table()).schema
    return rows.select(columns.get(name, pl.lit(None)).cast(dtype).alias(name) for name, dtype in types.items())


def _split_counts(cohort: pl.DataFrame) -> Counts:
    label = pl.col("label")
    usable = pl.when(pl.col("fit_weight") > 0).then(pl.coalesce(pl.col("fit_event") == "outcome", label))
    sums = {
        "rows": pl.len(),
        "subjects": pl.col("subject_id").n_unique(),
        "positives": label.sum(),
        "censored": label.null_count(),
        "women": (pl.col("sex") == "F").sum(),
        "years": pl.col("age").cast(pl.Int64).sum(),
        "visits": pl.col("visits").cast(pl.Int64).sum(),
        "usable_positives": usable.sum(),
        "usable_negatives": (~usable).sum(),
    }
    return Counts.of(
        cohort.drop_nulls("split"), ["split"], **{name: each.cast(pl.Int64) for name, each in sums.items()}
    )


def _code_counts(plan: Plan, bucket: Bucket, cohort: pl.DataFrame) -> dict[str, np.ndarray]:
    rows = cohort.drop_nulls("split").select(
        "subject_id", "split", pl.col("prediction_date", "inputs_until").to_physical()
    )
    ids = rows["subject_id"].unique().sort()
    rows = rows.with_columns(subject=pl.col("subject_id").cast(pl.Enum(ids)).to_physical())
    entries = Entries.of(bucket.events(ids, wanted=Wanted(plan.is_input)))
    lookback = plan.design.request.lookback_days
    counts: dict[str, np.ndarray] = {}
    for (split,), of_split in rows.partition_by("split", as_dict=True).items():
        counts[split] = np.zeros(len(plan.is_input), np.int64)
        for some in of_split.iter_slices(_ROWS_COUNTED_AT_ONCE):
            day = some["prediction_date"].to_numpy()
            row, places = between(
                entries.keys, some["subject"].to_numpy(), day - lookback if lookback else FIRST_DAY, day
            )
            is_known = entries.known[places] <= some["inputs_until"].to_numpy()[row]
            counts[split] += np.bincount(entries.code[places[is_known]], minlength=len(plan.is_input))
    return counts


def write_rows(plan: Plan, number: int, parcels: list[bytes]) -> Written:
    """Every bucket gets a file, if only an empty one."""
    design = plan.design
    bucket = plan.buckets[number]
    if not parcels:
        return Written(tables.write_file(plan.table, file_prefix(number), COHORT.empty_table()))
    subjects = bucket.read("subjects")
    rows = censoring.with_weights(unpacked(parcels).sort("subject", "day", maintain_order=True), plan.weights)
    cohort = _in_cohort_shape(design.with_split(_with_hashes(rows, subjects["subject_id"], design)), subjects)
    return Written(
        files=tables.write_file(plan.table, file_prefix(number), cohort.to_arrow().cast(COHORT)),
        splits=_split_counts(cohort),
        rates=outcome_rates.count_outcomes(cohort, design.cohort) if design.has_rates else None,
        codes=_code_counts(plan, bucket, cohort) if design.request.purpose == "study" else None,
    )
