"""Recalibrating a model. Its level comes from whole years of prediction dates, since a season is no drift."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation.metrics import calibration_line
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.model import Model
from stablerisk.shared.days import date_of
from stablerisk.shared.stages.training import Recalibration

YEAR = 365
# With this many events the level is known to about 3%, and no earlier year is needed.
_ENOUGH_EVENTS = 1000
# An earlier year is pooled with the later ones unless their rates differ by this many standard errors.
_CLEAR_CHANGE = 2.0


def whole_years(dates: np.ndarray) -> int:
    """How many whole years the distinct, sorted dates cover, if each stands for the usual gap between two.

    >>> [whole_years(np.array(dates)) for dates in ([0], [0, 181], [0, 181, 365], [0, 90, 181], [0, 365])]
    [0, 1, 1, 0, 2]
    """
    if len(dates) < 2:
        return 0
    # Months differ in length, so a year may seem a few days short.
    return int((dates[-1] - dates[0] + np.median(np.diff(dates)) + 7) // YEAR)


@dataclass(frozen=True)
class _Labelled:
    logits: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    day: np.ndarray
    person: np.ndarray
    group: Group

    @classmethod
    def of(cls, model: Model, rows: Rows, group: Group) -> "_Labelled":
        person = pd.factorize(rows["subject_id"])[0]
        return cls(model.logits(rows), rows["label"], rows["fit_weight"].astype(float), rows["day"], person, group)

    def where(self, keep: np.ndarray) -> "_Labelled":
        return _Labelled(
            self.logits[keep], self.label[keep], self.weight[keep], self.day[keep], self.person[keep], self.group
        )

    @property
    def events(self) -> float:
        """Kish's effective number, by person: where horizons overlap, one event is the label of several rows."""
        by_person = np.bincount(self.person, self.label * self.weight)
        total, squares = self.group.sum([by_person.sum(), (by_person**2).sum()])
        return float(total**2 / squares) if squares else 0.0

    @property
    def months(self) -> np.ndarray:
        return np.asarray(self.day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12)

    def line(self, slope: bool) -> tuple[float, float]:
        return calibration_line(self.logits, self.label, self.weight, slope, self.group.sum)

    @property
    def offset(self) -> float:
        return self.line(slope=False)[0]


def _latest_years(rows: _Labelled) -> _Labelled:
    """The latest year, with the whole years before it that agree with it. All rows if they cover less than a year."""
    dates = rows.group.distinct(rows.day)
    years = whole_years(dates)
    if not years:
        return rows
    years_ago = (dates[-1] - rows.day) // YEAR
    kept = rows.where(years_ago == 0)
    for year in range(1, years):
        earlier = rows.where(years_ago == year)
        if kept.events >= _ENOUGH_EVENTS:
            break
        if kept.events and earlier.events:
            error = np.sqrt(1 / kept.events + 1 / earlier.events)
            if abs(kept.offset - earlier.offset) > _CLEAR_CHANGE * error:
                break
        kept = rows.where(years_ago <= year)
    return kept


def _season(before: _Labelled, months: np.ndarray) -> float:
    """How far the log odds in these months of the year, or the nearest that have rows, lie above a whole year's."""
    year = _latest_years(before)
    known = before.group.distinct(year.months)
    apart = np.abs((known[:, None] - months + 6) % 12 - 6)
    alike = year.where(np.isin(year.months, known[apart.argmin(axis=0)]))
    return alike.offset - year.offset if alike.events else 0.0


def recalibrate(model: Model, rows: Rows, group: Group, unseen: Rows | None = None) -> tuple[Model, Recalibration]:
    """With a new intercept from the labelled `rows`, and a new slope too if there are rows `unseen` by its loss.

    Overfitting barely moves a model's mean risk, so training rows can serve for the intercept.
    """
    slope = _latest_years(_Labelled.of(model, unseen, group)).line(slope=True)[1] if unseen is not None else 1.0
    # A slope that is not positive would reverse the ranking on the word of a few rows.
    model = model.recalibrated(0.0, slope if slope > 0 else 1.0)
    scored = _Labelled.of(model, rows, group)
    is_post_shift = rows["split"] == "adapt"
    before = scored.where(~is_post_shift)
    used = scored.where(is_post_shift)
    if used.events and before.events and not whole_years(group.distinct(used.day)):
        # What lasts of a shift shows against the same season before it.
        intercept = used.offset - _season(before, group.distinct(used.months))
    else:
        used = _latest_years(used if used.events else scored)
        intercept = used.offset
    first, last = map(date_of, group.distinct(used.day)[[0, -1]])
    how = Recalibration(first_date=first, last_date=last, slope=unseen is not None and slope > 0)
    return model.recalibrated(intercept, 1.0), how
