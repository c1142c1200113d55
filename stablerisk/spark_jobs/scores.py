"""The scores stage. A comorbidity index reads the stored events, so no setting of a model's inputs can change it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.shared.codes import comorbidity
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.ragged import LAST_DAY
from stablerisk.shared.stages.scores import ScoresRequest, ScoresResult
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, Wanted, file_prefix, list_buckets, read_codes
from stablerisk.shared.study.scores import OwnScore, Score, score_name
from stablerisk.shared.study.settings import OwnTable
from stablerisk.spark_jobs import own_values
from stablerisk.spark_jobs.cluster import Cluster

# Above this share of the diagnoses, codes that are too short for an index are worth a warning.
_MANY_SHORT_CODES = 0.01


@dataclass(frozen=True)
class _Plan:
    scores: tuple[Score, ...]
    buckets: list[Bucket]
    # For each index, [source codes, conditions].
    conditions: dict[str, np.ndarray]
    table: UPath

    @property
    def own(self) -> list[OwnScore]:
        return [score for score in self.scores if isinstance(score, OwnScore)]

    @property
    def schema(self) -> pa.Schema:
        scores = {score_name(score): pa.float64() for score in self.scores}
        return pa.schema({"subject_id": pa.string(), "prediction_date": pa.date32(), **scores})


@dataclass(frozen=True)
class _Written:
    files: tables.FileSizes
    # By score, the rows that have a value, and those whose latest day has two.
    scored: dict[str, int]
    ambiguous: dict[str, int]


def latest_values(rows: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """For each row, the `low` and `high` of its subject's values on the latest day up to `until`.

    >>> rows = pl.DataFrame({"subject_id": "a", "until": [9, 10, 30]})
    >>> latest_values(rows, pl.DataFrame({"subject_id": "a", "day": [10, 20], "value": [1.0, 2.0]}))["low"].to_list()
    [None, 1.0, 2.0]
    """
    by_day = values.group_by("subject_id", "day").agg(low=pl.min("value"), high=pl.max("value")).sort("day")
    return rows.join_asof(by_day, left_on="until", right_on="day", by="subject_id", check_sortedness=False)


def _index_points(name: str, conditions: np.ndarray, bucket: Bucket, rows: pl.DataFrame) -> np.ndarray:
    ids = rows["subject_id"].unique().sort()
    events = bucket.events(ids, wanted=Wanted(conditions.sum(axis=1) > 0))
    event, condition = conditions[events["code_id"].to_numpy()].nonzero()
    known = np.maximum(events["day"].to_numpy(), events["known"].to_numpy())
    first_known = np.full((len(ids), conditions.shape[1]), LAST_DAY, np.int32)
    np.minimum.at(first_known, (events["subject"].to_numpy()[event], condition), known[event])
    subject = rows["subject_id"].cast(pl.Enum(ids)).to_physical().to_numpy()
    return comorbidity.index_named(name).points(first_known[subject] <= rows["until"].to_numpy()[:, None])


def _write_bucket(plan: _Plan, number: int, parcels: list[bytes]) -> _Written:
    bucket = plan.buckets[number]
    cohort = bucket.read("cohort", ["subject_id", "prediction_date", "inputs_until"])
    rows = cohort.group_by("subject_id", "prediction_date").agg(until=pl.min("inputs_until").to_physical())
    rows = rows.sort("until", "subject_id")
    values = own_values.received(parcels)
    columns = {}
    ambiguous = {}
    for score in plan.scores:
        name = score_name(score)
        if isinstance(score, OwnScore):
            latest = latest_values(rows, values.filter(table=plan.own.index(score)))
            columns[name] = latest["low"]
            ambiguous[name] = int((latest["low"] != latest["high"]).sum())
        else:
            points = _index_points(name, plan.conditions[name], bucket, rows) if len(rows) else np.zeros(0)
            columns[name] = pl.Series(points, dtype=pl.Float64)
    table = rows.drop("until").hstack(pl.DataFrame(columns)).to_arrow().cast(plan.schema)
    scored = {name: column.count() for name, column in columns.items()}
    return _Written(tables.write_file(plan.table, file_prefix(number), table), scored, ambiguous)


def _short_code_warnings(name: str, conditions: np.ndarray, codes: pl.DataFrame) -> list[str]:
    events = codes["events"].to_numpy() * comorbidity.is_icd_diagnosis(codes)
    if not events.any():
        raise InputError(f"The source has no ICD-9 or ICD-10 diagnoses, so take {name} out of evaluate.scores.")
    share = events @ (comorbidity.index_named(name).too_short(codes) & ~conditions.any(axis=1)) / events.sum()
    if share <= _MANY_SHORT_CODES:
        return []
    return [
        f"{share:.0%} of the source's diagnoses have too few characters to tell whether the {name.title()} index "
        "counts them. They score nothing, so the index may do better on full codes."
    ]


def _check(name: str, written: _Written) -> None:
    if not written.scored[name]:
        raise InputError(
            f"No row of the cohort has a value of the score '{name}' on or before its date. "
            "Check the file's dates, and that its ids are spelled as in the source."
        )
    if written.ambiguous.get(name):
        raise InputError(
            f"The score '{name}' has different values for one subject on one day, which {written.ambiguous[name]:,} "
            "rows of the cohort would take. Keep one value a day."
        )


def run(cluster: Cluster, job: Job[ScoresRequest]) -> ScoresResult:
    request = job.request
    data = job.workspace / request.data.folder
    buckets = list_buckets(request.data.buckets, [data / "events", job.workspace / request.cohort / "cohort"])
    codes = read_codes(data)
    indices = [score for score in request.scores if isinstance(score, str)]
    conditions: dict[str, np.ndarray] = {name: comorbidity.index_named(name).conditions(codes) for name in indices}
    warnings = [warning for name, found in conditions.items() for warning in _short_code_warnings(name, found, codes)]
    plan = _Plan(request.scores, buckets, conditions, job.out / "scores")
    job.progress("scoring the cohort")
    if plan.own:
        own = [OwnTable(score.file, (score.value,), score.subject, score.date) for score in plan.own]
        values = own_values.by_bucket(cluster, "evaluate.scores", own, len(buckets))
        written = values.gather(partial(_write_bucket, plan))
    else:
        written = cluster.add_up(range(len(buckets)), partial(_write_bucket, plan, parcels=[]))
    for name in written.scored:
        _check(name, written)
    tables.commit_files(plan.table, plan.schema, written.files)
    return ScoresResult(own=[score_name(score) for score in plan.own], warnings=warnings)
