"""Whether a cohort can be learned from, with a message that names the cause and gives the attrition if not."""

from typing import NoReturn

from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.shared.study.model import Study


def _refuse(cause: str, cohort: Summary) -> NoReturn:
    steps = "\n".join(f"  {step['rows']:>12,}  {step['step']}" for step in cohort["attrition"])
    raise InputError(f"{cause}\nAttrition, in rows left after each rule:\n{steps}")


def require_rows(cohort: Summary) -> None:
    if emptied := next((step for step in cohort["attrition"] if not step["rows"]), None):
        hint = " Try `coarsen` in the design." if emptied["step"] == "matched" and cohort["cases"] else ""
        _refuse(f"The cohort is empty: no row is left after the rule '{emptied['step']}'.{hint}", cohort)


def require_trainable(cohort: Summary, study: Study) -> None:
    require_rows(cohort)
    splits, shift = cohort["splits"], study.dated_shift
    for name in ("train", "valid"):
        if name not in splits:
            _refuse(
                f"The {name} split is empty" + (f": too few rows are dated before {shift.date}." if shift else "."),
                cohort,
            )
        with_outcome, without = splits[name]["usable_positives"], splits[name]["usable_negatives"]
        if not with_outcome and not without:
            until = "shift.adapt_until" if shift else "the end of the data"
            _refuse(f"No {name} label has matured: each horizon is censored or runs past {until}.", cohort)
        if not with_outcome or not without:
            _refuse(
                f"The {name} split has one class: {with_outcome:,} rows with the outcome, {without:,} without.", cohort
            )
    if shift and "adapt" not in splits and study.train.method not in ("none", "auto", "crosswalk"):
        _refuse(
            f"train.method {study.train.method} needs `adapt` rows; there are none from {shift.date} to {shift.until}.",
            cohort,
        )


def unjudged_splits(splits: Summary, metrics: Summary, study: Study) -> list[str]:
    """Why a test split has no metrics."""
    notes = []
    for name in ("test_pre", "test_post")[: 2 if study.shift else 1]:
        if name not in splits:
            notes.append(f"The {name} split is empty, so it has no metrics.")
        elif name not in metrics:
            notes.append(f"The {name} split has no metrics: its matured labels are none, or all of one class.")
    return notes
