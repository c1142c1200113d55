"""The statistics of drift, on a small table of counts: months by features."""

import numpy as np
import pandas as pd
import scipy

WINDOW_MONTHS = 3
MIN_MONTHS = 12
MIN_COUNT = 20
# In robust standard deviations above the other months.
ALARM = 5.0
FALSE_DISCOVERY_RATE = 0.05
_CLEAR_SEASON_Z = 4.0


def share_z(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each feature, the z score of the change in its share of all codes; NaN if it is too rare to tell."""
    totals = np.array([max(before.sum(), 1), max(after.sum(), 1)])
    change = np.sqrt((after + 0.375) / totals[1]) - np.sqrt((before + 0.375) / totals[0])
    enough = (before + after) * totals.min() / totals.sum() >= MIN_COUNT / 2
    return np.asarray(np.where(enough, 2 * change / np.sqrt((1 / totals).sum()), np.nan))


def _windows(counts: np.ndarray, month: int) -> tuple[np.ndarray, np.ndarray]:
    return counts[max(month - WINDOW_MONTHS, 0) : month].sum(axis=0), counts[month : month + WINDOW_MONTHS].sum(axis=0)


def busy_months(monthly: pd.DataFrame) -> pd.DataFrame:
    """Without the thin months at either end, where a data set's stray dates and late claims are."""
    totals = monthly.sum(axis=1)
    busy = totals.index[totals >= np.median(np.repeat(totals, np.ceil(totals / totals.max() * 20).astype(int))) / 10]
    return monthly.loc[busy.min() : busy.max()]


def less_season(z: pd.DataFrame) -> pd.DataFrame:
    """Each month's steps, less what the same month of the other years clearly has in common. It takes two of them."""
    adjusted = z.copy()
    for month in z.index:
        others = z[(z.index.month == month.month) & (z.index != month)].fillna(0).to_numpy()
        if len(others) >= 2:
            # The part that a majority shares, so that another year's change is no season.
            ordered = np.sort(others, axis=0)
            usual = np.clip(0, ordered[(len(others) - 1) // 2], ordered[len(others) // 2])
            adjusted.loc[month] -= np.where(np.abs(usual) > _CLEAR_SEASON_Z, usual, 0)
    return adjusted


def _by_usual_step(z: pd.DataFrame) -> pd.DataFrame:
    """A code with a trend or a season moves every month, so each code is measured by its own usual step."""
    return z / (z.fillna(0).abs().quantile(0.75) / scipy.stats.halfnorm.ppf(0.75)).clip(lower=1)


def _standing(logs: pd.Series, centre: float, least_spread: pd.Series | float) -> pd.Series:
    spread = scipy.stats.median_abs_deviation(logs, scale="normal", nan_policy="omit")
    return (logs - centre) / np.maximum(spread, least_spread)


def yearly_jumps(monthly: pd.DataFrame) -> pd.Series:
    """The log of how much more the three months from each differ from a year earlier than the three before it did."""
    counts = monthly.to_numpy(float)
    jumps = {}
    for month in range(12 + WINDOW_MONTHS, len(counts)):
        sides = map(share_z, _windows(counts, month - 12), _windows(counts, month))
        before, after = (np.nansum(z**2) / max(np.isfinite(z).sum(), 1) for z in sides)
        jumps[monthly.index[month]] = np.log(max(after, 1) / max(before, 1))
    return pd.Series(jumps, dtype=float).reindex(monthly.index[1:])


class Scan:
    """Each month's step: how far the three months from it differ from the three before it.

    Trends, seasons and patients' own repeats raise every month's step, so a month is judged against the others.
    """

    def __init__(self, monthly: pd.DataFrame) -> None:
        self.monthly = monthly
        counts = monthly.to_numpy(float)
        z = pd.DataFrame([share_z(*_windows(counts, month)) for month in range(1, len(counts))], monthly.index[1:])
        self.z = _by_usual_step(z)
        self.unseasonal = _by_usual_step(less_season(z))
        self.steps = (self.z**2).mean(axis=1).fillna(1.0).clip(lower=1e-6)
        self.dispersion = max(float(self.steps.median()), 1.0)
        logs = np.log(self.steps)
        # A mean of k squared z scores varies at least this much by chance.
        by_chance = np.sqrt(2 / self.z.notna().sum(axis=1).clip(lower=1))
        scores = _standing(logs, max(logs.median(), np.log(0.5)), by_chance)
        # A yearly file makes some months' steps large in every year, and hides a change among them. A lesser step
        # counts where the same months of the year before bear it out.
        jumps = yearly_jumps(monthly)
        yearly = _standing(jumps, 0, by_chance * np.sqrt(2)) if jumps.count() >= MIN_MONTHS else jumps * np.nan
        self.borne_out = np.minimum(2 * scores, yearly)
        self.scores = np.fmax(scores, self.borne_out)

    def _recurs_yearly(self, month: pd.Period) -> bool:
        others = [other for other in (month - 12, month + 12) if other in self.z.index]
        return any(self.z.loc[month].corr(self.z.loc[other]) > 0.7 for other in others)

    def changes(self) -> list[pd.Period]:
        """The first month after each change, strongest first."""
        found: list[pd.Period] = []
        for month in self.steps.sort_values(ascending=False, kind="stable").index:
            apart = all(abs((month - other).n) > WINDOW_MONTHS for other in found)
            if (
                self.scores[month] > ALARM
                and apart
                and (self.borne_out[month] > ALARM or not self._recurs_yearly(month))
            ):
                found.append(month)
        return found

    def changed_codes(self, month: pd.Period) -> pd.DataFrame:
        """The features that moved in that month, by Benjamini-Hochberg, allowing for the usual month's spread."""
        before, after = _windows(self.monthly.to_numpy(float), self.monthly.index.get_loc(month))
        z = self.unseasonal.loc[month].to_numpy() / np.sqrt(self.dispersion)
        table = pd.DataFrame({"feature": self.monthly.columns, "before": before, "after": after, "z": z}).dropna()
        table["q"] = scipy.stats.false_discovery_control(2 * scipy.stats.norm.sf(table.z.abs()))
        table["ratio"] = (table.after + 0.5) / (table.before + 0.5) * before.sum() / after.sum()
        kinds = [table.ratio < 0.05, table.ratio < 1, table.ratio <= 20]
        table["change"] = np.select(kinds, ["vanished", "fell", "rose"], "appeared")
        return table[table.q < FALSE_DISCOVERY_RATE].sort_values("z", key=abs, ascending=False)


def within_and_between(counts: pd.DataFrame) -> tuple[float, float]:
    """A change split in two: among subjects seen on both sides, and from who came and went. Mean squared z of each.

    `counts` has features as rows and (after, stayer) as columns.
    """

    def side(after: bool, stayers_only: bool) -> np.ndarray:
        columns = [(after, stayer) for stayer in (True, False)[: 2 - stayers_only] if (after, stayer) in counts]
        return np.asarray(counts[columns].sum(axis=1).to_numpy(float))

    def roots(found: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt((found + 0.375) / max(found.sum(), 1)))

    within = share_z(side(False, True), side(True, True))
    turnover = (roots(side(True, False)) - roots(side(True, True))) - (
        roots(side(False, False)) - roots(side(False, True))
    )
    between = 2 * turnover / np.sqrt(1 / max(side(False, False).sum(), 1) + 1 / max(side(True, False).sum(), 1))
    common = ~np.isnan(within)
    return (float(np.mean(within[common] ** 2)), float(np.mean(between[common] ** 2))) if common.any() else (0.0, 0.0)
