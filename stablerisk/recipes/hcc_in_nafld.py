"""The experiments of Li et al. (2023) on HCC in NAFLD, and the same question as a landmark study."""

import pandas as pd

from stablerisk.pipeline import grid_statistics
from stablerisk.pipeline.grid import Variant, crossed, tested_on
from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes import hcc_factors, hcc_patients, type_one_error
from stablerisk.recipes.parts import Finding, Part, Shown, grid_of, levels
from stablerisk.recipes.tables import Changes, choices, gain, gains, lead, mean, means, table_by
from stablerisk.reporting import charts
from stablerisk.reporting.pages import Exhibit

TITLE = "Deep learning for the risk of hepatocellular carcinoma in NAFLD"
SEEDS = 1
SIMULATION = {"patients": 220_838, "population": "liver"}
_MASK = "cohort.design.mask_days"
QUICK = {"cohort.folds": 3, "train.hidden": 32, "features.max_visits": 40, "compare.vary": {_MASK: [182, 1460]}}

_MASKS = (182, 365, 730, 1460)
_SEXES = {"men": "M", "women": "F"}
# Survival models see thousands of unmatched rows, which larger batches get through sooner.
_DEEPHIT: Changes = {"train.backbone": "deephit", "train.batch_size": 512}


def _mask_days(pipeline: Pipeline) -> list[int]:
    return levels(pipeline.study, _MASK, _MASKS) or list(_MASKS)


def _trained_on(pipeline: Pipeline) -> list[Variant]:
    sexes = grid_of(pipeline.study).vary.get("train.only.sex", _SEXES.values())
    alone = {who: {"train.only": {"sex": sex}} for who, sex in _SEXES.items() if sex in sexes}
    return choices("trained on", {"all": {}, **alone})


def _has_each_sex(fits: pd.DataFrame) -> bool:
    return set(_SEXES) <= set(fits["trained on"])


def _masked(days: int) -> Variant:
    return {"mask days": days, "transfer": "From scratch"}, {_MASK: days}


def _transferred(pipeline: Pipeline, days: int) -> Variant:
    pretrain = {"study": hcc_patients.pretraining_study(pipeline, days), "shared": True}
    return {"mask days": days, "transfer": "Pretrained"}, {_MASK: days, "train.pretrain": pretrain}


def _tested_on_own_sex(fits: pd.DataFrame) -> pd.DataFrame:
    parts = [tested_on(its, f"sex={_SEXES[who]}") if who in _SEXES else its for who, its in fits.groupby("trained on")]
    return pd.concat(parts).sort_index()


def _mask_fits(pipeline: Pipeline) -> list[Variant]:
    return crossed([_masked(days) for days in _mask_days(pipeline)], _trained_on(pipeline))


def _masks(_: Pipeline, fits: pd.DataFrame) -> Shown:
    everyone = fits[fits["trained on"] == "all"]
    shortest = fits["mask days"].min()
    longest = fits["mask days"].max()
    for days, published in ((182, "0.966"), (1460, "0.906")):
        if len(masked := everyone[everyone["mask days"] == days]):
            yield Finding(f"RETAIN with a mask of {days:,} days, AUROC", published, mean(masked, "auroc"))
    if longest > shortest:
        longer = gain(everyone, "mask days", longest, shortest, "auroc")
        yield Finding("The longest mask less the shortest, AUROC", "-0.060", longer)
    yield Exhibit(
        "Table 2. Backward masking",
        "A model that was trained on one sex is tested on that sex.",
        means(_tested_on_own_sex(fits), ["mask days"], ["auroc"], "trained on"),
    )


def _sexes(_: Pipeline, fits: pd.DataFrame) -> Shown:
    if not _has_each_sex(fits):
        return
    matrix = pd.concat(tested_on(fits, f"sex={sex}").assign(**{"tested on": who}) for who, sex in _SEXES.items())
    for own, other, published in (("women", "men", "-0.093 at 2 years"), ("men", "women", "-0.065 at 4 years")):
        loss = gain(matrix[matrix["tested on"] == own], "trained on", other, own, "auroc")
        yield Finding(f"Tested on {own}: trained on {other} less trained on {own}, AUROC", published, loss)
    both = lead(matrix[matrix["trained on"] == "all"], matrix[matrix["trained on"] == matrix["tested on"]], "auroc")
    yield Finding("Trained on both sexes less trained on the tested one, AUROC", "above 0", both)
    yield Exhibit(
        "Table 4. Trained on one sex, tested on each",
        table=means(matrix, ["mask days", "trained on"], ["auroc"], "tested on"),
    )


def _deephit_fits(pipeline: Pipeline) -> list[Variant]:
    days = _mask_days(pipeline)
    longest = {"RETAIN, longest mask": {_MASK: days[-1]}} if len(days) > 1 else {}
    models: dict[str, Changes] = {"RETAIN": {_MASK: days[0]}, **longest, "DeepHit": _DEEPHIT}
    return crossed(choices("model", models), _trained_on(pipeline))


