"""Events, splits, labels and predictions as a MEDS 0.4 data set. Each bucket writes one shard of the events."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from stablerisk.shared.codes import icd
from stablerisk.shared.hashing import id_hashes
from stablerisk.shared.jobs import Job
from stablerisk.shared.sources.vocabularies import ENROLMENT_END, ENROLMENT_START, VOCABULARIES
from stablerisk.shared.stages.export import ExportRequest, ExportResult
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, list_buckets, read_codes
from stablerisk.shared.storage.files import remove, write_json
from stablerisk.shared.version import __version__
from stablerisk.spark_jobs.cluster import Cluster, Parcel, packed, unpacked

_SPLITS = {"train": "train", "adapt": "train", "valid": "tuning", "test_pre": "held_out", "test_post": "held_out"}
# The first name of each system is the one that OHDSI's vocabularies use.
_VOCABULARY = {facts: name for name, facts in reversed(VOCABULARIES.items())}
_CARRIED = ["unit", "level", "setting", "position", "admitted", "known_on", "amount"]
_MOMENT = pl.Datetime("us")


@dataclass(frozen=True)
class _Export:
    request: ExportRequest
    out: UPath
    # By code id.
    spellings: pl.Series
    hashes_ids: bool

    def renumbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        """MEDS ids are 64-bit integers. Other ids are hashed, and metadata/subject_ids.parquet maps them back."""
        ids = rows["subject_id"].unique()
        numbers = id_hashes(ids).view(np.int64) if self.hashes_ids else ids.cast(pl.Int64)
        return rows.with_columns(pl.col("subject_id").replace_strict(ids, numbers, return_dtype=pl.Int64))


def _described(kind: str, system: str, code: str) -> tuple[str, str | None, list[str] | None]:
    """A code as the MEDS reader and ontology tools understand it, with its description and its parents."""
    if vocabulary := _VOCABULARY.get((system, kind)):
        if system not in icd.SYSTEMS:
            return f"{vocabulary}/{code}", None, None
        parents = [code[:length] for length in range(len(code) - 1, 1, -1) if icd.exists(system, code[:length])]
        spelled = [f"{vocabulary}/{icd.dotted(system, each)}" for each in (code, *parents[:1])]
        return spelled[0], icd.describe(system, code) or None, spelled[1:] or None
    if kind in ("encounter", "adjustment"):
        return "ENCOUNTER", None, None
    return f"LAB//{code}" if kind == "lab" else f"{kind.upper()}//{system}//{code}", None, None


def _write(rows: pl.DataFrame, path: UPath) -> None:
    """MEDS asks for Arrow's plain types, but in `text_value`."""
    plain = {pa.large_string(): pa.string(), pa.large_list(pa.large_string()): pa.list_(pa.string())}
    table = rows.to_arrow()
    fields = [
        each if each.name == "text_value" else each.with_type(plain.get(each.type, each.type)) for each in table.schema
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(table.cast(pa.schema(fields)), file)


def _facts(bucket: Bucket) -> list[pl.DataFrame]:
    subjects = bucket.read("subjects")
    spells = bucket.read("follow_up")

    def fact(rows: pl.DataFrame, day: str | None, code: pl.Expr) -> pl.DataFrame:
        return rows.select("subject_id", date=pl.col(day) if day else pl.lit(None, pl.Date), code=code).drop_nulls(
            "code"
        )

    return [
        fact(subjects.drop_nulls("birth_date"), "birth_date", pl.lit("MEDS_BIRTH")),
        fact(subjects.drop_nulls("death_date"), "death_date", pl.lit("MEDS_DEATH")),
        fact(subjects, None, "GENDER//" + pl.col("sex")),
        fact(subjects, "race_known_on", "RACE//" + pl.col("race")),
        fact(subjects, "marital_status_known_on", "MARITAL_STATUS//" + pl.col("marital_status")),
        fact(spells, "start", pl.lit(ENROLMENT_START)),
        fact(spells, "end", pl.lit(ENROLMENT_END)),
    ]


def _write_events(export: _Export, bucket: Bucket) -> pl.DataFrame:
    """Gives the distinct codes."""
    events = pl.concat(pl.DataFrame(tables.read_file(path)) for path in bucket.files["events"])
    events = events.filter(pl.col("kind") != "demographic")
    events = events.with_columns(code=export.spellings.gather(events["code_id"]))
    rows = export.renumbered(pl.concat([events, *_facts(bucket)], how="diagonal")).select(
        "subject_id",
        pl.col("date").cast(_MOMENT).alias("time"),
        "code",
        pl.col("value").cast(pl.Float32).alias("numeric_value"),
        (pl.col("comparator") + pl.col("value").cast(pl.String)).alias("text_value"),
        *_CARRIED,
        range_low="low",
        range_high="high",
    )
    table = rows.sort("subject_id", "time", maintain_order=True)
    _write(table, export.out / "data" / f"{bucket.number}.parquet")
    return rows.select("code").unique()


def _has_other_ids(bucket: Bucket) -> int:
    ids = bucket.subject_ids()
    return int(ids.cast(pl.Int64, strict=False).cast(pl.String).ne_missing(ids).any())


def _lists_of_bucket(export: _Export, bucket: Bucket) -> Iterator[Parcel]:
    ids = bucket.subject_ids().to_frame().with_columns(source_id="subject_id")
    yield 0, packed(export.renumbered(ids))
    rows = bucket.read("cohort", ["subject_id", "split"]).drop_nulls()
    # A `valid` subject also has `adapt` rows; the greater name, `tuning`, stands.
    named = rows.with_columns(pl.col("split").replace_strict(_SPLITS, return_dtype=pl.String))
    yield 1, packed(export.renumbered(named.group_by("subject_id").max()))


def _write_list(export: _Export, number: int, parcels: list[bytes]) -> None:
    name = ("subject_ids", "subject_splits")[number]
    _write(unpacked(parcels).sort("subject_id"), export.out / "metadata" / f"{name}.parquet")


def _write_predictions(export: _Export, files: list[UPath], split: str) -> None:
    """A censored row has no label that MEDS could hold."""
    judged = (pl.DataFrame(tables.read_file(path)).filter(pl.col("weight") > 0, split=split) for path in files)
    probability = pl.col("probability").cast(pl.Float32)
    rows = export.renumbered(pl.concat(judged)).select(
        "subject_id",
        prediction_time=pl.col("prediction_date").cast(_MOMENT),
        boolean_value="label",
        predicted_boolean_value=probability >= export.request.threshold,
        predicted_boolean_probability=probability,
    )
    _write(rows.select("subject_id", "prediction_time", "boolean_value"), export.out / "labels" / f"{split}.parquet")
    _write(rows, export.out / "predictions" / f"{split}.parquet")


def run(cluster: Cluster, job: Job[ExportRequest]) -> ExportResult:
    request = job.request
    data = job.workspace / request.data.folder
    stored = [data / name for name in ("events", "subjects", "follow_up")]
    buckets = list_buckets(request.data.buckets, [*stored, job.workspace / request.cohort])
    schema = pl.Schema({"code": pl.String(), "description": pl.String(), "parent_codes": pl.List(pl.String)})
    source_codes = read_codes(data).select("kind", "system", "code").iter_rows()
    described = pl.DataFrame([_described(*code) for code in source_codes], schema, orient="row")
    export = _Export(request, job.out, described["code"], hashes_ids=cluster.add_up(buckets, _has_other_ids) > 0)
    for folder in ("data", "labels", "predictions"):
        remove(job.out / folder)

    job.progress("writing events", 0, 2)
    used = cluster.add_up(buckets, partial(_write_events, export))
    _write(used.join(described.unique("code"), "code", how="left").sort("code"), job.out / "metadata/codes.parquet")
    job.progress("writing labels and predictions", 1, 2)
    cluster.shuffle(buckets, partial(_lists_of_bucket, export), 2).gather(partial(_write_list, export))
    predictions = tables.data_files(job.workspace / request.predictions)
    cluster.add_up(request.splits, partial(_write_predictions, export, predictions))
    about = {
        "dataset_name": request.dataset_name,
        "etl_name": "stablerisk",
        "etl_version": __version__,
        "meds_version": "0.4.1",
        "created_at": datetime.now(UTC).isoformat(),
    }
    write_json(job.out / "metadata/dataset.json", about)
    return ExportResult(ids_hashed=export.hashes_ids)
