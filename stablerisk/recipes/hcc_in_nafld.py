"""The tables and figures of the study of HCC in NAFLD, and the same question as a landmark study."""

from typing import Any

import pandas as pd

from stablerisk.pipeline import fitting, grid_statistics
from stablerisk.pipeline.grid import by_group, crossed, fit_grid
from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes import type_one_error
from stablerisk.recipes.tables import axis, choices, mean_and_sd
from stablerisk.reporting import charts, small_counts
from stablerisk.reporting.pages import Exhibit
from stablerisk.reporting.tables import attrition_table
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.storage.files import write_json
from stablerisk.shared.storage.workspace import digest
from stablerisk.shared.study.file import load_study, with_overrides

TITLE = "Deep learning for the risk of hepatocellular carcinoma in NAFLD"
QUICK = {"cohort.folds": 3, "train.hidden": 32, "features.max_visits": 40}
SEXES = choices("trained on", {"all": {}, "men": {"train.only": {"sex": "M"}}, "women": {"train.only": {"sex": "F"}}})


def simulation(quick: bool) -> dict[str, Any]:
    return {"patients": 60_000 if quick else 500_000, "population": "liver", "format": "parquet"}


def _pretraining(pipeline: Pipeline, mask_days: int) -> str:
    """The study of every HCC patient without NAFLD and ten controls each, masked like the cohort that it is for."""
    design = {
        "kind": "case_control",
        "window_days": mask_days,
        "controls": 10,
        "match_on": ["sex", "first_age", "record_years"],
    }
    study = pipeline.study.dump("seed", "source", "cohort", "retrain")
    study["cohort"] = {
        "outcome": study["cohort"]["outcome"],
        "min_age": 18,
        "min_history_days": 0,
        "exclude_ever": [study["cohort"]["design"]["index"]],
    }
    study["cohort"]["design"] = design
    path = pipeline.workspace.folder("studies", f"{digest(study)}.yaml")
    write_json(path, study)
    return str(path)


def _patient_set(name: str, cohort: CohortResult) -> dict[str, str]:
    totals = pd.DataFrame(split.model_dump() for split in cohort.splits.values()).sum()
    count = small_counts.of_attrition(cohort)
    return {
        "set": name,
        "patients": count(totals.rows),
        "HCC": count(totals.positives),
        "censored": count(totals.censored),
        "women": count(totals.women),
        "mean age": f"{totals.years / totals.rows:.1f}",
        "mean visits": f"{totals.visits / totals.rows:.1f}",
    }


def _patient_sets(pipeline: Pipeline, fits: pd.DataFrame) -> list[Exhibit]:
    pretraining = load_study(_pretraining(pipeline, 182)).model_copy(
        update={"features": pipeline.study.features, "spark": pipeline.study.spark}
    )
    sets = {
        name: fits[fits.model == model].iloc[0].cohort
        for name, model in (("NAFLD", "DeepHit"), ("NAFLD, matched", "RETAIN"))
    }
    sets["Case-control set"] = pipeline.about(pretraining).cohort().result
    rows = [_patient_set(name, cohort) for name, cohort in sets.items()]
    matched = sets["NAFLD, matched"]
    return [
        Exhibit("Table 1. Patient sets", table=pd.DataFrame(rows)),
        Exhibit(
            "Attrition. With a mask of half a year",
            table=attrition_table(matched),
            pictures=(charts.balance(matched.matching.balance),),
        ),
    ]


def _own_sex(fits: pd.DataFrame) -> pd.DataFrame:
    """With `auroc` on the patients of the sex that each model was trained on."""

    def auroc(fit: pd.Series) -> float:
        groups = {group.group: group.metrics.auroc.value for group in fit.result.groups["sex"]}
        return float({"all": fit.auroc, "men": groups.get("M"), "women": groups.get("F")}[fit["trained on"]] or "nan")

    return fits.assign(auroc=fits.apply(auroc, axis=1))


