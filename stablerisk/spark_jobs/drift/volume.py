"""The volume stage: claims by month of care, for each kind of file and each setting, as they were known on a day."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from dateutil.relativedelta import relativedelta

from stablerisk.shared.days import day_number, first_of_month, last_whole_month, month_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.monitoring import Volume, VolumeRequest, VolumeResult
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, list_buckets, read_codes
from stablerisk.spark_jobs.cluster import Cluster, Counts, total

_TEXTS = ["setting", "file_id"]


@dataclass(frozen=True)
class _Counted:
    claims: Counts
    members: np.ndarray


def _count(request: VolumeRequest, is_care: pl.Series, middles: np.ndarray, bucket: Bucket) -> _Counted:
    counts = []
    for path in bucket.files["events"]:
        events = pl.DataFrame(
            tables.read_file(path, [*_TEXTS, "date", "known_on", "code_id", "first_of_claim"], _TEXTS)
        )
        claims = events.filter(
            "first_of_claim", is_care.gather(events["code_id"]), pl.col("known_on") <= request.known_by
        )
        counted = Counts.of(
            claims.with_columns(month=pl.col("date").dt.month_start()),
            [*_TEXTS, "month"],
            claims=pl.len().cast(pl.Int64),
            known_a_year_ago=(pl.col("known_on") <= request.known_by - relativedelta(years=1)).sum().cast(pl.Int64),
        )
        counts.append(Counts(counted.table.with_columns(pl.col(_TEXTS).cast(pl.String)), counted.keys))
    spells = bucket.read("follow_up", ["start", "end"])
    starts, ends = (np.sort(spells[name].drop_nulls().to_physical().to_numpy()) for name in ("start", "end"))
    return _Counted(total(counts), starts.searchsorted(middles, "right") - ends.searchsorted(middles))


def run(cluster: Cluster, job: Job[VolumeRequest]) -> VolumeResult:
    request = job.request
    data = job.workspace / request.data.folder
    buckets = list_buckets(request.data.buckets, [data / "events", data / "follow_up"])
    is_care = ~read_codes(data)["kind"].is_in(["demographic", "adjustment"])
    numbers = range(month_number(request.first_day), last_whole_month(request.last_day) + 1)
    months = [first_of_month(number) for number in numbers]
    middles = np.array([day_number(month) + 14 for month in months])

    job.progress("counting claims by month")
    counted = cluster.add_up(buckets, partial(_count, request, is_care, middles))
    calendar = pl.DataFrame({"month": months}, {"month": pl.Date})
    claims = counted.claims.table.join(calendar, "month")
    claims = claims.with_columns(file=pl.col("file_id").replace_strict(request.file_kinds, return_dtype=pl.String))
    series = []
    for by in ("file", "setting"):
        for name in claims[by].drop_nulls().unique().sort():
            sums = claims.filter(pl.col(by) == name).group_by("month").agg(pl.sum("claims", "known_a_year_ago"))
            by_month = calendar.join(sums, "month", how="left", maintain_order="left").drop("month").fill_null(0)
            series.append(Volume(by=by, name=name, **by_month.to_dict(as_series=False)))
    return VolumeResult(months=months, members=counted.members.tolist(), series=series)
