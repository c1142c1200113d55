"""How Lee, Yin and Zhang (2023) describe their cohorts and the shift in them."""

from datetime import date

import numpy as np
import pandas as pd

from stablerisk.pipeline import fitting
from stablerisk.pipeline.grid import Variant
from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes.parts import Finding, Shown
from stablerisk.recipes.tables import with_interval
from stablerisk.reporting import charts, small_counts
from stablerisk.reporting.pages import Exhibit
from stablerisk.shared.errors import InputError
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.drift import DriftResult
from stablerisk.shared.stages.evaluation import Estimate, GroupMetrics
from stablerisk.shared.storage import tables
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Shift

_TRAINED_TO_2013 = {
    "shift": {"date": "2014-01-01", "adapt_until": "2014-01-01"},
    "train.backbone": "gru",
    "train.method": "none",
    "train.baselines": False,
}


def _shift(pipeline: Pipeline) -> Shift:
    if pipeline.study.dated_shift is None:
        raise InputError("This recipe needs the date of the shift. Give shift.date.")
    return pipeline.study.dated_shift


def _split_statistics(fit: pd.Series) -> list[dict[str, object]]:
    count = small_counts.of_splits(fit.cohort, fit.result.metrics)
    return [
        {
            "outcome": fit.outcome,
            "window": fit.window,
            "split": split,
            "patients": count(found.rows),
            "cases": count(found.positives),
            "visits": count(more.visits),
            "visits a patient": f"{more.visits_a_row:.1f}",
            "codes a visit": f"{more.codes_a_visit:.2f}",
            "most codes a visit": more.most_codes_a_visit,
            "distinct codes": more.distinct_codes,
        }
        for split, found in fit.cohort.splits.items()
        if (more := fit.result.statistics.get(split)) and not is_small(found.subjects)
    ]


def cohort_statistics(fits: pd.DataFrame) -> pd.DataFrame:
    cohorts = fits.drop_duplicates(["outcome", "window"])
    return pd.DataFrame(line for _, fit in cohorts.iterrows() for line in _split_statistics(fit))


def _shares_by_year(year: pd.Series, groups: pd.Series, label: str) -> str:
    counts = pd.crosstab(year, groups)
    # A year's shares add up to 100, so one small group hides them all.
    counts = counts[[not is_small(*row) for row in counts.to_numpy()]]
    return charts.grouped_bars(100 * counts.div(counts.sum(axis=1), axis=0), None, label)


def _codes_that_moved(drift: DriftResult, shift_date: date) -> Exhibit:
    title = "Figure 3. The codes that moved most at the shift"
    change = min(drift.changes, key=lambda each: abs(each.date - shift_date), default=None)
    if change is None or not change.codes:
        return Exhibit(title, "No code was found to have moved abruptly.")
    counts = small_counts.monthly_codes(change)
    return Exhibit(title, pictures=(charts.code_trends(drift.months, drift.monthly_totals, counts, change.date),))


def population(pipeline: Pipeline) -> Shown:
    people = tables.read_frame(pipeline.cohort().folder / "cohort", ["prediction_date", "sex", "age"])
    year = pd.to_datetime(people.prediction_date).dt.year
    ages = pd.cut(people.age, [0, 45, 50, 55, 60, 200], right=False, labels=["<45", "45-49", "50-54", "55-59", "60+"])
    monthly = tables.read_frame(pipeline.drift().folder / "monthly")
    monthly = monthly.pivot_table("count", "month", "feature", fill_value=0)
    common = monthly[monthly.sum().nlargest(5).index].to_dict("list")
    trends = charts.code_trends([str(month)[:7] for month in monthly.index], monthly.sum(axis=1).to_list(), common)
    bars = (_shares_by_year(year, people.sex, "Sex (%)"), _shares_by_year(year, ages, "Age (%)"))
    yield Exhibit("Figure 2. Sex, age and the commonest codes", pictures=(*bars, trends))
    yield _codes_that_moved(pipeline.drift().result, _shift(pipeline).date)


def change_in_auroc(later: list[GroupMetrics], earlier: list[GroupMetrics]) -> Estimate:
    """Between two periods' means, with months weighted by their rows. No matched set spans two months, so the months'
    errors are independent, and the interval follows from their own.
    """
    if not later or not earlier:
        return Estimate(value=np.nan)
    aurocs = pd.DataFrame(month.metrics.auroc.model_dump() for month in later + earlier)
    later_rows, earlier_rows = (np.array([month.metrics.rows for month in period]) for period in (later, earlier))
    weights = np.concatenate([later_rows / later_rows.sum(), -earlier_rows / earlier_rows.sum()])
    change = weights @ aurocs.value
    margin = np.linalg.norm(weights * (aurocs.high - aurocs.low) / 2)
    return Estimate(value=change, low=change - margin, high=change + margin)


def decay(pipeline: Pipeline, outcomes: list[Variant]) -> Shown:
    shift = _shift(pipeline).date
    series = {}
    for names, outcome in outcomes:
        early = pipeline.about(with_overrides(pipeline.study, _TRAINED_TO_2013 | outcome))
        series[names["outcome"]] = fitting.train(early).result.by_month
    months = [month for each in series.values() for month in each]
    first = [month for month in months if month.group.startswith("2014")]
    before = [month for month in months if "2015" <= month.group < f"{shift:%Y-%m}"]
    after = [month for month in months if month.group >= f"{shift:%Y-%m}"]
    gradual = with_interval(change_in_auroc(before, first), "+.3f")
    sudden = with_interval(change_in_auroc(after, before), "+.3f")
    yield Finding("Trained to 2013: 2015 before the shift less 2014, AUROC", "a slow fall", gradual)
    yield Finding("Trained to 2013: after the shift less 2015 before it, AUROC", "a sharp fall", sudden)
    yield Exhibit(
        "Figure 5. AUROC by month",
        "The GRU, trained on prediction dates up to the end of 2013.",
        pictures=(charts.auroc_by_month(series, shift),),
    )
