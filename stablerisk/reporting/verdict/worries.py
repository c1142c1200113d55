"""What should worry a reader. A fault is named only if it is both large enough to matter and beyond chance."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from math import hypot, log
from statistics import NormalDist

from stablerisk.reporting import small_counts
from stablerisk.reporting.figures import bounds, interval, number, percent, risk
from stablerisk.reporting.model_words import kinds_in_words, score_in_words
from stablerisk.reporting.verdict import calibration
from stablerisk.reporting.verdict.calibration import Level, Z
from stablerisk.reporting.verdict.evidence import Evidence, Tested
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Estimate, Metrics, Subgroup

# The usual least number for a validation.
_ENOUGH_CASES = 100
_WEAK_AUROC = 0.65
_AUROC_FALL = 0.02
_GROUP_AUROC_GAP = 0.1
# Factors by which a ratio may differ from what it should be.
_LEVEL_LIMIT = 1.15
_SLOPE_LIMIT = 1.25
_GROUP_LIMIT = 1.25
_MORE_UNKNOWN = 0.05
_RECENT = timedelta(days=170)


@dataclass(frozen=True)
class Worry:
    kind: str
    text: str


def _of_design(evidence: Evidence) -> Iterator[Worry]:
    if evidence.data.simulated:
        yield Worry("simulated", "The data is simulated, so these figures say nothing about real patients.")
    if not evidence.gives_absolute_risk:
        yield Worry(
            "uses_the_future",
            "The design chooses its rows by what happened later, which no one knows when a prediction is made. The "
            "figures may be far better than in use, and the output is no absolute risk. Deploy a landmark design.",
        )
    elif not evidence.data.has_enrolment:
        yield Worry(
            "no_enrolment",
            "The data does not say who was enrolled when. People who left unseen can count as free of the outcome, "
            "which makes both the predicted and the observed risks too low.",
        )


def _of_size(evidence: Evidence) -> Iterator[Worry]:
    tested = evidence.tested
    if tested is None:
        yield Worry("few_cases", f"Under {FEWEST_PEOPLE} tested people had the outcome, or under that many did not.")
        return
    if tested.metrics.positives < _ENOUGH_CASES:
        cases = evidence.count(tested.metrics.positives)
        said = f"The test has only {cases} cases. With fewer than {_ENOUGH_CASES}, even a large fault can go unseen."
        yield Worry("few_cases", said)
    if evidence.trained is None or evidence.is_later:
        return
    if "test_post" in evidence.cohort.splits:
        yield Worry("latest_unjudged", "The latest test has too few known outcomes to show, so this is an earlier one.")
    elif evidence.gives_absolute_risk:
        yield Worry(
            "no_later_test",
            "The model was tested on the period that it learned from. It may do less well on later patients.",
        )


def _of_ranking(evidence: Evidence, tested: Tested) -> Iterator[Worry]:
    auroc = tested.metrics.auroc
    if not bounds(auroc)[0] > 0.5:
        yield Worry("chance", f"An AUROC of {interval(auroc, 2)} cannot be told from chance, which gives 0.50.")
    elif auroc.value < _WEAK_AUROC:
        yield Worry("weak", f"An AUROC of {number(auroc.value, 2)} is weak: chance gives 0.50.")
    if best := tested.best_score:
        low, high = bounds(best.paired.lead.auroc)
        score = score_in_words(best.name)
        if high < 0:
            yield Worry("worse_than_simpler", f"Ranking by {score} is clearly better, and needs no model.")
        elif low <= 0:
            yield Worry("no_better_than_simpler", f"The model may be no better than ranking by {score}.")
    if evidence.earlier:
        before = evidence.earlier.metrics.auroc
        if before.value - auroc.value > max(_AUROC_FALL, Z * hypot(before.error, auroc.error)):
            fall = f"from {number(before.value, 2)} on the earlier dates to {number(auroc.value, 2)}"
            yield Worry("declined", f"The AUROC fell {fall}, which is beyond chance.")


def _side(ratio: Estimate, limit: float) -> int:
    """1 if the ratio is clearly and materially above 1, -1 if so below it, and otherwise 0."""
    low, high = bounds(ratio)
    return int(ratio.value > limit and low > 1) - int(ratio.value < 1 / limit and high < 1)


def _wrong_level(level: Level, ratio: Estimate, when: str = "") -> Worry | None:
    side = _side(ratio, _LEVEL_LIMIT)
    if side > 0:
        return Worry("risks_too_low", f"The risks are too low{when}: {level}. Recalibrate before quoting one.")
    if side < 0:
        advice = "Look for missing claims, and then recalibrate."
        return Worry("risks_too_high", f"The risks are too high{when}: {level}. {advice}")
    return None


def _wrong_level_of_late(tested: Tested, months: dict[date, Metrics]) -> Worry | None:
    """Over a long test, errors to either side can cancel out."""
    recent = {month: metrics for month, metrics in months.items() if max(months) - month <= _RECENT}
    if len(recent) == len(months):
        return None
    level = Level.of(*recent.values())
    # Months with few cases are hidden, which lifts the rate of those that are barely shown.
    if level.observed > level.predicted and level.cases < 2 * FEWEST_PEOPLE * len(recent):
        return None
    return _wrong_level(level, level.ratio(tested), f" for the predictions since {min(recent):%B %Y}")


def _of_risks(evidence: Evidence, tested: Tested) -> Iterator[Worry]:
    metrics = tested.metrics
    overall = _wrong_level(Level.of(metrics), tested.details.observed_over_predicted)
    if overall:
        yield overall
    of_late = _wrong_level_of_late(tested, evidence.tested_months)
    if of_late and not (overall and overall.kind == of_late.kind):
        yield of_late
    side = _side(calibration.slope(metrics), _SLOPE_LIMIT)
    slope = f"the calibration slope is {number(metrics.calibration_slope, 2)}, and should be 1"
    if side > 0:
        yield Worry("risks_too_narrow", f"Patients differ in risk more than the model says: {slope}.")
    if side < 0:
        yield Worry("risks_too_extreme", f"Patients differ in risk less than the model says: {slope}.")


def _faults(group: Subgroup, tested: Tested, z: float, is_absolute: bool) -> Iterator[str]:
    """Against everyone, so that a fault of the whole model is not said again for each group."""
    metrics = group.metrics
    ratio = group.observed_over_expected
    if metrics is None:
        return
    if is_absolute and ratio and ratio.high:
        overall = tested.details.observed_over_predicted.value
        least = max(log(_GROUP_LIMIT), z / Z * log(ratio.high / ratio.value))
        if min(abs(log(ratio.value / overall)), abs(log(ratio.value))) > least:
            yield f"the risks are too {'low' if ratio.value > 1 else 'high'} ({Level.of(metrics)})"
    # Within an age band the AUROC is always lower, as age no longer helps, so it must also be weak.
    is_lower = tested.metrics.auroc.value - metrics.auroc.value > max(_GROUP_AUROC_GAP, z * metrics.auroc.error)
    if is_lower and metrics.auroc.value < _WEAK_AUROC:
        yield f"the model ranks them only weakly, with an AUROC of {interval(metrics.auroc, 2)}"
    found = group.sensitivity
    everyone = tested.details.capacity
    if is_absolute and found and not everyone.few_people:
        usual = everyone.sensitivity.value
        if usual - found.value > max(usual / 2, z * found.error):
            yield f"only {percent(found.value)} of their cases are flagged, against {percent(usual)} of all cases"


def _of_groups(evidence: Evidence, tested: Tested) -> Iterator[Worry]:
    groups = [group for of_attribute in tested.details.groups.values() for group in of_attribute if group.group]
    if tested.details.groups and not groups:
        yield Worry("groups_unjudged", "The cases are too few to show whether any group is served badly.")
    for group in groups:
        # Among many groups, one would pass the usual bar by chance.
        z = NormalDist().inv_cdf(1 - 0.025 / len(groups))
        if faults := list(_faults(group, tested, z, evidence.gives_absolute_risk)):
            yield Worry("group", f"{group.name}: {'; '.join(faults)}.")


def _of_changes(evidence: Evidence, tested: Tested) -> Iterator[Worry]:
    for change in sorted(evidence.changes, key=lambda change: change.date):
        if change != evidence.change_at_shift:
            first, last = tested.months
            then = "The model was not adapted to that"
            if change.date > last:
                then += ", and no later prediction was tested"
            elif change.date <= first:
                then += ", but it was tested on later predictions"
            yield Worry("shift", f"In {change.date:%B %Y} {kinds_in_words(change.kinds)}. {then}.")
    step = small_counts.rate_change(evidence.cohort.outcome_rates)
    if step and max(step.before, step.after) > _LEVEL_LIMIT * min(step.before, step.after):
        rates = f"from {risk(step.before)} to {risk(step.after)}"
        yield Worry("outcome_rate", f"The outcome's rate went {rates} by {step.date:%B %Y}, which is beyond chance.")
    if evidence.trained and evidence.is_later:
        usual, now = (evidence.trained.statistics[split].unseen_share for split in ("train", "test_post"))
        if now - usual > _MORE_UNKNOWN:
            shares = f"{percent(now, 0)} of the tested people's codes are unknown to the model, against"
            yield Worry("unknown_codes", f"{shares} {percent(usual, 0)} when it learned.")


def worries(evidence: Evidence) -> list[Worry]:
    found = [*_of_design(evidence), *_of_size(evidence)]
    if tested := evidence.tested:
        found += _of_ranking(evidence, tested)
        found += _of_risks(evidence, tested) if evidence.gives_absolute_risk else []
        found += _of_changes(evidence, tested)
        found += _of_groups(evidence, tested)
    return found
