"""The day on which each subject meets a code set or a lab rule."""

from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from stablerisk.shared.codes.source_codes import STANDARD_SYSTEMS, bare
from stablerisk.shared.study.rules import PREFIX_SYSTEMS, BySex, CodeSet, LabRule


def any_of(conditions: list[Column]) -> Column:
    """Halved, so that a list of thousands of codes does not nest thousands deep."""
    if len(conditions) <= 2:
        return reduce(lambda left, right: left | right, conditions)
    return any_of(conditions[::2]) | any_of(conditions[1::2])


def _matches(rule: CodeSet | LabRule) -> Column:
    """On native codes, in the version that the claim was written in."""
    code = F.col("code")
    if isinstance(rule, LabRule):
        return (F.col("kind") == "lab") & F.lower(code).isin(*(each.strip().lower() for each in rule.lab))
    conditions = []
    if rule.codes:
        conditions.append(F.lower(code).isin(*(each.strip().lower() for each in rule.codes)))
        conditions.append(F.col("system").isin(*STANDARD_SYSTEMS) & code.isin(*map(bare, rule.codes)))
    for key, system in PREFIX_SYSTEMS.items():
        prefixes = getattr(rule, key)
        by_length = [
            code.substr(1, length).isin(*(prefix for prefix in prefixes if len(prefix) == length))
            for length in sorted(set(map(len, prefixes)))
        ]
        if by_length:
            conditions.append((F.col("system") == system) & any_of(by_length))
    return any_of(conditions)


def _abnormal(rule: CodeSet | LabRule) -> Column:
    if not isinstance(rule, LabRule):
        return F.lit(True)
    limit = rule.below if rule.above is None else rule.above
    sex = F.col("sex")
    threshold: Any = (
        F.when(sex == "M", limit.male).when(sex == "F", limit.female) if isinstance(limit, BySex) else limit
    )
    return F.col("value") < threshold if rule.above is None else F.col("value") > threshold


def _chain(rule: CodeSet | LabRule, matched_on: Column) -> tuple[Column, Column]:
    """The days of the first and of the last match of the earliest chain that meets the rule."""
    if rule.count == 1:
        return F.min(matched_on), F.min(matched_on)

    def extend(chain: Column, day: Column) -> Column:
        far_enough = (F.size(chain) == 0) | (F.datediff(day, F.element_at(chain, -1)) >= rule.days_apart)
        return F.when((F.size(chain) < rule.count) & far_enough, F.array_append(chain, day)).otherwise(chain)

    days = F.collect_set(matched_on) if rule.days_apart else F.collect_list(matched_on)
    chain = F.aggregate(F.sort_array(days), F.array().cast("array<date>"), extend)
    return F.when(F.size(chain) == rule.count, chain[0]), F.get(chain, rule.count - 1)


def rule_dates(
    events: DataFrame, codes: DataFrame, subjects: DataFrame, rules: dict[str, CodeSet | LabRule]
) -> DataFrame:
    """A column for each rule with the day it is met, and `<name>_began` with the day of its first match."""
    # Looking an event's code up is far cheaper than trying every prefix on it.
    named = codes.where(any_of([_matches(rule) for rule in rules.values()])).select("code")
    relevant = events.join(F.broadcast(named), "code", "semi")
    if any(isinstance(rule, LabRule) for rule in rules.values()):
        relevant = relevant.join(subjects.select("subject_id", "sex"), "subject_id")
    columns = []
    for name, rule in rules.items():
        began, met = _chain(rule, F.when(_matches(rule) & _abnormal(rule), F.col("date")))
        columns += [met.alias(name), began.alias(f"{name}_began")]
    return relevant.groupBy("subject_id").agg(*columns)
