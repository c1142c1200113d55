"""Half a year of follow-up as weighted binary rows, whether or not their horizons have ended.

The weights give each month's rows the rate that a model expects of them over a whole horizon. The rows then say who
gets the outcome and nothing of how many do, so no season, late claim or short follow-up can move a model's level.
"""

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation.metrics import calibration_line
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.paired import improvement_z
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.monitoring.tally import days_at_risk, days_within, months_of

WINDOW_DAYS = 183


def stand_in_weights(hazard: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """For a row without the outcome, what turns its odds over a share of the horizon into its odds over all of it.

    `hazard` is that of the whole horizon.

    >>> stand_in_weights(np.array([0.01, 0.01, 1.0]), np.array([1, 0.5, 0.5])).round(2).tolist()
    [1.0, 0.5, 0.38]
    """
    return np.asarray(np.expm1(hazard * exposure) / np.expm1(hazard))


def in_window(rows: Rows, model: Model, last_day: int, group: Group, known: str = "") -> Rows:
    """The rows at risk in the window that ends on `last_day`, as the columns under the prefix `known` show them."""
    first_day = last_day - WINDOW_DAYS + 1
    event = rows.table[f"{known}event"]
    end = rows["day"] + days_at_risk(rows["day"], rows[f"{known}days"], event, model.horizon_days, last_day)
    rows = rows.assign(
        exposure=days_within(rows["day"], end, first_day, last_day) / model.horizon_days,
        label=((event == "outcome") & (end <= last_day)).astype(np.float32),
        month=months_of(rows["day"]),
    )
    rows = rows.where(rows["exposure"] > 0)
    hazard = np.logaddexp(0, model.logits(rows).astype(float))
    months = group.distinct(rows["month"])
    month = months.searchsorted(rows["month"])
    observed, expected = group.sum(
        [np.bincount(month, each, len(months)) for each in (rows["label"], hazard * rows["exposure"])]
    )
    weight = np.where(rows["label"], 1, stand_in_weights(hazard, rows["exposure"] * (observed / expected)[month]))
    as_matured = {"fit_event": np.where(rows["label"], "outcome", "none"), "fit_days": model.horizon_days}
    return rows.assign(fit_weight=weight, **as_matured).where(weight > 0)


def cases_in(rows: Rows, group: Group) -> int:
    return int(group.sum(pd.unique(rows["subject_id"][rows["label"] == 1]).size))


def _at_each_month_s_level(model: Model, rows: Rows, group: Group) -> np.ndarray:
    logits = model.logits(rows).astype(float)
    for month in group.distinct(rows["month"]):
        own = rows["month"] == month
        logits[own] += calibration_line(logits[own], rows["label"][own], rows["fit_weight"][own], False, group.sum)[0]
    return logits


def lead(new: Model, old: Model, rows: Rows, group: Group) -> float:
    """How much better `new` tells who gets the outcome, in standard errors of the log loss. Neither's level counts."""
    old_logits, new_logits = (_at_each_month_s_level(each, rows, group) for each in (old, new))
    return improvement_z(rows, old_logits, new_logits, group)