def _explanations(pipeline: Pipeline) -> list[Exhibit]:
    transferred = {"train.pretrain.study": _pretraining(pipeline, 1460), "cohort.design.mask_days": 1460}
    simulated = pipeline.ingest.result.simulated
    found = fitting.explain(pipeline.about(with_overrides(pipeline.study, transferred)), example_case=simulated).result
    factors = pd.DataFrame(factor.model_dump() for factor in found.factors).groupby("group", sort=False)
    ends = (
        pd.concat([factors.head(10), factors.tail(5)])
        .drop_duplicates()
        .sort_values(["group", "importance"], ascending=False)
    )
    note = "RETAIN with transfer and a four-year mask. These describe the model, not causes."
    figure = Exhibit(
        "Figure 5. One patient", "A real patient is shown only when asked for by id: `stablerisk explain --subject`."
    )
    if found.subject:
        figure = Exhibit(
            figure.title,
            "The tested case with the highest score.",
            pictures=(charts.heat_map(found.subject.entries),),
        )
    return [
        Exhibit(
            "Factors. Risk and protective codes",
            note,
            ends[["group", "feature", "description", "importance", "patients"]],
        ),
        figure,
    ]


def exhibits(pipeline: Pipeline, quick: bool) -> list[Exhibit]:
    seeds = (pipeline.study.training_seed,)
    days = (182, 1460) if quick else (182, 365, 730, 1460)
    masks = axis("mask days", "cohort.design.mask_days", days)
    transfers = [
        (names | {"transfer": label}, mask | change)
        for names, mask in masks
        for label, change in (("no", {}), ("yes", {"train.pretrain.study": _pretraining(pipeline, names["mask days"])}))
    ]
    # Survival models see thousands of unmatched rows, which larger batches get through sooner.
    deephit = {"train.backbone": "deephit", "train.batch_size": 512}
    design = pipeline.study.dump()["cohort"]["design"]
    landmark = {"kind": "landmark", "index": design["index"], "horizon_days": design["horizon_days"]}
    honest = {"cohort.design": landmark, "cohort.exclude_ever": [], "train.batch_size": 512}
    honest["cohort.exclude"] = [
        rule.model_dump(mode="json") for rule in (*pipeline.study.cohort.exclude, *pipeline.study.cohort.exclude_ever)
    ]
    versions = {
        "RETAIN": honest,
        "RETAIN, survival head": honest | {"train.head": "survival"},
        "DeepHit": honest | deephit,
    }
    versions["logistic"] = honest | {"train.backbone": "logistic"}

    grid = crossed(transfers, SEXES)
    wanted = [cell for cell in grid if not quick or cell[0]["transfer"] == "no" or cell[0]["trained on"] == "all"]
    masked = fit_grid(pipeline, wanted, seeds)
    models = _own_sex(fit_grid(pipeline, crossed(choices("model", {"RETAIN": {}, "DeepHit": deephit}), SEXES), seeds))
    landmarks = fit_grid(pipeline, choices("model", versions), seeds)
    for name in ("observed", "predicted"):
        figures = [getattr(result.metrics[result.tested_split], name) for result in landmarks.result]
        landmarks[name] = pd.Series(figures).where(landmarks.auroc.notna())
    own = _own_sex(masked)
    axes = ["mask days", "trained on", "transfer"]
    bars = [models.pivot_table("auroc", "trained on", "model", how, sort=False) for how in ("mean", "std")]
    matrix = by_group(masked[masked.transfer == "no"], axes[:2])
    return [
        *_patient_sets(pipeline, models),
        Exhibit(
            "Figure 4. RETAIN against DeepHit",
            "Mean and sd over the folds.",
            mean_and_sd(models, ["trained on"], ["auroc"], "model"),
            (charts.grouped_bars(*bars, "AUROC"),),
        ),
        Exhibit(
            "Table 2. Backward masking",
            table=mean_and_sd(own[own.transfer == "no"], ["mask days"], ["auroc"], "trained on"),
        ),
        Exhibit("Table 3. Transfer learning", table=mean_and_sd(own, axes[:2], ["auroc"], "transfer")),
        Exhibit(
            "Transfer tests. Paired over the folds", table=grid_statistics.differences(own, axes, ["transfer"], "auroc")
        ),
        Exhibit(
            "Table 4. Trained on one sex, tested on each", table=mean_and_sd(matrix, axes[:2], ["auroc"], "tested on")
        ),
        *_explanations(pipeline),
        Exhibit(
            "Landmark. The same question without the future",
            "Everyone, on the day of the confirming test, with censoring accounted for.",
            mean_and_sd(landmarks, ["model"], ["auroc", "observed", "predicted"]),
        ),
        Exhibit("Monte Carlo. Type I error of the labelling", "2,000 runs of 2,000 patients.", type_one_error.table()),
    ]
