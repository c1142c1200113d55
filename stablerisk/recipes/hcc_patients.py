"""The patient sets of Li et al. (2023): the NAFLD cohort, and the case-control set that they pretrain on."""

import pandas as pd

from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes.parts import Shown
from stablerisk.reporting import charts, small_counts
from stablerisk.reporting.pages import Exhibit
from stablerisk.reporting.tables import attrition_table
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.storage.files import write_json
from stablerisk.shared.storage.workspace import digest
from stablerisk.shared.study.file import load_study, with_overrides


def case_control(mask_days: int) -> dict[str, object]:
    match_on = ["sex", "first_age", "record_years"]
    return {"kind": "case_control", "window_days": mask_days, "controls": 10, "match_on": match_on}


def pretraining_study(pipeline: Pipeline, mask_days: int) -> str:
    """The file of a study of every HCC patient without NAFLD and ten controls each, masked like the NAFLD cohort."""
    study = pipeline.study.dump("seed", "source", "cohort", "retrain")
    study["cohort"] = {
        "outcome": study["cohort"]["outcome"],
        "min_age": 18,
        "min_history_days": 0,
        "exclude_ever": [study["cohort"]["design"]["index"]],
        "design": case_control(mask_days),
    }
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


def shown(pipeline: Pipeline) -> Shown:
    study = pipeline.study
    pretraining = load_study(pretraining_study(pipeline, 182))
    studies = {
        # A survival model's cohort is unmatched, and keeps the censored.
        "NAFLD": with_overrides(study, {"train.head": "survival"}),
        "NAFLD, matched": study,
        "Case-control set": pretraining.model_copy(update={"features": study.features, "spark": study.spark}),
    }
    cohorts = {name: pipeline.about(each).cohort().result for name, each in studies.items()}
    matched = cohorts["NAFLD, matched"]
    balance = (charts.balance(matched.matching.balance),) if matched.matching else ()
    yield Exhibit("Table 1. Patient sets", table=pd.DataFrame(_patient_set(*each) for each in cohorts.items()))
    yield Exhibit("Attrition. The matched NAFLD cohort", table=attrition_table(matched), pictures=balance)
