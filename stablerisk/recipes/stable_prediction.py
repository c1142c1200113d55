"""The experiments of Lee, Yin and Zhang (2023). Each published difference is the mean over the paper's table."""

import pandas as pd

from stablerisk.pipeline import grid_statistics, resampling
from stablerisk.pipeline.grid import Variant, crossed, outcome_axis, tested_on
from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes import shift_figures
from stablerisk.recipes.parts import Finding, Part, Shown, grid_of, levels
from stablerisk.recipes.tables import axis, choices, gain, gains, lead, mean, means, table_by
from stablerisk.reporting import charts
from stablerisk.reporting.pages import Exhibit

TITLE = "Stable clinical risk prediction against distribution shift"
SEEDS = 10
SIMULATION = {"patients": 1_178_997, "shifts": ("population", "coding")}
QUICK = {
    # Exact matching needs the paper's million patients to find its controls.
    "cohort.design.coarsen": {"birth_year": 10, "visits": 5},
    "train.hidden": 32,
    "compare.seeds": 2,
    "compare.windows": [180],
    "compare.vary": {"features.code_length": [1, 3, 7], "train.weights.beta": [0.1, 10]},
}

_BACKBONES = ("lstm", "gru", "dipole", "retain", "concare", "stagenet")
_WINDOWS = (360, 180, 90)
_CODE_LENGTHS = (1, 2, 3, 4, 5, 7)
_BETAS = (0.01, 0.1, 10, 100)
_BASIC = choices("method", {"Basic": {"train.method": "none"}})
_WEIGHTED = choices("method", {"Weighted": {"train.method": "reweight"}})
_GRU = axis("backbone", "train.backbone", ["gru"])


def _outcomes(pipeline: Pipeline) -> list[Variant]:
    stated = outcome_axis(grid_of(pipeline.study).outcomes)
    return stated or axis("outcome", "cohort.outcome", ("heart_failure", "stroke"))


def _cohorts(pipeline: Pipeline, windows: tuple[int, ...] = ()) -> list[Variant]:
    days = windows or grid_of(pipeline.study).windows or _WINDOWS
    return crossed(_outcomes(pipeline), axis("window", "cohort.design.window_days", days))


def _first_cohort(pipeline: Pipeline) -> list[Variant]:
    """The paper's smaller experiments are all of heart failure at 360 days."""
    return _cohorts(pipeline, (360,))[:1]


def _weighted_less(fits: pd.DataFrame, other: str, metric: str = "auprc") -> str:
    return gain(fits, "method", "Weighted", other, metric)


def _backbone_fits(pipeline: Pipeline) -> list[Variant]:
    backbones = axis("backbone", "train.backbone", grid_of(pipeline.study).backbones or _BACKBONES)
    return crossed(_cohorts(pipeline), backbones, _BASIC + _WEIGHTED)


def _cells_ahead(fits: pd.DataFrame) -> str:
    leads = [
        resampling.difference(cell[cell.method == "Weighted"], cell[cell.method == "Basic"], "auprc")
        for _, cell in fits.groupby(["outcome", "window", "backbone"])
    ]
    ahead = sum(each.value > 0 for each in leads)
    clearly = sum((each.low or 0) > 0 for each in leads)
    return f"{ahead} of {len(leads)}; {clearly} with an interval above 0"


def _backbones(_: Pipeline, fits: pd.DataFrame) -> Shown:
    basic = fits[fits.method == "Basic"]
    newer = basic[basic.backbone.isin(["concare", "stagenet"])]
    simpler = basic[basic.backbone.isin(["lstm", "gru"])]
    by_sex = lead(tested_on(basic, "sex=F"), tested_on(basic, "sex=M"), "auroc")
    yield Finding("Weighted less Basic, AUPRC", "+0.009", _weighted_less(fits, "Basic"))
    yield Finding("Weighted less Basic, accuracy", "+0.005", _weighted_less(fits, "Basic", "accuracy"))
    yield Finding("Cells in which Weighted has the higher AUPRC", "36 of 36", _cells_ahead(fits))
    if len(newer) and len(simpler):
        yield Finding("ConCare and StageNet less LSTM and GRU, AUPRC", "+0.010", lead(newer, simpler, "auprc"))
    yield Finding("Women less men, AUROC", "no difference", by_sex)
    yield Exhibit(
        "Tables 3 and 4. Basic against Weighted on the post-shift test set",
        table=means(fits, ["outcome", "window", "backbone", "method"], ["auprc", "accuracy", "auroc"]),
    )
    yield Exhibit(
        "Gains. AUPRC of Weighted less Basic",
        table=gains(fits, ["outcome", "window", "backbone"], "method", "Weighted", "Basic", "auprc"),
    )


