"""A challenger's crosswalk: the latest change of coding, the earlier ones, and a coder's edits."""

from datetime import date, timedelta
from itertools import pairwise

from upath import UPath

from stablerisk.pipeline.stages import Pipeline
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.stages.drift import Change, CrosswalkResult
from stablerisk.shared.storage.model_files import CROSSWALK, LEARNED_CROSSWALK, checksum, read_description

# More data may move the date of a change by a month or so.
_SAME_CHANGE = timedelta(days=92)


def edited_crosswalk(model: UPath, code_length: int | None) -> CrosswalkResult | None:
    description = read_description(model)
    learned = description.about.get(LEARNED_CROSSWALK)
    if description.crosswalk_date is None or learned in (None, checksum((model / CROSSWALK).read_bytes())):
        return None
    day = date.fromisoformat(description.crosswalk_date)
    return CrosswalkResult(date=day, moves=Crosswalk.from_csv(model / CROSSWALK, day, code_length).moves)


def carried_over(earlier: CrosswalkResult, learned: CrosswalkResult | None) -> CrosswalkResult:
    """The earlier table stands whole, so that a deleted row stays deleted. Later changes add other codes' moves."""
    if learned is None or learned.date <= earlier.date + _SAME_CHANGE:
        return earlier
    kept = [move.model_copy(update={"since": move.since or earlier.date}) for move in earlier.moves]
    decided = {(move.kind, move.system, move.code) for move in kept}
    later = [move for move in learned.moves if (move.since or learned.date) > earlier.date + _SAME_CHANGE]
    others = [move for move in later if (move.kind, move.system, move.code) not in decided]
    return CrosswalkResult(date=learned.date, moves=[*kept, *others])


def with_earlier_changes(latest: CrosswalkResult, changes: list[Change], pipeline: Pipeline) -> CrosswalkResult:
    """Each is learned from the months before the next."""
    days = sorted(change.date for change in changes if "coding" in change.kinds and change.date < latest.date)
    merged = latest
    for day, following in reversed(list(pairwise([*days, latest.date]))):
        if following > day + _SAME_CHANGE:
            merged = carried_over(pipeline.crosswalk(day, following - timedelta(days=1)), merged)
    return merged
