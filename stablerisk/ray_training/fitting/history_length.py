"""How far back a model may read: no further than the histories on which its risks were checked.

Histories grow from the day that the data begins. A model that had seen two visits for diabetes at most would take
next year's four for a far sicker patient, and its risks would creep away from the truth with no change in anyone.
"""

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.task import fitting_rows
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.training import Fit

_FEWEST_DAYS = 365
_MOST_DAYS = 120 * 365
# A few stray dates must not set the length.
_SHARE_THAT_MAY_BE_LONGER = 0.001
# A code is taken to be written only at the start of a record if so much of it lies in the record's first days.
_OPENING_DAYS = 90
_MOSTLY = 0.75
# Rarer codes say too little about how the source was recorded.
_COMMON_SHARE_OF_ROWS = 0.01
_FEWEST_ENTRIES = 50


def _has_codes_written_only_at_first(rows: Rows, group: Group) -> bool:
    """As a baseline survey has. To leave out the oldest visits would be to forget them for good."""
    histories = rows.histories
    used = rows.times_used().astype(float)
    is_opening = histories.days - histories.days[histories.first(histories.subjects)] < _OPENING_DAYS
    counts = pd.DataFrame({"ever": used @ histories.visits, "opening": (used * is_opening) @ histories.visits})
    by_code = counts.groupby([histories.codes[name].to_numpy() for name in ("kind", "system", "code")]).sum()
    total = group.merged(by_code, lambda first, second: first.add(second, fill_value=0))
    is_common = total.ever >= max(_COMMON_SHARE_OF_ROWS * group.sum(len(rows)), _FEWEST_ENTRIES)
    return bool((is_common & (total.opening > _MOSTLY * total.ever)).any())


def history_days_for(fit: Fit, rows: Rows, group: Group) -> int | None:
    """The longest history of a labelled fitting row, and at least a year. Only a landmark study serves later dates.

    The date that a retraining run judges on counts too, since it helps to set the level of the risks.
    """
    known = labelled(fitting_rows(rows, fit.train.only))
    if fit.design != "landmark" or _has_codes_written_only_at_first(known, group):
        return None
    lengths = known.history_days().clip(_FEWEST_DAYS, _MOST_DAYS)
    as_long = group.sum(np.bincount(lengths, minlength=_MOST_DAYS + 1))[::-1].cumsum()[::-1]
    is_common = as_long >= max(FEWEST_PEOPLE, _SHARE_THAT_MAY_BE_LONGER * as_long[0])
    return int(np.flatnonzero(is_common).max(initial=_FEWEST_DAYS))