def _deephit(_: Pipeline, fits: pd.DataFrame) -> Shown:
    own = _tested_on_own_sex(fits)
    published = {"all": "about +0.1", "men": "about +0.1", "women": "about +0.21"}
    for who, theirs in own.groupby("trained on", sort=False):
        ahead = gain(theirs, "model", "RETAIN", "DeepHit", "auroc")
        yield Finding(f"RETAIN less DeepHit in {who}, AUROC", published[who], ahead)
    if (own.model == "RETAIN, longest mask").any():
        masked = gain(own[own["trained on"] == "all"], "model", "RETAIN, longest mask", "DeepHit", "auroc")
        yield Finding("RETAIN with the longest mask less DeepHit, AUROC", "about 0", masked)
    bars = [own.pivot_table("auroc", "trained on", "model", how, sort=False, dropna=False) for how in ("mean", "std")]
    yield Exhibit(
        "Figure 4. RETAIN against DeepHit",
        "The bars show the mean and standard deviation over the folds.",
        means(own, ["model"], ["auroc"], "trained on"),
        (charts.grouped_bars(*bars, "AUROC"),),
    )


def _transfer_fits(pipeline: Pipeline) -> list[Variant]:
    pairs = [variant for days in _mask_days(pipeline) for variant in (_masked(days), _transferred(pipeline, days))]
    return crossed(pairs, _trained_on(pipeline))


def _more_gain(own: pd.DataFrame, column: str, first: object, second: object) -> str:
    """The gain from transfer at one level of a column, less that at another."""
    is_pretrained = own.transfer == "Pretrained"
    is_added = (own[column] == first) == is_pretrained
    involved = own[column].isin([first, second])
    # Each side is a mean of two terms, so the difference of the sums is twice that of the means.
    doubled = own.assign(resamples=[{"auroc": 2 * each["auroc"]} for each in own.resamples])
    return lead(doubled[involved & is_added], doubled[involved & ~is_added], "auroc")


def _transfer(_: Pipeline, fits: pd.DataFrame) -> Shown:
    own = _tested_on_own_sex(fits)
    axes = ["mask days", "trained on"]
    overall = gain(own, "transfer", "Pretrained", "From scratch", "auroc")
    yield Finding("Gain from transfer, AUROC", "+0.019 to +0.095", overall)
    if own["mask days"].nunique() > 1:
        by_mask = _more_gain(own, "mask days", own["mask days"].max(), own["mask days"].min())
        yield Finding("That gain with the longest mask less with the shortest", "above 0", by_mask)
    if _has_each_sex(fits):
        yield Finding("That gain in women less in men", "above 0", _more_gain(own, "trained on", "women", "men"))
    yield Exhibit(
        "Table 3. Transfer learning", table=gains(own, axes, "transfer", "Pretrained", "From scratch", "auroc")
    )
    yield Exhibit(
        "Transfer tests. Paired over the folds",
        table=grid_statistics.differences(own, [*axes, "transfer"], ["transfer"], "auroc"),
    )


def _factors(pipeline: Pipeline, _: pd.DataFrame) -> Shown:
    return hcc_factors.shown(pipeline, _transferred(pipeline, _mask_days(pipeline)[-1])[1])


def _landmark_fits(pipeline: Pipeline) -> list[Variant]:
    cohort = pipeline.study.dump("cohort")["cohort"]
    design = cohort["design"]
    landmark = {
        "cohort.design": {"kind": "landmark", "index": design["index"], "horizon_days": design["horizon_days"]},
        "cohort.exclude": [*cohort["exclude"], *cohort["exclude_ever"]],
        "cohort.exclude_ever": [],
        "train.batch_size": 512,
    }
    models: dict[str, Changes] = {
        "RETAIN": {},
        "RETAIN, survival head": {"train.head": "survival"},
        "DeepHit": _DEEPHIT,
        "Logistic regression": {"train.backbone": "logistic"},
    }
    return crossed([({}, landmark)], choices("model", models))


def _landmark(_: Pipeline, fits: pd.DataFrame) -> Shown:
    def cells(part: pd.DataFrame) -> dict[str, str]:
        tested = pd.DataFrame(result.metrics[result.tested_split].as_json() for result in part.result)
        is_hidden = part.auroc.isna().any()
        risks = {name: "hidden" if is_hidden else f"{tested[name].mean():.2%}" for name in ("observed", "predicted")}
        return {"AUROC": mean(part, "auroc")} | risks

    retain = mean(fits[fits.model == "RETAIN"], "auroc")
    yield Finding("RETAIN in a landmark study, AUROC", "not in the paper", retain)
    yield Exhibit(
        "Landmark. The same question without the future",
        "Everyone has a row on the day of the confirming test, and censoring is accounted for.",
        table_by(fits, ["model"], cells),
    )


PARTS = {
    "patients": Part(lambda pipeline, _: hcc_patients.shown(pipeline)),
    "masks": Part(_masks, _mask_fits),
    "deephit": Part(_deephit, _deephit_fits),
    "transfer": Part(_transfer, _transfer_fits),
    "sexes": Part(_sexes, _mask_fits),
    "factors": Part(_factors),
    "type-one-error": Part(lambda *_: type_one_error.shown()),
    "landmark": Part(_landmark, _landmark_fits),
}
