"""A cohort's definition in plain sentences, for results, reports and model cards."""

from stablerisk.shared.codes import patterns
from stablerisk.shared.study.code_lists import CodeList, some
from stablerisk.shared.study.cohort import CaseControl, Cohort, Horizon, Landmark
from stablerisk.shared.study.rules import (
    AllOf,
    AnyOf,
    AnyRule,
    BySex,
    CodeSet,
    LabRule,
    NamedEvent,
    PaidAbove,
    is_event,
    leaves,
)
from stablerisk.shared.wording import counted, joined

_EVENTS = {"death": "death", "admission": "a hospital admission", "emergency_visit": "an emergency visit"}
_SPELLED_OUT = {
    "cad": "coronary artery disease",
    "ckd": "chronic kidney disease",
    "copd": "chronic obstructive pulmonary disease",
    "hcc": "hepatocellular carcinoma",
    "nafld": "non-alcoholic fatty liver disease",
    "abnormal_alt": "abnormal ALT",
    "hepatitis_b": "hepatitis B",
    "hepatitis_c": "hepatitis C",
}
_MATCHED_ON = {
    "sex": "sex",
    "birth_year": "year of birth",
    "visits": "number of visits",
    "month": "calendar month",
    "first_age": "age at the first record",
    "record_years": "years of records",
}


def _codes_in_words(codes: CodeList) -> str:
    lists = [
        f"{patterns.TITLES[system]} {some([patterns.as_written(system, pattern) for pattern in stored], 5)}"
        for system, stored in codes.patterns.items()
        if stored
    ]
    return "; ".join([*lists, some(list(codes.codes), 5)] if codes.codes else lists)


def name_in_words(name: str) -> str:
    return _SPELLED_OUT.get(name) or name.replace("_", " ")


def _code_set(rule: CodeSet) -> str:
    codes = _codes_in_words(rule) + (f"; but not {_codes_in_words(rule.without)}" if rule.without else "")
    what = "a primary code" if rule.position else "a code"
    if rule.name == codes:
        return f"{what} for {codes}"
    return f"{what} for {name_in_words(rule.name)} ({codes})" if rule.name else f"{what} among {codes}"


def _lab_rule(rule: LabRule) -> str:
    limit = rule.below if rule.above is None else rule.above
    unit = f" {rule.unit}" if rule.unit else ""
    if isinstance(limit, BySex):
        threshold = f"{limit.male:g}{unit} in men or {limit.female:g}{unit} in women"
    else:
        threshold = f"{limit:g}{unit}"
    result = f"a result of test {some(list(rule.lab), 3)} {'below' if rule.above is None else 'above'} {threshold}"
    return f"{name_in_words(rule.name)} ({result})" if rule.name else result


def _group(rule: AnyOf | AllOf) -> str:
    parts = [rule_in_words(part) for part in rule.parts]
    if len(parts) == 1:
        words = parts[0]
    elif isinstance(rule, AnyOf):
        words = f"either {', or '.join(parts)}"
    else:
        words = f"{'both' if len(parts) == 2 else 'all of'} {', and '.join(parts)}"
    if isinstance(rule, AllOf) and rule.within_days is not None:
        span = f"within {counted(rule.within_days, 'day')} of each other"
        words += f", {span if rule.within_days else 'on the same day'}"
    return f"{name_in_words(rule.name)} ({words})" if rule.name else f"({words})"


def _once(rule: AnyRule) -> str:
    if isinstance(rule, NamedEvent):
        return _EVENTS[rule.event]
    if isinstance(rule, PaidAbove):
        return f"a total paid of more than {rule.paid_above:,.2f}".removesuffix(".00")
    if isinstance(rule, AnyOf | AllOf):
        return _group(rule)
    words = _code_set(rule) if isinstance(rule, CodeSet) else _lab_rule(rule)
    return f"{words} in {joined(list(rule.setting), 'or')} care" if rule.setting else words


def rule_in_words(rule: AnyRule) -> str:
    """
    >>> rule_in_words(CodeSet(icd10=["I50"], setting="outpatient", count=2, days_apart=30, within_days=365))
    'a code among ICD-10-CM I50 in outpatient care 2 times, at least 30 days apart and within 365 days'
    """
    words = _once(rule)
    if rule.count > 1:
        spacing = [f"at least {rule.days_apart} days apart"] if rule.days_apart > 1 else []
        spacing += [] if rule.within_days is None else [f"within {counted(rule.within_days, 'day')}"]
        words += f" on {rule.count} different days" if rule.days_apart == 1 else f" {rule.count} times"
        words += f", {' and '.join(spacing)}" if spacing else ""
    return f"{words} in the last {counted(rule.last_days, 'day')}" if rule.last_days else words


def _landmark_rows(design: Landmark) -> str:
    if design.index:
        offset = f"{counted(design.offset_days, 'day')} after" if design.offset_days else "on the day that"
        discharge = " A stay counts on the day of discharge." * any(
            is_event(leaf, "admission") for leaf in leaves(design.index)
        )
        who = "each time they have" if design.each else "they first have"
        when = "each time they have" if design.each and not design.offset_days else f"{offset} {who}"
        return f"A subject has a row {when} {rule_in_words(design.index)}.{discharge}"
    dates = [f"on {some([str(day) for day in sorted(design.dates)])}"] if design.dates else []
    if design.every_months:
        since = "after that" if design.dates else f"from {design.start or 'a year into the data'}"
        dates.append(f"every {counted(design.every_months, 'month').removeprefix('1 ')} {since}")
    return f"Each subject who is alive and active has a row {' and '.join(dates)}."


