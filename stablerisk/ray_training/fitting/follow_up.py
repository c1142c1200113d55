"""The chance of staying in follow-up, under proportional hazards. With equal hazards it is Kaplan-Meier's."""

import numpy as np

from stablerisk.ray_training.fitting.group import Group

# Above this hazard in one day, as at the end of a plan year, exp(-hazard) is too far from the chance of staying.
_STEEP = 0.02


class FollowUp:
    """For how many days each row was followed and whether it then left, with a baseline hazard for each key."""

    def __init__(self, days: np.ndarray, left: np.ndarray, keys: np.ndarray, group: Group) -> None:
        self.group = group
        self.days = days.astype(np.int64)
        self.left = left
        strata = group.distinct(keys)
        self.stratum = np.searchsorted(strata, keys)
        self.longest = max(group.gather(int(self.days.max(initial=0))))
        self.shape = len(strata), self.longest + 2
        # On one day, the outcome and death come before leaving, so such rows were last able to leave the day before.
        self.days_at_risk = self.days + self.left
        self.leavers = self._by_day(self.days, self.left.astype(float))

    def during(self, start: int, stop: int) -> "FollowUp":
        """Only the days from `start` up to `stop`."""
        left = self.left & (start <= self.days) & (self.days < stop)
        return FollowUp(np.clip(self.days - start, 0, stop - start), left, self.stratum, self.group)

    def _by_day(self, days: np.ndarray, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.stratum * self.shape[1] + days, values, self.shape[0] * self.shape[1])
        return np.asarray(self.group.sum(sums).reshape(self.shape))

    def _baseline(self, ratios: np.ndarray) -> np.ndarray:
        """[strata, days]: Breslow's hazard of leaving, for a row whose hazard ratio is 1."""
        ending = self._by_day(self.days_at_risk, ratios)
        at_risk = np.roll(ending[:, ::-1].cumsum(axis=1)[:, ::-1], -1, axis=1)
        return np.asarray(self.leavers / np.maximum(at_risk, 1e-300))

    def _accumulated(self, hazard: np.ndarray) -> np.ndarray:
        return np.asarray((hazard.cumsum(axis=1) - hazard)[self.stratum, self.days_at_risk])

    def loss(self, log_ratios: np.ndarray) -> tuple[float, np.ndarray]:
        """This worker's part of Cox's partial likelihood, negated, and its slope for each row."""
        ratios = np.exp(log_ratios.clip(-30, 30))
        hazard = self._baseline(ratios)
        own = hazard[self.stratum, self.days][self.left] * ratios[self.left]
        return -np.log(own).sum(), ratios * self._accumulated(hazard) - self.left

    def log_staying(self, log_ratios: np.ndarray) -> np.ndarray:
        """The log of each row's chance of being followed for as long as it was."""
        ratios = np.exp(log_ratios)
        hazard = self._baseline(ratios)
        steep = hazard * ratios.max(initial=0) > _STEEP
        staying = -ratios * self._accumulated(hazard * ~steep)
        for stratum in np.flatnonzero(steep.any(axis=1)):
            rows = np.flatnonzero(self.stratum == stratum)
            for day in np.flatnonzero(steep[stratum]):
                rows = rows[self.days_at_risk[rows] > day]
                staying[rows] += np.log1p(-np.minimum(hazard[stratum, day] * ratios[rows], 0.999))
        return np.asarray(staying)
