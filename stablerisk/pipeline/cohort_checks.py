"""Whether a cohort can be learned from, with a message that names the cause and gives the attrition if not."""

from collections.abc import Container
from typing import NoReturn

from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.study.model import Study
from stablerisk.shared.wording import split_title


def _refuse(cause: str, cohort: CohortResult) -> NoReturn:
    steps = "\n".join(f"  {step.rows:>12,}  {step.step}" for step in cohort.attrition)
    raise InputError(f"{cause}\nAttrition, in rows left after each rule:\n{steps}")


def require_rows(cohort: CohortResult) -> None:
    emptied = next((step.step for step in cohort.attrition if not step.rows), None)
    if emptied is None:
        return
    hint = ""
    if emptied == "matched" and cohort.matching and cohort.matching.cases:
        hint = " Try `coarsen` in the design."
    elif " of history" in emptied:
        hint = " Use later dates, or a lower cohort.min_history_days."
    _refuse(f"The cohort is empty: no row is left after the rule '{emptied}'.{hint}", cohort)


def _require_both_classes(name: str, cohort: CohortResult, study: Study) -> None:
    shift = study.dated_shift
    if name not in cohort.splits:
        cause = f": too few rows are dated before {shift.date}" if shift else ""
        _refuse(f"The {name} split is empty{cause}.", cohort)
    with_outcome = cohort.splits[name].usable_positives
    without = cohort.splits[name].usable_negatives
    if not with_outcome and not without:
        until = "shift.adapt_until" if shift else "the last day whose claims are complete"
        _refuse(f"No {name} label has matured: each horizon is censored or runs past {until}.", cohort)
    if not with_outcome or not without:
        _refuse(f"The {name} split has one class: {with_outcome:,} rows with the outcome, {without:,} without.", cohort)


def require_trainable(cohort: CohortResult, study: Study) -> None:
    require_rows(cohort)
    for name in ("train", "valid"):
        _require_both_classes(name, cohort, study)
    shift = study.dated_shift
    if shift and "adapt" not in cohort.splits and study.train.needs.adapt_rows:
        period = f"from {shift.date} to {shift.until}"
        _refuse(f"train.method {study.train.method} needs `adapt` rows; there are none {period}.", cohort)


def unjudged_splits(splits: Container[str], judged: Container[str], study: Study) -> list[str]:
    """Why a test split has no metrics."""
    notes = []
    for name in ("test_pre", "test_post") if study.shift or "test_post" in splits else ("test_pre",):
        title = split_title(name, splits, study.dated_shift is not None)
        if name not in splits:
            notes.append(f"The {title} split is empty, so it has no metrics.")
        elif name not in judged:
            notes.append(f"The {title} split has no metrics: its matured labels are none, or all of one class.")
    return notes
