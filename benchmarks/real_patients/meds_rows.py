"""A MEPS cohort as MEDS-Tab needs it: the same rows and splits, the same events, and age."""

from pathlib import Path

import polars as pl

_SPLITS = {"train": "train", "valid": "tuning", "test_pre": "held_out", "test_post": "held_out"}
_SUBJECT = pl.col("person_id").cast(pl.Int64).alias("subject_id")
_TIME = pl.col("date").cast(pl.Datetime("us")).alias("time")


def _timed_events(meps: Path, labels: pl.DataFrame) -> pl.DataFrame:
    diagnosis = pl.format("DIAGNOSIS//{}//{}", "system", "code")
    codes = {"visits": pl.format("VISIT//{}", "setting"), "diagnoses": diagnosis, "conditions": diagnosis}
    events = pl.concat(
        pl.read_parquet(meps / f"{name}.parquet").select(_SUBJECT, _TIME, code=code) for name, code in codes.items()
    )
    dates = labels.select("subject_id", "prediction_time")
    known = events.join(dates, "subject_id").filter(pl.col("time") <= pl.col("prediction_time")).select(events.columns)
    # MEDS-Tab 0.2.0 drops the last event of each time, and ends its windows at the last event and not on the date.
    # A filler at the end of each time, and on the date, mends both.
    times = pl.concat([known.select("subject_id", "time"), dates.rename({"prediction_time": "time"})]).unique()
    return pl.concat([known, times.with_columns(code=pl.lit("FILLER"))])


def _static_events(meps: Path) -> pl.DataFrame:
    people = pl.read_parquet(meps / "people.parquet")
    age = (pl.col("start").dt.year() - pl.col("birth_year")).cast(pl.Float32)
    ages = people.select(_SUBJECT, code=pl.lit("AGE"), numeric_value=age)
    return pl.concat([ages, people.select(_SUBJECT, code=pl.format("SEX//{}", "sex"))], how="diagonal")


def labels_of(cohort: pl.DataFrame) -> pl.DataFrame:
    """The labelled rows that are fitted or tested, in MEDS's words. A person has one row."""
    return cohort.filter(pl.col("split").is_in(list(_SPLITS)), pl.col("label").is_not_null()).select(
        pl.col("subject_id").cast(pl.Int64),
        pl.col("split").replace_strict(_SPLITS),
        prediction_time=pl.col("prediction_date").cast(pl.Datetime("us")),
        boolean_value="label",
    )


def _write_shards(rows: pl.DataFrame, folder: Path) -> None:
    for (split,), shard in rows.partition_by("split", as_dict=True, include_key=False).items():
        shard.write_parquet(folder / split / "0.parquet", mkdir=True)


def write_labels(labels: pl.DataFrame, folder: Path) -> None:
    _write_shards(labels.sort("subject_id"), folder / "labels")


def write_meds(meps: Path, labels: pl.DataFrame, folder: Path) -> None:
    events = pl.concat([_timed_events(meps, labels), _static_events(meps)], how="diagonal")
    events = events.join(labels.select("subject_id", "split"), "subject_id", maintain_order="left")
    _write_shards(events.sort("subject_id", "time", maintain_order=True), folder / "data")
    write_labels(labels, folder)
