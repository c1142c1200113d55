"""The questions that a verdict answers: who, what, how well, against what, and what a work list would hold."""

from dataclasses import dataclass
from datetime import date

from stablerisk.reporting.figures import bounds, interval, number, percent, percent_interval
from stablerisk.reporting.model_words import adaptation_in_words, kinds_in_words, score_in_words
from stablerisk.reporting.verdict.calibration import observed_over_predicted
from stablerisk.reporting.verdict.evidence import Evidence, Score, Tested
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Lead
from stablerisk.shared.study.sentences import outcome_in_brief, who_in_brief
from stablerisk.shared.wording import capitalised


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str


def _test(evidence: Evidence, tested: Tested) -> str:
    count = evidence.count
    said = f"{capitalised(count(tested.metrics.rows))} predictions {tested.period}"
    if evidence.trained:
        said += ", for people whom the model never saw"
    if evidence.is_later and evidence.gives_absolute_risk:
        said += ", on a later date than any that it learned from"
    return f"{said}. The outcome followed {count(tested.metrics.positives)} of them."


def _latest_month(evidence: Evidence, tested: Tested) -> str:
    first, last = tested.months
    months = {date.fromisoformat(f"{each.group}-01"): each.metrics for each in evidence.by_month}
    latest = max((month for month in months if first <= month <= last), default=None)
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
    if earlier := evidence.earlier:
        said += f" For predictions {earlier.period} it was {interval(earlier.metrics.auroc, 2)}."
    return said + _latest_month(evidence, tested)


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
        f"{percent_interval(capacity.ppv)} have the outcome, against {percent(tested.metrics.observed)} of everyone. "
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
        f"The model predicted {percent(metrics.predicted)} on average, and {percent(metrics.observed)} had the "
        f"outcome: {interval(observed_over_predicted(metrics), 2)} times as many."
    )


def _gain(gain: Lead, tested: Tested) -> str:
    without = number(tested.metrics.auroc.value - gain.auroc.value, 2)
    said = f"Without that its AUROC would be {without}, so the gain is {interval(gain.auroc, 3, '+')}"
    if bounds(gain.auroc)[0] > 0:
        return f"{said}."
    if bounds(gain.log_loss)[1] < 0:
        return f"{said}: no clear gain in ranking, but the risks are clearly more accurate."
    return f"{said}: no clear gain."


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
        why = f": {trained.procedure.auto.why}" if trained.procedure.auto else ""
        return f"{said} The model was not adapted to it{why}."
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
