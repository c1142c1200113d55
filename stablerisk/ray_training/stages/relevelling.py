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
from stablerisk.shared.stages.monitoring import Level
from stablerisk.shared.stages.training import Relevelling


def is_ahead_of_labels(model: Model | None, judged_from: date) -> bool:
    """Whether its level follows a change that the latest matured year began before."""
    since = model.about.get(LEVEL_SINCE) if model else None
    return bool(since) and date.fromisoformat(str(since)) > judged_from - timedelta(days=YEAR)


def relevelled(
    model: Model, in_service: Model | None, asked: Relevelling, judged_from: date, workspace: UPath, group: Group
) -> tuple[Model, Level | None]:
    """With the level if it was moved. A winner always takes over a change that the model in service has followed."""
    rows = load_rows(workspace, asked.followed.cohort, group.rank, group.size, split_only=False)
    whole = Tally.total(group.gather(tally(model, rows, asked.followed)))
    if whole is None:
        return model, None
    since = in_service.about.get(LEVEL_SINCE) if in_service else None
    _, level = outcomes(whole.of_group(EVERYONE), asked.followed, since)
    if level is None or level.people < FEWEST_PEOPLE or (level.ratio.value < 1 and not asked.may_fall):
        return model, None
    if not (level.is_off or asked.is_needed or is_ahead_of_labels(in_service, judged_from)):
        return model, None
    moved = model.recalibrated(level.intercept_change, 1.0)
    return replace(moved, about={**model.about, LEVEL_SINCE: level.since.isoformat()}), level
