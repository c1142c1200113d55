"""The tables and figures of Lee, Yin and Zhang (2023)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from stablerisk.pipeline import fitting, grid_statistics
from stablerisk.pipeline.grid import Variant, crossed, fit_grid
from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes.tables import axis, choices, mean_and_sd, split_statistics
from stablerisk.reporting import charts
from stablerisk.reporting.pages import Exhibit
from stablerisk.shared.privacy import is_small
from stablerisk.shared.storage import tables
from stablerisk.shared.study.file import with_overrides

TITLE = "Stable clinical risk prediction against distribution shift"
# Exact matching needs the paper's million patients to find its controls.
QUICK = {"cohort.design.coarsen": {"birth_year": 10, "visits": 5}, "train.hidden": 32}
BACKBONES = ("lstm", "gru", "dipole", "retain", "concare", "stagenet")
OUTCOMES = axis("outcome", "cohort.outcome", ("heart_failure", "stroke"))
BASIC_AND_WEIGHTED = choices("method", {"Basic": {"train.method": "none"}, "Weighted": {"train.method": "reweight"}})
Fit = Callable[[list[Variant]], pd.DataFrame]


def simulation(quick: bool) -> dict[str, Any]:
    return {"patients": 60_000 if quick else 1_178_997, "shifts": ("population", "coding"), "format": "parquet"}


def _windows(*days: int) -> list[Variant]:
    return axis("window", "cohort.design.window_days", days)


def _backbones(*names: str) -> list[Variant]:
    return axis("backbone", "train.backbone", names)


def _main_tables(fit: Fit, quick: bool) -> tuple[pd.DataFrame, list[Exhibit]]:
    grid = crossed(_backbones(*BACKBONES), BASIC_AND_WEIGHTED, OUTCOMES, _windows(360, 180, 90))
    fits = fit([cell for cell in grid if not quick or cell[0]["window"] == 180 or cell[0]["backbone"] == "gru"])
    statistics = []
    results = []
    for number, (outcome, rows) in enumerate(fits.groupby("outcome", sort=False), start=1):
        firsts = [cell for _, cell in rows.drop_duplicates("window").iterrows()]
        lines = [line for cell in firsts for line in split_statistics(cell)]
        statistics.append(Exhibit(f"Table {number}. Statistics, {outcome}", table=pd.DataFrame(lines)))
        table = mean_and_sd(rows, ["backbone", "method"], ["auprc", "accuracy", "auroc"], "window")
        results.append(
            Exhibit(f"Table {number + 2}. Basic against Weighted on the post-shift test set, {outcome}", table=table)
        )
    gains = grid_statistics.differences(fits, ["outcome", "window", "backbone", "method"], ["method"], "auprc")
    note = f"Weighted is ahead in {(gains.difference > 0).sum()} of {len(gains)} cells. "
    note += f"Its mean gain is {gains.difference.mean():+.4f}."
    return fits, [
        *statistics,
        *results,
        Exhibit("Gains. AUPRC of Weighted less Basic", note, gains.drop(columns=["varied", "against"])),
    ]


def _other_methods(fit: Fit, windows: list[Variant]) -> list[Exhibit]:
    others = {"AdaDiag": {"train.method": "adadiag", "train.backbone": "transformer"}, "DG": {"train.method": "dg"}}
    methods = [BASIC_AND_WEIGHTED[0], *choices("method", others), BASIC_AND_WEIGHTED[1]]
    fits = fit(crossed(_backbones("dipole"), methods, OUTCOMES, windows))
    axes = ["outcome", "window", "method"]
    top_two = grid_statistics.differences(fits[fits.method.isin(["DG", "Weighted"])], axes, ["method"], "auprc")
    return [
        Exhibit(
            "Table 5. Against DG and AdaDiag",
            "Dipole, but a transformer for AdaDiag.",
            mean_and_sd(fits, ["outcome", "method"], ["auprc", "accuracy"], "window"),
        ),
        Exhibit("Friedman. The four methods' AUPRC", table=grid_statistics.friedman(fits, axes, ["method"], "auprc")),
        Exhibit("Wilcoxon. Weighted against DG", table=top_two),
    ]


def _gru_experiments(fit: Fit, windows: list[Variant], quick: bool) -> list[Exhibit]:
    gru = _backbones("gru")
    trainings = {"Post-shift only": {"train.method": "post_only"}, "Weighted pre-shift": {"train.method": "reweight"}}
    post = fit(
        crossed(gru, [({}, {"shift.random_post_split": True})], choices("training", trainings), OUTCOMES, windows)
    )
    base = crossed(gru, _windows(360), BASIC_AND_WEIGHTED[1:])
    losses = {"Both losses": {}, "Without MSE": {"train.weights.alpha": 0}, "Without KL": {"train.weights.beta": 0}}
    ablations = fit(crossed(base, choices("model", losses)))
    lengths = fit(
        crossed(
            gru,
            _windows(360),
            BASIC_AND_WEIGHTED[:1],
            axis("characters", "features.code_length", (1, 3, 7) if quick else (1, 2, 3, 4, 5, 7)),
        )
    )
    lengths["codes"] = [result.procedure.vocabulary_size for result in lengths.result]
    values = (0.1, 1) if quick else (0.01, 0.1, 1, 10)
    strengths = fit(
        crossed(base, axis("alpha", "train.weights.alpha", values), axis("beta", "train.weights.beta", values))
    )
    for fits in (ablations, strengths):
        fits["gap closed"] = [result.code_shift.gap_closed["test_post"] for result in fits.result]
    return [
        Exhibit(
            "Table 6. Post-shift data alone",
            "GRU, on a random split of the post-shift rows.",
            mean_and_sd(post, ["outcome", "training"], ["auroc", "accuracy"], "window"),
        ),
        Exhibit(
            "Table 7. Ablation",
            "GRU, heart failure, 360 days.",
            mean_and_sd(ablations, ["model"], ["auroc", "gap closed"]),
        ),
        Exhibit(
            "Code length. Characters kept of each code", table=mean_and_sd(lengths, ["characters", "codes"], ["auroc"])
        ),
        Exhibit(
            "Alpha and beta. Only their ratio matters here",
            table=mean_and_sd(strengths, ["alpha", "beta"], ["auroc", "gap closed"]),
        ),
    ]


def _population_figures(pipeline: Pipeline) -> list[Exhibit]:
    columns = ["prediction_date", "sex", "age"]
    people = tables.read_frame(pipeline.cohort().folder / "cohort", columns)
    year = pd.to_datetime(people.prediction_date).dt.year

    def by_year(groups: pd.Series, label: str) -> str:
        counts = pd.crosstab(year, groups)
        # A year's shares add up to 100, so one small group hides them all.
        counts = counts[[not is_small(*row) for row in counts.to_numpy()]]
        return charts.grouped_bars(100 * counts.div(counts.sum(axis=1), axis=0), None, label)

    drift = pipeline.drift()
    monthly = tables.read_frame(drift.folder / "monthly").pivot_table("count", "month", "feature", fill_value=0)
    trends = partial(charts.code_trends, [str(month)[:7] for month in monthly.index], monthly.sum(axis=1).to_list())
    before = pd.to_datetime(monthly.index) < pd.Timestamp(pipeline.study.dated_shift.date)  # type: ignore[union-attr]
    shares = [side.sum() / side.sum().sum() for side in (monthly[before], monthly[~before])]
    common = monthly.sum().nlargest(5).index
    jumped = (shares[1] ** 0.5 - shares[0] ** 0.5).abs().nlargest(6).index
    ages = pd.cut(people.age, [0, 45, 50, 55, 60, 200], right=False, labels=["<45", "45-49", "50-54", "55-59", "60+"])
    pictures = (by_year(people.sex, "Sex (%)"), by_year(ages, "Age (%)"), trends(monthly[common].to_dict("list")))
    return [
        Exhibit("Figure 2. Sex, age and the commonest codes over time", pictures=pictures),
        Exhibit(
            "Figure 3. The codes that moved most at the shift", pictures=(trends(monthly[jumped].to_dict("list")),)
        ),
    ]


def _decay(pipeline: Pipeline) -> Exhibit:
    series = {}
    shift = pipeline.study.dated_shift
    early = {
        "shift": {"date": "2014-01-01", "adapt_until": "2014-01-01"},
        "train.method": "none",
        "train.baselines": False,
    }
    for names, outcome in OUTCOMES:
        trained = fitting.train(pipeline.about(with_overrides(pipeline.study, early | outcome)))
        series[names["outcome"]] = trained.result.by_month
    picture = charts.auroc_by_month(series, shift and shift.date)
    return Exhibit(
        "Figure 5. AUROC by month", "Trained on prediction dates up to the end of 2013.", pictures=(picture,)
    )


def exhibits(pipeline: Pipeline, quick: bool) -> list[Exhibit]:
    fit = partial(fit_grid, pipeline, seeds=tuple(range(2 if quick else 10)))
    windows = _windows(180) if quick else _windows(360, 180, 90)
    figures = _population_figures(pipeline)
    fits, main = _main_tables(fit, quick)
    shift = fits[(fits.method == "Weighted") & (fits.window == 180)].result.iloc[0].code_shift
    note = f"The weights close {shift.gap_closed['test_post']:.0%} of the gap to the post-shift test set."
    weighted = Exhibit("Figure 7. Code distributions", note, pictures=(charts.code_distributions(shift, True),))
    return [
        *main,
        *_other_methods(fit, windows),
        *_gru_experiments(fit, windows, quick),
        *figures,
        _decay(pipeline),
        weighted,
    ]
