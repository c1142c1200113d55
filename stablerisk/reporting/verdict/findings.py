"""The questions that a verdict answers: who, what, how well, against what, and what a work list would hold."""

from dataclasses import dataclass

from stablerisk.reporting.figures import bounds, interval, number, percent, percent_interval, risk
from stablerisk.reporting.model_words import adaptation_in_words, kinds_in_words, score_in_words
from stablerisk.reporting.verdict.evidence import Evidence, Score, Tested
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Lead
from stablerisk.shared.stages.training import Procedure
from stablerisk.shared.study.sentences import outcome_in_brief, who_in_brief
from stablerisk.shared.wording import capitalised

_NOTICEABLE = 0.05


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str


def _test(evidence: Evidence, tested: Tested) -> str:
    count = evidence.count
    metrics = tested.metrics
    said = f"{capitalised(count(metrics.rows))} predictions {tested.period}"
    if evidence.trained:
        said += ", for people whom the model never saw"
    if evidence.is_later and evidence.gives_absolute_risk:
        said += ", on a later date than any that it learned from"
    said += f". The outcome followed {count(metrics.positives)} of them."
    if abs(metrics.positives / metrics.rows / metrics.observed - 1) > _NOTICEABLE:
        said += f" Allowing for others who left before it was known, its rate is {risk(metrics.observed)}."
    if day_zero := evidence.study.source.day_zero:
        said += f" The data has no calendar: each person's day 0 is written as {day_zero}."
    return said


def _latest_month(evidence: Evidence, tested: Tested) -> str:
    first, last = tested.months
    months = evidence.tested_months
    latest = max(months, default=None)
    if first == last or latest is None or not evidence.gives_absolute_risk:
        return ""
    which = "the latest month" if latest == last else "the latest month with enough cases"
    return f" In {which}, {latest:%B %Y}, it was {interval(months[latest].auroc, 2)}."


def _ranking(evidence: Evidence, tested: Tested) -> str:
    auroc = tested.metrics.auroc
    said = (
        f"The AUROC is {interval(auroc, 2)}: of two people, one with the outcome and one without, the model gives "
        f"the first the higher risk {percent(auroc.value, 0)} of the time."
    )
    said += _latest_month(evidence, tested)
    if earlier := evidence.earlier:
        said += f" For earlier predictions, {earlier.period}, it was {interval(earlier.metrics.auroc, 2)}."
    return said


def _against(score: Score) -> str:
    paired = score.paired
    return (
        f"Ranking by {score_in_words(score.name)} gives an AUROC of {number(paired.score.auroc.value, 2)}, "
        f"so the model's lead is {interval(paired.lead.auroc, 3, '+')}."
    )


def _simpler(evidence: Evidence, tested: Tested) -> str:
    best = tested.best_score
    if best is None:
        return "No simpler score could be compared."
    said = _against(best)
    if evidence.cohort.matching:
        said += " Matching takes away much of what age and sex would tell."
    if len(tested.scores) > 1:
        said += f" That is the closest of {len(tested.scores)} simpler scores."
    earlier = evidence.earlier.scores if evidence.earlier else []
    for before in earlier:
        if before.name == best.name and bounds(best.paired.lead.auroc)[0] <= 0:
            said += f" On the earlier dates the lead was {interval(before.paired.lead.auroc, 3, '+')}."
    return said


def _flags(tested: Tested) -> str:
    capacity = tested.details.capacity
    said = (
        f"{percent_interval(capacity.ppv)} have the outcome, against {risk(tested.metrics.observed)} of everyone. "
        f"They are {percent_interval(capacity.sensitivity)} of all who have it."
    )
    best = tested.best_score
    if best and not best.paired.few_people_at_capacity and not tested.details.comparisons[best.name].rows_without:
        said += f" Of as many chosen by {score_in_words(best.name)}, {percent(best.paired.score.ppv.value)} have it."
    return said


def _flagged(evidence: Evidence, tested: Tested) -> str:
    riskiest = f"the riskiest {100 * tested.details.capacity.share:g}%"
    if not tested.details.capacity.few_people:
        return f"Of {riskiest}, {_flags(tested)}"
    said = f"Flagging {riskiest} finds, misses or wrongly flags under {FEWEST_PEOPLE} people, too few to show."
    earlier = evidence.earlier
    if earlier and not earlier.details.capacity.few_people:
        said += f" Of those flagged on the earlier dates, {_flags(earlier)}"
    return said


def _level(tested: Tested) -> str:
    metrics = tested.metrics
    return (
        f"The model predicted {risk(metrics.predicted)} on average, and {risk(metrics.observed)} had the "
        f"outcome, a ratio of {interval(tested.details.observed_over_predicted, 2)}."
    )


def _gain(gain: Lead, tested: Tested) -> str:
    without = number(tested.metrics.auroc.value - gain.auroc.value, 2)
    said = f"Without that its AUROC would be {without}, so the gain is {interval(gain.auroc, 3, '+')}"
    if bounds(gain.auroc)[0] > 0:
        return f"{said}."
    if bounds(gain.log_loss)[1] < 0:
        return f"{said}: no clear gain in ranking, but the risks are clearly more accurate."
    return f"{said}: no clear gain."


def _why_unadapted(procedure: Procedure) -> str:
    if procedure.auto:
        return f": {procedure.auto.why}"
    return f", as every weight stayed at 1: {procedure.weighting.why_equal}" if procedure.weighting else ""


def _shift(evidence: Evidence, tested: Tested) -> str | None:
    shift = evidence.study.dated_shift
    trained = evidence.trained
    if shift is None or trained is None:
        return None
    change = evidence.change_at_shift
    said = (
        f"In {change.date:%B %Y} {kinds_in_words(change.kinds)}."
        if change
        else f"The study dates a shift in {shift.date:%B %Y}."
    )
    adaptation = adaptation_in_words(trained.procedure)
    if adaptation is None:
        return f"{said} The model was not adapted to it{_why_unadapted(trained.procedure)}."
    said += f" The model was adapted by {adaptation}."
    gains = trained.gains.get("test_post")
    return f"{said} {_gain(gains.adaptation, tested)}" if evidence.is_later and gains and gains.adaptation else said


def findings(evidence: Evidence) -> list[Finding]:
    cohort = evidence.study.cohort
    answers: dict[str, str | None] = {
        "Who": who_in_brief(cohort),
        "Outcome": f"{capitalised(outcome_in_brief(cohort))}.",
    }
    if tested := evidence.tested:
        is_deployable = evidence.gives_absolute_risk
        answers |= {
            "Tested on": _test(evidence, tested),
            "Ranking": _ranking(evidence, tested),
            "Simpler score": _simpler(evidence, tested),
            "People flagged": _flagged(evidence, tested) if is_deployable else None,
            "Level of risk": _level(tested) if is_deployable else None,
            "Shift": _shift(evidence, tested),
        }
    return [Finding(topic, text) for topic, text in answers.items() if text]
