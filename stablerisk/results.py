"""What the commands return: the paths and figures of each stage, under the keys that `--json` prints."""

from stablerisk.pipeline import cohort_checks, grid
from stablerisk.pipeline.stages import Pipeline
from stablerisk.reporting import pages
from stablerisk.serving import model_card
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary


def of_ingest(pipeline: Pipeline) -> Summary:
    data = pipeline.ingest
    paths = {name: str(data.folder / name) for name in ("events", "subjects", "follow_up", "rejects")}
    warnings = [*data.summary["warnings"], *pipeline.warnings]
    return {
        **paths,
        "quality": data.summary,
        "simulated": data.summary["simulated"],
        "warnings": warnings,
        "ran": pipeline.ran,
    }


def of_cohort(pipeline: Pipeline) -> Summary:
    made, shift = pipeline.cohort(), pipeline.study.dated_shift
    cohort_checks.require_rows(made.summary)
    paths = {name: str(made.folder / name) for name in ("cohort", "code_counts")}
    dates = {"shift": {"date": str(shift.date), "adapt_until": str(shift.until)}} if shift else {}
    return (
        of_ingest(pipeline) | paths | {"sequences": str(pipeline.tensors.folder / "sequences")} | made.summary | dates
    )


def of_training(pipeline: Pipeline, with_drift: bool, comparison: grid.Comparison | None = None) -> Summary:
    found, trained = of_cohort(pipeline), pipeline.train()
    summary = trained.summary
    found["warnings"] += cohort_checks.unjudged_splits(found["splits"], summary["metrics"], pipeline.study)
    if pipeline.study.train.crosswalk and summary["crosswalk"] is None:
        found["warnings"].append(
            "train.crosswalk was not applied: it needs a shift, and `crosswalk` or `auto` to keep it."
        )
    model_card.write(pipeline, pipeline.cohort(), trained)
    drift, rates = (pipeline.drift(), pipeline.outcome_rates()) if with_drift else (None, None)
    report = pages.study_report(pipeline, trained, drift, rates, comparison, found["warnings"])
    found |= {name: str(trained.folder / name) for name in ("predictions", "model")}
    found |= {name: summary[name] for name in ("metrics", "threshold", "auto", "outcome_drift") if name in summary}
    if "weighting" in summary:
        found["weighting"] = {name: summary["code_shift"][name] for name in ("effective_share", "gap_closed")}
    rivals = {
        split: {name: each["metrics"] for name, each in test["rivals"].items()}
        for split, test in summary["tests"].items()
    }
    return found | {"baselines": rivals} | report


def of_drift(pipeline: Pipeline) -> Summary:
    drift = pipeline.drift()
    changes = [{key: change[key] for key in ("date", "score", "kinds", "codes")} for change in drift.summary["changes"]]
    notes = [drift.summary["note"]] if "note" in drift.summary else []
    found = {"changes": changes, "monthly": str(drift.folder / "monthly"), "warnings": notes, "ran": pipeline.ran}
    try:
        rates = pipeline.dated().outcome_rates()
    except InputError as error:
        rates = None
        notes.append(f"The outcome rate was not tested. {error}")
    return found | {"outcome_rate": rates and rates.summary} | pages.drift_report(pipeline, drift, rates)
