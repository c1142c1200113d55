"""A coder's edits to the crosswalk of the model in service go on to its challengers."""

from datetime import date, timedelta

from upath import UPath

from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.stages.drift import CrosswalkResult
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


def carried_over(edited: CrosswalkResult, learned: CrosswalkResult | None) -> CrosswalkResult:
    """The edited table stands whole, so that a deleted row stays deleted. A later change adds other codes' moves."""
    if learned is None or learned.date <= edited.date + _SAME_CHANGE:
        return edited
    decided = {(move.kind, move.system, move.code) for move in edited.moves}
    others = [move for move in learned.moves if (move.kind, move.system, move.code) not in decided]
    return CrosswalkResult(date=learned.date, moves=[*edited.moves, *others])
