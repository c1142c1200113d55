"""The present level of observed over expected events, and whether it is beyond chance.

The months' counts are a quasi-Poisson regression: log(expected) + a season + a level that moves in steps. The season
has a prior, so with no earlier year to go by only a change that no usual season could explain stands out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

# No model's level is known better than this, nor than its events allow, so a smaller error is not tested for.
_TOLERANCE = np.log(1.05)
# Set so that three years of monthly looks raise under 5% of false alarms; benchmarks/alerts.py measures it.
_ALARM_Z = 3.3
_STEP_Z = 3.5
_MOST_STEPS = 6
# Working days and the weather move a month's count, however many patients there are.
_MONTH_TO_MONTH = 0.03
# As multiples of a season of about 20% either way. Only two years can show that there is next to none.
_SEASON_SIZES = (1.0, 4.0, 0.25)
_VAGUE = 0.05
_FIXED = 1e9


def _season_basis() -> np.ndarray:
    """[month of the year, 11]: mostly smooth, and summing to 0 over the year."""
    apart = np.subtract.outer(np.arange(12), np.arange(12))
    covariance = 0.25**2 * np.exp(-2 * np.sin(np.pi * apart / 12) ** 2) + 0.06**2 * np.eye(12)
    centre = np.eye(12) - 1 / 12
    values, vectors = np.linalg.eigh(centre @ covariance @ centre)
    return np.asarray(vectors[:, 1:] * np.sqrt(values[1:]))


_SEASON = _season_basis()


@dataclass(frozen=True)
class Series:
    """Counts of independent events, by months from January 1970."""

    month: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    # The variance of log(expected).
    doubt: np.ndarray

    def where(self, keep: np.ndarray) -> "Series":
        return Series(self.month[keep], self.observed[keep], self.expected[keep], self.doubt[keep])


class Found(NamedTuple):
    since: int
    log_ratio: float
    error: float
    is_off: bool
    # For January to December, with a mean of 1.
    season: np.ndarray


class _Fits(NamedTuple):
    """An entry for each set of steps. `level` is the log ratio after the last step, over a whole year."""

    level: np.ndarray
    error: np.ndarray
    season: np.ndarray
    means: np.ndarray
    # The penalised deviance, and with Laplace's term -2 log(evidence).
    deviance: np.ndarray
    evidence: np.ndarray


@dataclass(frozen=True)
class _Regression:
    series: Series
    weight: np.ndarray
    season_size: float = 1.0

    def fit(self, steps: Sequence[Sequence[int]], held_at: np.ndarray | None = None) -> _Fits:
        """Newton's method, for every set of steps at once. With `held_at`, the last level is fixed."""
        series = self.series
        basis = self.season_size * _SEASON
        earlier = series.month[None, :, None] < np.array(steps, int)[:, None, :]
        shared = np.column_stack([np.ones(len(series.month)), basis[series.month % 12]])
        design = np.concatenate([np.broadcast_to(shared, (len(steps), *shared.shape)), earlier], axis=2)
        precision = np.array([_VAGUE if held_at is None else _FIXED, *np.ones(11), *np.full(earlier.shape[2], _VAGUE)])
        prior = np.zeros((len(steps), len(precision)))
        prior[:, 0] = 0 if held_at is None else held_at
        values = prior.copy()
        for _ in range(40):
            means = series.expected * np.exp(np.einsum("smk,sk->sm", design, values))
            slope = np.einsum("smk,sm->sk", design, self.weight * (series.observed - means))
            curvature = (design.transpose(0, 2, 1) * (self.weight * means)[:, None]) @ design + np.diag(precision)
            step = np.linalg.solve(curvature, (slope - precision * (values - prior))[..., None])[..., 0]
            longest = np.abs(design @ step[..., None]).max(axis=1)
            if longest.max() < 1e-4:
                break
            values += step / np.maximum(longest, 1)
        losses = means - series.observed * np.log(means)
        deviance = 2 * losses @ self.weight + (values - prior) ** 2 @ precision
        season = np.exp(values[:, 1:12] @ basis.T)
        return _Fits(
            level=values[:, 0] + np.log(season.mean(axis=1)),
            error=np.sqrt(np.linalg.inv(curvature)[:, 0, 0]),
            season=season / season.mean(axis=1, keepdims=True),
            means=means,
            deviance=deviance,
            evidence=deviance + np.linalg.slogdet(curvature)[1],
        )

    def clear_steps(self, known: list[int]) -> list[int]:
        """So that an earlier change is not taken for a season."""
        steps = list(known)
        for _ in range(_MOST_STEPS):
            others = [month for month in self.series.month[1:] if month not in steps]
            if not others:
                break
            gains = self.fit([steps]).deviance - self.fit([[*steps, month] for month in others]).deviance
            if gains.max() < _STEP_Z**2:
                break
            steps.append(others[gains.argmax()])
        return steps

    def suited_to(self, steps: list[int]) -> "_Regression":
        """With the size of season that the counts bear out, and their spread if it is clearly more than Poisson's."""
        months = len(self.series.month)
        sizes = [replace(self, season_size=size) for size in _SEASON_SIZES[: 3 if months >= 24 else 2]]
        best = min(sizes, key=lambda each: each.fit([steps]).evidence[0])
        means = best.fit([steps]).means[0]
        pearson = best.weight @ ((self.series.observed - means) ** 2 / means)
        freedom = months - len(steps) - 6
        if freedom > 0 and pearson > chi2.ppf(0.95, freedom):
            return replace(best, weight=best.weight * freedom / pearson)
        return best

    def levels(self, steps: Sequence[Sequence[int]]) -> list[tuple[float, Found]]:
        """Each with its deviance. The test is the likelihood ratio against the nearest tolerated level."""
        fits = self.fit(steps)
        tolerance = max(_TOLERANCE, 2 / np.sqrt(self.series.expected.sum() + 1))
        tolerated = np.clip(fits.level, -tolerance, tolerance) + np.log(fits.season).mean(axis=1)
        is_off = self.fit(steps, tolerated).deviance - fits.deviance > _ALARM_Z**2
        since = [int(max(each, default=self.series.month[0])) for each in steps]
        found = map(Found, since, fits.level.tolist(), fits.error.tolist(), is_off.tolist(), fits.season)
        return list(zip(fits.deviance, found, strict=True))


