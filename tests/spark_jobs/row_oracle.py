"""A cohort's rows and labels in plain Python, one subject at a time, from the words of docs/cohorts.md.

A cohort is the mapping that a study file holds, with day numbers for dates. Nothing here is shared with the product.
"""

from dataclasses import dataclass

from tests.spark_jobs.random_records import on
from tests.spark_jobs.rule_oracle import NEVER, View, chains, firing_days, leaves, matches


@dataclass(frozen=True)
class Source:
    has_enrolment: bool
    end: int
    lag: int = 0

    @property
    def complete(self):
        return self.end - self.lag


def visits(subject, day):
    """The days with a diagnosis, which is the only kind of input, as known on the day."""
    return sorted({claim.day for claim in subject.claims if claim.amount and claim.known <= day})


def age(subject, day):
    today = on(day)
    return today.year - subject.born.year - ((today.month, today.day) < (subject.born.month, subject.born.day))


def _spell(subject, day):
    covered = subject.enrolment
    if len(covered) == 2 and covered[1][0] == covered[0][1] + 1:
        covered = [(covered[0][0], covered[1][1])]
    return next((spell for spell in covered if spell[0] <= day <= spell[1]), None)


def followed_until(subject, day, source):
    death = subject.death
    if not source.has_enrolment:
        # These subjects visit too irregularly for silence to show leaving, which test_silence.py covers.
        return min(NEVER if death is None else death, source.complete)
    spell = _spell(subject, day)
    if spell is None:
        return day
    end = source.end if spell[1] > source.end + 31 else spell[1]
    if death is not None and end < death <= end + 31:
        end = death
    return min(end, source.complete) if source.lag else end


def washout(cohort):
    recurs = [leaf.get("event", "paid_above" in leaf) for leaf in leaves(cohort["outcome"])]
    return cohort.get("washout_days", 0 if all(recurs) and set(recurs) != {"death"} else None)


def _history_days(cohort):
    if cohort["design"]["kind"] != "landmark" or all(
        leaf.get("event") == "death" for leaf in leaves(cohort["outcome"])
    ):
        return cohort.get("min_history_days", 0)
    return cohort.get("min_history_days", 365 if washout(cohort) is None else min(washout(cohort), 365))


def is_eligible(subject, cohort, day, record_start):
    known = View(subject, known_by=day)
    return (
        cohort.get("min_age", 0) <= age(subject, day) <= cohort.get("max_age", 200)
        and (not _history_days(cohort) or day - record_start >= _history_days(cohort))
        and all(firing_days(rule, known) for rule in cohort.get("require", ()))
        and not any(firing_days(rule, known) for rule in cohort.get("exclude", ()))
        and not any(firing_days(rule, View(subject)) for rule in cohort.get("exclude_ever", ()))
    )


def _has_had(subject, outcome, day, known_by, days=None):
    """A washout dates a stay on its last day, as every input does."""
    view = View(subject, known_by, after=-NEVER if days is None else day - days, as_outcome=days is None)
    return any(then <= day for leaf in leaves(outcome) for then in matches(leaf, view))


def _outcome_day(subject, cohort, day):
    outcome = cohort["outcome"]
    if "paid_above" in outcome:
        days = sorted({claim.day for claim in subject.claims if claim.day > day})
        totals = {then: sum(claim.amount for claim in subject.claims if day < claim.day <= then) for then in days}
        return next((then for then in days if totals[then] > outcome["paid_above"]), None)
    if washout(cohort) is None and _has_had(subject, outcome, day, NEVER):
        return None
    return next(iter(firing_days(outcome, View(subject, after=day, as_outcome=True))), None)


def ending(subject, cohort, day, source):
    """(label, days, event): what came first after the day."""
    horizon = cohort["design"]["horizon_days"]
    end = followed_until(subject, day, source)
    outcome = _outcome_day(subject, cohort, day)
    for later in range(day + 1, day + horizon + 1):
        if later > end:
            return None, max(end - day, 0), "censored"
        if later in (outcome, subject.death):
            return later == outcome, later - day, "outcome" if later == outcome else "death"
    return False, horizon, "none"


def _is_at_risk(subject, cohort, day):
    alive = subject.death is None or subject.death > day
    return alive and (washout(cohort) == 0 or not _has_had(subject, cohort["outcome"], day, day, washout(cohort)))


def _record_start(subject, day, source, is_index):
    """The start of the follow-up that holds the day, or None if the subject is not active on it."""
    if source.has_enrolment:
        spell = _spell(subject, day)
        return spell[0] if spell else None
    seen = visits(subject, day)
    if not is_index and not (seen and day - seen[-1] < 365):
        return None
    return seen[0] if seen else day


def landmark(subject, cohort, source):
    """(day, visits, label, days, event) for each of the subject's rows."""
    design = cohort["design"]
    days = design.get("dates")
    if "index" in design:
        fired = firing_days(design["index"], View(subject))[: None if design.get("each") else 1]
        days = [day + design.get("offset_days", 0) for day in fired]
    for day in days:
        start = _record_start(subject, day, source, "index" in design and not design.get("offset_days"))
        seen = len(visits(subject, day))
        if start is None or day > source.end or seen < cohort.get("min_visits", 1):
            continue
        if _is_at_risk(subject, cohort, day) and is_eligible(subject, cohort, day, start):
            yield day, seen, *ending(subject, cohort, day, source)


def table(subject, cohort, source, days):
    for day in days:
        if _is_at_risk(subject, cohort, day) and is_eligible(subject, cohort, day, None):
            yield day, len(visits(subject, day)), *ending(subject, cohort, day, source)


def _first_outcome(subject, cohort):
    return next(iter(firing_days(cohort["outcome"], View(subject, as_outcome=True))), None)


def case_control(subject, cohort):
    """(day, visits, label) if the subject may be matched, or else None."""
    if not subject.claims:
        return None
    outcome = _first_outcome(subject, cohort)
    days = [claim.day for claim in subject.claims]
    day = (max(days) if outcome is None else outcome) - cohort["design"]["window_days"]
    seen = len(visits(subject, day))
    if seen < cohort.get("min_visits", 1) or _has_had(subject, cohort["outcome"], day, day):
        return None
    return (day, seen, outcome is not None) if is_eligible(subject, cohort, day, min(days)) else None


def horizon(subject, cohort, source):
    """(day, visits, label), or None. The source has enrolment."""
    design = cohort["design"]
    found = chains(design["index"], View(subject, until=source.complete))
    if not found:
        return None
    met = min(last for _, last in found)
    index = met if design["index_at"] == "last" else min(first for first, last in found if last == met)
    spell = _spell(subject, index)
    if spell is None or not is_eligible(subject, cohort, index, spell[0]):
        return None
    end = min(followed_until(subject, index, source), NEVER if subject.death is None else subject.death)
    outcome = _first_outcome(subject, cohort)
    outcome = outcome if outcome is not None and outcome <= end else None
    if outcome is not None and outcome - index < max(design["min_lead_days"], 1):
        return None
    if end - index < design["min_follow_up_days"] or (outcome is None and end - index < design["horizon_days"]):
        return None
    day = (end if outcome is None else outcome) - design["mask_days"]
    seen = len(visits(subject, day))
    if day < index or seen < cohort.get("min_visits", 1) or _has_had(subject, cohort["outcome"], day, day):
        return None
    return day, seen, outcome is not None and outcome - index <= design["horizon_days"]