def _window_fits(pipeline: Pipeline) -> list[Variant]:
    return crossed(_cohorts(pipeline, _WINDOWS), _GRU, _BASIC + _WEIGHTED)


def _weights(fits: pd.DataFrame) -> dict[str, str]:
    shifts = [result.code_shift for result in fits.result]
    return {
        "code gap closed": f"{pd.Series(each.gap_closed['test_post'] for each in shifts).mean():.0%}",
        "effective sample size": f"{pd.Series(each.effective_share for each in shifts).mean():.0%}",
    }


def _windows(_: Pipeline, fits: pd.DataFrame) -> Shown:
    weighted = fits[fits.method == "Weighted"]
    shorter = gain(fits[fits.method == "Basic"], "window", 90, 360, "auprc")
    closed = _weights(weighted)["code gap closed"]
    yield Finding("GRU at all three windows: Weighted less Basic, AUPRC", "+0.010", _weighted_less(fits, "Basic"))
    yield Finding("GRU: a window of 90 days less one of 360, AUPRC", "+0.105", shorter)
    yield Finding("Share of the code gap to the test set that the weights close", "most, in a chart", closed)
    yield Exhibit("Tables 1 and 2. The cohorts", table=shift_figures.cohort_statistics(weighted))
    yield Exhibit(
        "Windows. The GRU's AUPRC", table=gains(fits, ["outcome", "window"], "method", "Weighted", "Basic", "auprc")
    )
    yield Exhibit(
        "Figure 7. Code distributions",
        "The chart is of the table's first cohort.",
        table_by(weighted, ["outcome", "window"], _weights),
        (charts.code_distributions(weighted.result.iloc[0].code_shift, True),),
    )


def _method_fits(pipeline: Pipeline) -> list[Variant]:
    others = {"AdaDiag": {"train.method": "adadiag", "train.backbone": "transformer"}, "DG": {"train.method": "dg"}}
    dipole = axis("backbone", "train.backbone", ["dipole"])
    return crossed(_cohorts(pipeline), dipole, _BASIC + choices("method", others) + _WEIGHTED)


def _methods(_: Pipeline, fits: pd.DataFrame) -> Shown:
    axes = ["outcome", "window", "method"]
    yield Finding("Weighted less DG, AUPRC", "+0.005", _weighted_less(fits, "DG"))
    yield Finding("Weighted less AdaDiag, AUPRC", "+0.008", _weighted_less(fits, "AdaDiag"))
    yield Finding("DG less Basic, AUPRC", "+0.004", gain(fits, "method", "DG", "Basic", "auprc"))
    yield Finding("AdaDiag less Basic, AUPRC", "+0.001", gain(fits, "method", "AdaDiag", "Basic", "auprc"))
    yield Exhibit(
        "Table 5. Against DG and AdaDiag",
        "The backbone is Dipole, but a transformer for AdaDiag.",
        means(fits, axes, ["auprc", "accuracy"]),
    )
    if fits.seed.nunique() > 1:
        friedman = grid_statistics.friedman(fits, axes, ["method"], "auprc")
        top_two = grid_statistics.differences(fits[fits.method.isin(["DG", "Weighted"])], axes, ["method"], "auprc")
        yield Exhibit("Friedman. The four methods' AUPRC, over the seeds", table=friedman)
        yield Exhibit("Wilcoxon. Weighted against DG, over the seeds", table=top_two)


def _post_shift_fits(pipeline: Pipeline) -> list[Variant]:
    """The paper's text splits all post-shift rows at random, and the note to its table speaks of three months."""
    samples = {"the first months": {}, "a random 80%": {"shift.random_post_split": True}}
    alone = choices("method", {"Post-shift only": {"train.method": "post_only"}})
    return crossed(_cohorts(pipeline), choices("post-shift rows", samples), _GRU, alone + _WEIGHTED)