def present_level(series: Series, known_step: int | None = None) -> Found:
    """Of the windows up to the last month that are off, the one that fits best; else the longest with no clear step.

    No window is longer than a year, or begins before the `known_step`.

    >>> months = np.arange(36)
    >>> found = present_level(Series(months, np.where(months < 33, 200, 300), np.full(36, 200.0), np.zeros(36)))
    >>> found.since, found.is_off, round(float(np.exp(found.log_ratio)), 1)
    (33, True, 1.5)
    """
    month = series.month
    usual = series.expected * max(series.observed.sum(), 1) / series.expected.sum()
    regression = _Regression(series, 1 / (1 + usual * (series.doubt + _MONTH_TO_MONTH**2)))
    known = [known_step] if known_step is not None and month[0] < known_step <= month[-1] else []
    regression = regression.suited_to(regression.clear_steps(known))
    steps = regression.clear_steps(known)
    year_began = month[-1] - 11
    if max(steps, default=month[0]) < year_began and len(month) >= 18:
        steps.append(year_began)
    ((deviance, longest),) = regression.levels([steps])
    later = month[month > longest.since]
    shorter = regression.levels([[*steps, each] for each in later]) if len(later) else []
    # One more step fits better by chance alone.
    off = [each for each in [(deviance - 2, longest), *shorter] if each[1].is_off]
    return min(off, key=lambda each: each[0])[1] if off else longest
