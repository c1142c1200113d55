"""What the Ray stages say about a model's predictions, and about the rows that it was given."""

from datetime import date
from typing import Self

import numpy as np

from stablerisk.shared.stages.base import Result


class Estimate(Result):
    """With its 95% interval, if one was computed."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_resamples(cls, values: np.ndarray) -> Self:
        """From the figure itself, followed by its value in each bootstrap resample."""
        resamples = values[1:][np.isfinite(values[1:])]
        low, high = np.quantile(resamples, [0.025, 0.975]) if len(resamples) else (None, None)
        return cls(value=values[0], low=low, high=high)

    @property
    def error(self) -> float:
        """The standard error that the 95% interval stands for."""
        return ((self.high or 0) - (self.low or 0)) / 3.92


class Figures(Result):
    def as_json(self) -> dict[str, float]:
        """As the commands print it: `auroc`, `auroc_low`, `auroc_high`, and no key for what was not computed."""
        flat: dict[str, float | None] = {}
        for name, figure in self:
            if isinstance(figure, Estimate):
                flat |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
            else:
                flat[name] = figure
        return {name: value for name, value in flat.items() if value is not None}


class Metrics(Figures):
    rows: int
    positives: int
    # Where subjects share prediction dates, `auroc` compares them within a date and `auroc_pooled` across dates too.
    auroc: Estimate
    auroc_pooled: Estimate
    auprc: Estimate
    accuracy: Estimate
    precision: Estimate
    recall: Estimate
    brier: Estimate
    log_loss: Estimate
    observed: float
    predicted: float
    calibration_intercept: float
    calibration_slope: float
    # Of a survival model.
    c_index: float | None = None
    integrated_brier: float | None = None


class Lead(Figures):
    """One model's metrics less another's, on the same resamples."""

    auroc: Estimate
    auprc: Estimate
    brier: Estimate
    log_loss: Estimate


class OutcomeDrift(Figures):
    """`test_post` less `test_pre`."""

    observed: Estimate
    calibration_intercept: Estimate
    calibration_slope: Estimate


class GroupMetrics(Result):
    """A group is listed only if it, and all unlisted rows together, have enough people of each class."""

    group: str
    metrics: Metrics


class CalibrationBin(Result):
    """Bins are merged until each has enough people of each class."""

    predicted: float
    observed: float


class DecisionCurve(Result):
    thresholds: list[float]
    model: list[float]
    everyone: list[float]


class Baseline(Result):
    metrics: Metrics
    lead: Lead


class AtCapacity(Figures):
    """If the riskiest `share` of patients are flagged: on each date, where they share dates."""

    share: float
    ppv: Estimate
    sensitivity: Estimate
    # The cases found or missed, or the false alarms, are 1 to 10 people, so no page may show these figures.
    few_people: bool


class Ranking(Figures):
    """The figures that a score has even if it is no probability. The last two are at capacity."""

    auroc: Estimate
    auprc: Estimate
    ppv: Estimate
    sensitivity: Estimate


class Paired(Result):
    """On the same rows and the same resamples. `lead` is the model's figure less the score's."""

    model: Ranking
    score: Ranking
    lead: Ranking
    few_people: bool
    few_people_at_capacity: bool


class ScoreComparison(Result):
    rows: int
    rows_without: int
    few_people_without: bool
    # None unless the rows that have the score are of both classes.
    paired: Paired | None


class Subgroup(Figures):
    """A figure that rests on a few people, or would give them by subtraction, is None."""

    # None for the groups that are too small to show alone, taken together.
    group: str | None
    name: str
    rows: int | None
    metrics: Metrics | None
    observed_over_expected: Estimate | None
    # Both at the capacity of all groups together.
    flag_rate: Estimate | None
    sensitivity: Estimate | None


class TestDetails(Result):
    observed_over_predicted: Estimate
    calibration: list[CalibrationBin]
    decision_curve: DecisionCurve
    # Precision and recall, less the figures at capacity, would give 1 to 10 people.
    few_people_at_threshold: bool
    capacity: AtCapacity
    comparisons: dict[str, ScoreComparison]
    groups: dict[str, list[Subgroup]]
    baselines: dict[str, Baseline]


class SplitStatistics(Result):
    visits: int
    visits_a_row: float
    codes_a_visit: float
    most_codes_a_visit: int
    distinct_codes: int
    mean_age: float | None
    women: int
    unseen_share: float
    # The first days of the months of its first and last labelled rows.
    labelled_months: tuple[date, date] | None = None


class CodeShift(Result):
    """The training rows' commonest codes, against post-shift rows that no weight was fitted on."""

    features: list[str]
    descriptions: list[str]
    # By `train`, `weighted`, `held_out` and `test_post`. A share that rests on a few people is 0.
    shares: dict[str, list[float]]
    gap_closed: dict[str, float]
    effective_share: float
    weighted_rows: int
    # A histogram, in which a small count is 0.
    weight_edges: list[float]
    weight_counts: list[int]
