"""The last step of a retraining run: a model's level from the follow-up so far, without waiting for horizons to end."""

from dataclasses import replace
from datetime import date, timedelta

from upath import UPath

from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.recalibration import YEAR
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.monitoring.outcomes import LEVEL_SINCE, outcomes
from stablerisk.ray_training.monitoring.tally import EVERYONE, Tally, tally
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.contest import Monitoring
from stablerisk.shared.stages.monitoring import FollowedRows, Level


def is_ahead_of_labels(model: Model | None, judged_from: date) -> bool:
    """Whether its level follows a change that the latest matured year began before."""
    since = model.about.get(LEVEL_SINCE) if model else None
    return bool(since) and date.fromisoformat(str(since)) > judged_from - timedelta(days=YEAR)


def level_of(
    winner: Model, in_service: Model | None, followed: FollowedRows, workspace: UPath, group: Group
) -> Level | None:
    reads_care = winner.vocabulary.features.reads_care
    rows = load_rows(workspace, followed.cohort, group.rank, group.size, split_only=False, with_care=reads_care)
    whole = Tally.total(group.gather(tally(winner, rows, followed)))
    since = in_service.about.get(LEVEL_SINCE) if in_service else None
    return outcomes(whole.of_group(EVERYONE), followed, since)[1] if whole else None


def is_to_be_applied(level: Level, monitoring: Monitoring, is_ahead: bool) -> bool:
    """A winner always takes over a change that the model in service has followed."""
    if level.people < FEWEST_PEOPLE or (level.ratio.value < 1 and monitoring.data_is_in_doubt):
        return False
    return level.is_off or monitoring.needs_repair or is_ahead


def relevelled(model: Model, level: Level) -> Model:
    moved = model.recalibrated(level.intercept_change, 1.0)
    return replace(moved, about={**model.about, LEVEL_SINCE: level.since.isoformat()})
