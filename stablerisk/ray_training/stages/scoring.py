"""The score stage: a stored model's risks for a cohort, shard by shard."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from stablerisk.ray_training.data import prediction_table
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.model_folder import load_model
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.cohort import CohortTables
from stablerisk.shared.stages.scoring import ScoreRequest, ScoreResult
from stablerisk.shared.storage import tables

_ROWS_A_SHARD = 250_000


@dataclass(frozen=True)
class ScoredShard:
    files: tables.FileSizes
    # Unknown codes, and all codes.
    codes: np.ndarray


# Calls a function with each of some shards' numbers, here or elsewhere.
Mapper = Callable[[Callable[[int], Any], list[int]], Iterable[Any]]


def shard_count(job: Job[Any], cohort: CohortTables, rows: int) -> int:
    return min(max(-(-rows // _ROWS_A_SHARD), job.ray.workers or 1), cohort.data.buckets)


def _score_shard(job: Job[ScoreRequest], device: torch.device | None, shards: int, shard: int) -> ScoredShard:
    request = job.request
    workspace = job.workspace
    model = load_model(workspace / request.model, job.trusted).to(device or torch.device("cpu"))
    rows = load_rows(
        workspace, request.cohort, shard, shards, split_only=False, with_care=model.vocabulary.features.reads_care
    )
    table = rows.table.assign(probability=expit(model.logits(rows)))
    files = prediction_table.write_part(job.out, table, str(model.about["version"]))
    return ScoredShard(files, model.vocabulary.unknown_codes(rows))


def run(job: Job[ScoreRequest], each: Mapper = map, device: torch.device | None = None) -> ScoreResult:
    request = job.request
    shards = shard_count(job, request.cohort, request.rows)
    job.progress("scoring")
    scored = list(each(partial(_score_shard, job, device, shards), list(range(shards))))
    prediction_table.commit(job.out, (shard.files for shard in scored))
    unknown, codes = np.sum([shard.codes for shard in scored], axis=0)
    return ScoreResult(rows=request.rows, unseen_share=unknown / max(codes, 1))
