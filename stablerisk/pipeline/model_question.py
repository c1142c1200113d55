"""Whether a study asks what a stored model answers: the same outcome, over the same horizon, at the same moment."""

import json
from typing import Any

from pydantic import BaseModel

from stablerisk.shared.errors import InputError
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.sentences import describe

_ELIGIBILITY = ("require", "exclude", "exclude_ever", "min_visits", "min_age", "max_age", "history_days")


def _meaning(value: Any) -> Any:
    """Without names and the order of lists, in which two sites' studies may differ."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, dict):
        return {key: _meaning(each) for key, each in sorted(value.items()) if key != "name"}
    return sorted({json.dumps(_meaning(each)) for each in value}) if isinstance(value, tuple | list) else value


def _moment(cohort: Cohort) -> object:
    return _meaning(cohort.index), getattr(cohort.design, "offset_days", 0)


def _other_question(theirs: Cohort, ours: Cohort) -> str | None:
    if theirs.outcome and ours.outcome:
        if _meaning(theirs.outcome) != _meaning(ours.outcome):
            return "cohort.outcome"
        if theirs.washout != ours.washout:
            return "cohort.washout_days"
    if theirs.design.kind == ours.design.kind and _moment(theirs) != _moment(ours):
        return "cohort.design.index or offset_days"
    return None


def check(theirs: Cohort | None, horizon_days: int, ours: Cohort) -> list[str]:
    """Refuses another question. The warnings say where else the study differs, or what could not be checked."""
    key = "the horizon" if horizon_days != ours.horizon_days else theirs and _other_question(theirs, ours)
    if key:
        definition = describe(theirs) if theirs else [f"The horizon is {horizon_days} days."]
        opening = f"The study asks another question than the model answers: {key} differs. The model's study says:"
        raise InputError("\n  ".join([opening, *definition]))
    if theirs is None:
        return ["The model's folder has no study that can be read, so only its horizon was checked, not its outcome."]
    warnings = []
    if not (theirs.outcome and ours.outcome):
        warnings.append("A file gives the labels of one of the studies, so the outcomes could not be compared.")
    if theirs.design.kind != ours.design.kind:
        warnings.append(
            f"The model is of a {theirs.design.kind} design, and this study of a {ours.design.kind} design."
        )
    changed = [name for name in _ELIGIBILITY if _meaning(getattr(theirs, name)) != _meaning(getattr(ours, name))]
    if changed:
        keys = ", ".join(f"cohort.{name}" for name in changed).replace("history_days", "min_history_days")
        warnings.append(f"Other people are eligible here than in the model's study, which differs in {keys}.")
    return warnings