def _rows(cohort: Cohort) -> str:
    design = cohort.design
    if isinstance(design, Landmark):
        return _landmark_rows(design)
    if isinstance(design, CaseControl):
        keys = [_MATCHED_ON[key] for key in design.match_on]
        return (
            f"Each subject has one row, {counted(design.window_days, 'day')} before the outcome (cases) or the last "
            f"record (controls). Each case has up to {counted(design.controls, 'control')}"
            + (f", matched on {joined(keys, 'and')}." if keys else ".")
        )
    if isinstance(design, Horizon):
        matched = " Cases and controls are matched on their pattern of visits." * (design.match == "propensity")
        return (
            f"Each subject with {rule_in_words(design.index)} has one row, without the last "
            f"{counted(design.mask_days, 'day')} before the outcome or the end of follow-up.{matched}"
        )
    return "The rows are the subjects and dates of the study's own file."


def _outcome(cohort: Cohort) -> list[str]:
    days = counted(cohort.horizon_days, "day")
    if cohort.outcome is None:
        return [f"The outcome is the label that the file gives, for the {days} after a row's date."]
    since = "the index" if isinstance(cohort.design, Horizon) else "a row's date"
    sentences = [f"The outcome is {rule_in_words(cohort.outcome)}, in the {days} after {since}."]
    if any(is_event(leaf, "admission") for leaf in leaves(cohort.outcome)):
        sentences.append("Inpatient claims that overlap, or follow on the same or the next day, are one admission.")
    if all(is_event(leaf, "death") for leaf in leaves(cohort.outcome)):
        return sentences
    if cohort.washout is None:
        return [*sentences, "It is the first ever: anyone with an earlier record of it, even one, is left out."]
    if cohort.washout:
        return [*sentences, f"Anyone with a record of it in the last {counted(cohort.washout, 'day')} is left out."]
    return [*sentences, "It can recur: having had it leaves no one out."]


def _ages(cohort: Cohort) -> str | None:
    if cohort.min_age is None:
        return None if cohort.max_age is None else f"aged {cohort.max_age} or less"
    return f"aged {cohort.min_age} or more" if cohort.max_age is None else f"aged {cohort.min_age} to {cohort.max_age}"


def _demands(cohort: Cohort) -> list[str]:
    demands = [f"be {ages}"] if (ages := _ages(cohort)) else []
    if cohort.history_days:
        demands.append(f"have at least {counted(cohort.history_days, 'day')} of history")
    if cohort.min_visits:
        demands.append(f"have had at least {counted(cohort.min_visits, 'visit')}")
    return [f"Subjects must {joined(demands, 'and')}."] if demands else []


def describe(cohort: Cohort) -> list[str]:
    return [
        _rows(cohort),
        *_demands(cohort),
        *(f"They must have had {rule_in_words(rule)}." for rule in cohort.require),
        *(f"They must not have had {rule_in_words(rule)}." for rule in cohort.exclude),
        *(f"They must never, before or after, have {rule_in_words(rule)}." for rule in cohort.exclude_ever),
        *_outcome(cohort),
    ]


def rule_in_brief(rule: AnyRule) -> str:
    """By its name if it has one, without the codes."""
    if not rule.name or isinstance(rule, NamedEvent):
        return rule_in_words(rule)
    recently = f" in the last {counted(rule.last_days, 'day')}" if rule.last_days else ""
    return name_in_words(rule.name) + recently


def _when_assessed(cohort: Cohort) -> str:
    design = cohort.design
    if isinstance(design, CaseControl):
        return "as cases and matched controls" if design.match_on else "as cases and controls"
    if isinstance(design, Horizon):
        return f"followed from {rule_in_brief(design.index)}"
    if not isinstance(design, Landmark):
        return "on the dates of the study's own file"
    if design.index is None:
        if design.every_months:
            return f"assessed every {counted(design.every_months, 'month').removeprefix('1 ')}"
        return f"assessed on {counted(len(design.dates), 'date')}" if design.dates[1:] else "assessed once"
    moment = f"{counted(design.offset_days, 'day')} after" if design.offset_days else "at"
    is_discharge = is_event(design.index, "admission") and design.index.count == 1
    index = "discharge from hospital" if is_discharge else f"record of {rule_in_brief(design.index)}"
    return f"assessed {moment} {'each' if design.each else 'their first'} {index}"


def who_in_brief(cohort: Cohort) -> str:
    traits = [ages] if (ages := _ages(cohort)) else []
    if cohort.require:
        traits.append(f"with {joined([rule_in_brief(rule) for rule in cohort.require])}")
    if barred := (*cohort.exclude, *cohort.exclude_ever):
        traits.append(f"without {joined([rule_in_brief(rule) for rule in barred], 'or')}")
    return f"{'People ' + ', '.join(traits) if traits else 'All people in the data'}, {_when_assessed(cohort)}."


def outcome_in_brief(cohort: Cohort) -> str:
    within = f"within {counted(cohort.horizon_days, 'day')}"
    if cohort.outcome is None:
        return f"the label of the study's own file, {within}"
    is_first = cohort.washout is None and not all(is_event(leaf, "death") for leaf in leaves(cohort.outcome))
    return f"{rule_in_brief(cohort.outcome)}{', for the first time,' * is_first} {within}"
