"""How far back a model may read: no further than the histories on which its risks were checked.

Histories grow from the day that the data begins. A model that had seen two visits for diabetes at most would take
next year's four for a far sicker patient, and its risks would creep away from the truth with no change in anyone.
"""

import numpy as np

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


def history_days_for(fit: Fit, rows: Rows, group: Group) -> int | None:
    """The longest history of a labelled fitting row, and at least a year. Only a landmark study serves later dates.

    The date that a retraining run judges on counts too, since it helps to set the level of the risks.
    """
    if fit.design != "landmark":
        return None
    lengths = labelled(fitting_rows(rows, fit.train.only)).history_days().clip(_FEWEST_DAYS, _MOST_DAYS)
    as_long = group.sum(np.bincount(lengths, minlength=_MOST_DAYS + 1))[::-1].cumsum()[::-1]
    is_common = as_long >= max(FEWEST_PEOPLE, _SHARE_THAT_MAY_BE_LONGER * as_long[0])
    return int(np.flatnonzero(is_common).max(initial=_FEWEST_DAYS))