def _post_shift(_: Pipeline, fits: pd.DataFrame) -> Shown:
    for sample, its in fits.groupby("post-shift rows", sort=False):
        ours = _weighted_less(its, "Post-shift only", "auroc")
        yield Finding(f"Weighted less post-shift only ({sample}), AUROC", "+0.098", ours)
    yield Exhibit(
        "Table 6. Post-shift data alone",
        "The GRU. Both methods learn from the same post-shift rows, and are tested on the other ones.",
        means(fits, ["outcome", "window", "post-shift rows", "method"], ["auroc", "accuracy"]),
    )


def _loss_fits(pipeline: Pipeline) -> list[Variant]:
    betas = levels(pipeline.study, "train.weights.beta", _BETAS)
    losses = {"Both": {}, "Without MSE": {"train.weights.alpha": 0.0}, "Without KL": {"train.weights.beta": 0.0}}
    losses |= {f"Both, with beta {beta:g}": {"train.weights.beta": beta} for beta in betas}
    return crossed(_first_cohort(pipeline), _GRU, _WEIGHTED, choices("losses", losses))


def _losses(_: Pipeline, fits: pd.DataFrame) -> Shown:
    def cells(part: pd.DataFrame) -> dict[str, str]:
        against_both = lead(part, fits[fits.losses == "Both"], "auroc")
        return {"AUROC": mean(part, "auroc"), "less that of both": against_both} | _weights(part)

    yield Finding("Both losses less KL alone, AUROC", "+0.013", gain(fits, "losses", "Both", "Without MSE", "auroc"))
    yield Finding("Both losses less MSE alone, AUROC", "+0.015", gain(fits, "losses", "Both", "Without KL", "auroc"))
    yield Exhibit(
        "Table 7. The two losses",
        "The GRU at 360 days. Only the ratio of beta to alpha matters here, so alpha stays as it is.",
        table_by(fits, ["outcome", "losses"], cells),
    )


def _code_length_fits(pipeline: Pipeline) -> list[Variant]:
    lengths = sorted({3, *levels(pipeline.study, "features.code_length", _CODE_LENGTHS)})
    return crossed(_first_cohort(pipeline), _GRU, _BASIC, axis("characters", "features.code_length", lengths))


def _code_lengths(_: Pipeline, fits: pd.DataFrame) -> Shown:
    longest = fits.characters.max()
    shorter = gain(fits, "characters", 3, longest, "auroc")
    fits = fits.assign(codes=[result.procedure.vocabulary_size for result in fits.result])
    if longest > 3:
        yield Finding(f"Codes of 3 characters less codes of {longest}, AUROC", "above 0", shorter)
    yield Exhibit("Code length. The GRU at 360 days", table=means(fits, ["outcome", "characters", "codes"], ["auroc"]))


def _target_fits(pipeline: Pipeline) -> list[Variant]:
    population = {"Population": {"train.method": "reweight", "train.weights.target": "population"}}
    return crossed(_cohorts(pipeline), _GRU, _BASIC + _WEIGHTED + choices("method", population))


def _targets(_: Pipeline, fits: pd.DataFrame) -> Shown:
    def cells(part: pd.DataFrame) -> dict[str, str]:
        basic = resampling.where(fits, {"outcome": part.outcome.iloc[0], "window": part.window.iloc[0]})
        return {"AUPRC less Basic": lead(part, basic[basic.method == "Basic"], "auprc")} | _weights(part)

    ours = gain(fits, "method", "Population", "Basic", "auprc")
    yield Finding("GRU: weights aimed at the eligible population less Basic, AUPRC", "not in the paper", ours)
    yield Exhibit(
        "Targets. Whom the weights aim at",
        "Weighted aims at the cohort's post-shift training set, as in the paper, and Population at all who are "
        "eligible after the shift.",
        table_by(fits[fits.method != "Basic"], ["outcome", "window", "method"], cells),
    )


PARTS = {
    "backbones": Part(_backbones, _backbone_fits),
    "windows": Part(_windows, _window_fits),
    "methods": Part(_methods, _method_fits),
    "post-shift": Part(_post_shift, _post_shift_fits),
    "losses": Part(_losses, _loss_fits),
    "code-length": Part(_code_lengths, _code_length_fits),
    "target": Part(_targets, _target_fits),
    "population": Part(lambda pipeline, _: shift_figures.population(pipeline)),
    "decay": Part(lambda pipeline, _: shift_figures.decay(pipeline, _outcomes(pipeline))),
}
