"""Censoring that depends on the record: a proportional-hazards model of leaving, on top of the Kaplan-Meier weights.

Someone who leaves has a label only if the outcome came first. Unless the stayers who resemble them make up for them,
whatever predicts leaving looks like a risk factor.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.follow_up import FollowUp
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.ray_training.fitting.ridge import ridge
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.ragged import LAST_DAY
from stablerisk.shared.study.model import FITTING_BELOW
from stablerisk.shared.study.settings import Features

_FEWEST_LEAVERS = 30
# Only inputs whose score test is this clear enter the model, so a light penalty is enough and barely shrinks them.
_CLEAR_Z = 3.5
_PENALTY = 2.0
# The model is kept if it raises the validation rows' log likelihood by this much.
_CLEAR_GAIN = 2.0
# A stayer who was all but sure to leave must not outweigh the cohort.
_LARGEST_FACTOR = 20.0
# A record says less about leaving as it ages, so each period of a long horizon has hazard ratios of its own.
_PERIOD_DAYS = 182
_MOST_PERIODS = 6


def _follow_up(rows: Rows, prefix: str, shared_dates: bool, group: Group) -> FollowUp:
    """As the columns under `prefix` know it, in the strata of the cohort's own weights."""
    keys = 2 * rows["day"].astype(np.int64) * shared_dates + (rows["split_hash"] < FITTING_BELOW)
    return FollowUp(rows[f"{prefix}days"], rows[f"{prefix}event"] == "censored", keys, group)


def _was_followed(rows: Rows, prefix: str) -> np.ndarray:
    """Whoever left on the row's own date could show no outcome, and so biases nothing and needs no stand-in."""
    has_ending = rows.table[f"{prefix}weight"].notna() & rows.table[f"{prefix}event"].notna()
    return has_ending.to_numpy() & (rows[f"{prefix}days"] > 0)


def _design(vocabulary: Vocabulary, rows: Rows) -> sparse.csr_array:
    examples = vocabulary.encode(rows)
    return sparse.hstack([examples.counts.minimum(1), design_matrix(examples, vocabulary.shape)], format="csr")


@dataclass(frozen=True)
class LeavingModel:
    vocabulary: Vocabulary
    columns: np.ndarray
    coefficients: np.ndarray
    # For each period of follow-up, by its first day and the day after its last.
    by_period: dict[tuple[int, int], np.ndarray]

    def inputs(self, rows: Rows) -> sparse.csr_array:
        return _design(self.vocabulary, rows)[:, self.columns]

    def log_staying(self, inputs: sparse.csr_array, followed: FollowUp) -> np.ndarray:
        periods = self.by_period.items()
        return np.sum([followed.during(*period).log_staying(inputs @ slopes) for period, slopes in periods], axis=0)


def _periods(longest: int) -> list[tuple[int, int]]:
    """The last period is open-ended.

    >>> _periods(365)
    [(0, 182), (182, 4194303)]
    """
    count = min(max(round(longest / _PERIOD_DAYS), 1), _MOST_PERIODS)
    return list(pairwise([*(longest * number // count for number in range(count)), LAST_DAY]))


def _score_tests(design: sparse.csr_array, excess: np.ndarray, expected: np.ndarray, group: Group) -> np.ndarray:
    """For each column alone, the z of its going with more leavers than were expected."""
    first, second, score = group.sum([expected @ design, expected @ design.power(2), excess @ design])
    # The 1 keeps a rare code with one or two leavers from passing.
    return np.asarray(score / np.sqrt(np.maximum(second - first**2 / group.sum(expected.sum()), 0) + 1))


def fit_leaving_model(
    rows: Rows, features: Features, crosswalk: Crosswalk | None, shared_dates: bool, group: Group
) -> LeavingModel | None:
    """From what fitting may know. None if the record does not clearly say who leaves."""
    known = _was_followed(rows, "fit_")
    stops = (rows["split"] == "valid") | rows["held_out"].astype(bool)
    train = rows.where(known & rows.table.split.isin(["train", "adapt"]) & ~stops)
    valid = rows.where(known & stops)
    if group.sum((train["fit_event"] == "censored").sum()) < _FEWEST_LEAVERS or not group.sum(len(valid)):
        return None
    vocabulary = learn_vocabulary([train], features, crosswalk, group)
    design = _design(vocabulary, train)
    followed = _follow_up(train, "fit_", shared_dates, group)
    slopes = followed.loss(np.zeros(len(train)))[1]
    expected = slopes + followed.left
    columns = np.flatnonzero(np.abs(_score_tests(design, -slopes, expected, group)) > _CLEAR_Z)
    if not len(columns):
        return None
    inputs = design[:, columns]
    origin = np.zeros(len(columns) + 1)
    overall = ridge(inputs, followed.loss, expected, _PENALTY, origin, origin, group)
    checked = _follow_up(valid, "fit_", shared_dates, group)
    log_ratios = _design(vocabulary, valid)[:, columns] @ overall[:-1]
    if group.sum(checked.loss(np.zeros(len(valid)))[0] - checked.loss(log_ratios)[0]) <= _CLEAR_GAIN:
        return None
    periods = _periods(followed.longest)
    by_period = {
        period: ridge(inputs, followed.during(*period).loss, expected / len(periods), _PENALTY, overall, overall, group)
        for period in periods
    }
    return LeavingModel(vocabulary, columns, overall[:-1], {period: each[:-1] for period, each in by_period.items()})


def reweighted(rows: Rows, model: LeavingModel, shared_dates: bool, group: Group) -> Rows:
    """With `weight` and `fit_weight` the inverse of each row's own chance of staying, and not of its stratum's."""
    inputs = model.inputs(rows)
    weights = {}
    for prefix in ("", "fit_"):
        weight = rows[f"{prefix}weight"].astype(float)
        matured = _was_followed(rows, prefix)
        followed = _follow_up(rows.where(matured), prefix, shared_dates, group)
        log_factor = followed.log_staying(np.zeros(matured.sum())) - model.log_staying(inputs[matured], followed)
        weight[matured] *= np.exp(np.minimum(log_factor, np.log(_LARGEST_FACTOR)))
        weights[f"{prefix}weight"] = weight
    return rows.assign(**weights, leaving_log_ratio=inputs @ model.coefficients)


def weighted_for_leaving(rows: Rows, features: Features, shared_dates: bool, group: Group) -> Rows:
    """Reweighted, if the record clearly says who leaves."""
    model = fit_leaving_model(rows, features, None, shared_dates, group)
    return reweighted(rows, model, shared_dates, group) if model else rows
