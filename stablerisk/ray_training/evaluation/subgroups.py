"""Accuracy, calibration and flags by group. No figure here rests on a few people, or gives them by subtraction."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation.capacity import TopShare, is_few, outcomes_of
from stablerisk.ray_training.evaluation.levels import totals
from stablerisk.ray_training.evaluation.performance import Judge, is_populous, populous_groups
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.evaluation import Estimate, Subgroup
from stablerisk.shared.wording import group_name


def _name_of_the_rest(rest: pd.DataFrame, groups: pd.Series, by: str, group: Group) -> str:
    """A value that only a few people have is not named."""
    values = group.distinct(groups[rest.index].unique())
    people = group.sum(rest.subject_hash.groupby(groups[rest.index]).nunique().reindex(values, fill_value=0))
    named = values[people >= FEWEST_PEOPLE]
    if not 0 < len(named) <= 4:
        return f"Groups by {by.replace('_', ' ')} too small to show alone"
    others = ["others"] if len(named) < len(people) else []
    return f"Too few to show alone: {', '.join([*(group_name(by, value) for value in named), *others])}"


def _showable(place: np.ndarray, sizes: np.ndarray, rests_on_few: Callable[[np.ndarray], bool]) -> set[int]:
    """The groups whose figure may be shown. The whole less these gives the others', which must be safe too."""
    shown = [each for each in range(len(sizes)) if not rests_on_few(place == each)]
    shown.sort(key=lambda each: -sizes[each])
    while shown and rests_on_few(~np.isin(place, shown)):
        shown.pop()
    return set(shown)


def _estimates(table: pd.DataFrame, place: np.ndarray, count: int, top: TopShare, judge: Judge) -> dict[str, Estimate]:
    """The cutoff is everyone's, so all groups are resampled together."""
    label = table.label.to_numpy(float)
    probability = table.probability.to_numpy(float)

    def figures(weight: np.ndarray) -> dict[str, np.ndarray]:
        flags = top.flags(weight)
        rows, cases, expected, flagged, found = (
            totals(place, count, weight * each, judge.group).T for each in (1, label, probability, flags, flags * label)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = {"ratio": cases / expected, "flag_rate": flagged / rows, "sensitivity": found / cases}
        return {f"{name} {group}": value for name, values in ratios.items() for group, value in enumerate(values)}

    return judge.estimates(table, figures)


def by_attribute(table: pd.DataFrame, by: str, judge: Judge, share: float) -> list[Subgroup]:
    """The groups that are large enough, and then the others as one."""
    group = judge.group
    groups = attribute(table, by)
    values = populous_groups(table, groups, group)
    place = groups.map({value: number for number, value in enumerate(values)}).fillna(len(values)).to_numpy(np.int64)
    sizes = np.trim_zeros(totals(place, len(values) + 1, np.ones(len(table)), group), "b")
    top = TopShare.of(table, "probability", share, judge.within_dates, group)
    flags = top.flags(table.weight.to_numpy(float))
    outcomes = outcomes_of(table, flags)
    with_rate = _showable(place, sizes, lambda rows: is_few(table, group, rows & (flags > 0), rows & (flags < 1)))
    with_found = _showable(place, sizes, lambda rows: is_few(table, group, *(rows & each for each in outcomes)))
    judge = replace(judge, replicates=judge.replicates // 2)
    estimates = _estimates(table, place, len(sizes), top, judge)
    found = []
    for number, value in enumerate([*values, None][: len(sizes)]):
        rows = table[place == number]
        is_judged = is_populous(rows, group)
        found.append(
            Subgroup(
                group=value,
                name=_name_of_the_rest(rows, groups, by, group) if value is None else group_name(by, value),
                rows=sizes[number] if group.sum(rows.subject_hash.nunique()) >= FEWEST_PEOPLE else None,
                metrics=judge.measure(rows) if is_judged else None,
                observed_over_expected=estimates[f"ratio {number}"] if is_judged else None,
                flag_rate=estimates[f"flag_rate {number}"] if number in with_rate else None,
                sensitivity=estimates[f"sensitivity {number}"] if is_judged and number in with_found else None,
            )
        )
    return found
