"""The monitor stage: a stored model against a monitoring cohort, shard by shard."""

from functools import partial

from upath import UPath

from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.model_folder import load_model
from stablerisk.ray_training.monitoring import figures, outcomes
from stablerisk.ray_training.monitoring.tally import EVERYONE, Tally, tally
from stablerisk.ray_training.stages.scoring import Mapper, shard_count
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.monitoring import MonitorRequest, MonitorResult
from stablerisk.shared.storage.model_files import read_description


def _tally_shard(
    request: MonitorRequest, workspace: UPath, trusted: tuple[str, ...], shards: int, shard: int
) -> Tally | None:
    model = load_model(workspace / request.model, trusted)
    reads_care = model.vocabulary.features.reads_care
    rows = load_rows(workspace, request.followed.cohort, shard, shards, split_only=False, with_care=reads_care)
    return tally(model, rows, request.followed, request.by)


def run(job: Job[MonitorRequest], each: Mapper = map) -> MonitorResult:
    request = job.request
    followed = request.followed
    shards = shard_count(job, followed.cohort, followed.rows)
    job.progress("scoring")
    whole = Tally.total(each(partial(_tally_shard, request, job.workspace, job.trusted, shards), list(range(shards))))
    if whole is None:
        return MonitorResult()
    everyone = whole.of_group(EVERYONE)
    about = read_description(job.workspace / request.model).about
    months, level = outcomes.outcomes(everyone, followed, about.get(outcomes.LEVEL_SINCE))
    completed = outcomes.completed_months(everyone, followed)
    sizes = whole.by_date.people.groupby(["by", "group"]).max().drop(EVERYONE)
    return MonitorResult(
        months=months,
        level=level,
        scores=[found for day in everyone.by_date.index if (found := figures.scores_on(everyone, day))],
        accuracy=[judged for day in everyone.by_date.index if (judged := figures.accuracy_on(everyone, day))],
        groups=[
            figures.group_health(key, whole.of_group(key), everyone, completed, outcomes.overlap_of(everyone))
            for key in sizes.index[sizes >= FEWEST_PEOPLE]
        ],
    )
