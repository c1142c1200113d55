"""Choosing a model's numbers, and their scales, from the rows in its loss. Each needs enough people."""

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.scales import Scale
from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.codes.number_names import CARE, TABLE, is_result, needs_time, origin, series_name, subject_of
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.study.settings import Features

# Numbers are dense, so only the labs that most people have are read as numbers. Every lab has its tokens.
MOST_LABS = 50
# A count is never stretched, or a rare one would escape the penalty that rare codes bear.
_LEAST_SPREAD_OF_A_COUNT = 1.0
_LEAST_DEVIATION = 1e-5


def _is_asked_for(name: str, features: Features) -> bool:
    asked = {CARE: features.reads_care, "lab": "labs" in features.derived, TABLE: True}
    return asked[origin(name)] and (features.time or not needs_time(name))


def _sums(rows: Rows, names: list[str], group: Group) -> np.ndarray:
    """For each name: the people who have it, the rows that have it, and their sum and sum of squares."""
    sums = np.zeros((4, len(names)))
    person = pd.factorize(rows["subject_id"])[0]
    order = np.argsort(person, kind="stable")
    last_counted = np.full(len(names), -1)
    for found in rows.numbers(names, order):
        values = np.arcsinh(found.value.astype(float))
        holder, column = np.divmod(pd.unique(person[order[found.row]] * len(names) + found.column), len(names))
        # One person's rows may lie in two chunks.
        sums[0] += np.bincount(column, holder > last_counted[column], len(names))
        np.maximum.at(last_counted, column, holder)
        sums[1:] += [np.bincount(found.column, values**power, len(names)) for power in range(3)]
    sums[1, [not is_result(name) for name in names]] = len(rows)
    return np.asarray(group.sum(sums))


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def learn_scales(sets: list[Rows], features: Features, group: Group) -> dict[str, Scale]:
    held = group.gather([name for rows in sets for name in rows.histories.numbers.names])
    names = sorted({name for shard in held for name in shard if _is_asked_for(name, features)})
    if not names:
        return {}
    by_set = np.array([_sums(rows, names, group) for rows in sets])
    # Two sets may hold the same people, so the larger counts.
    people = pd.Series(by_set[:, 0].max(axis=0), names)
    count, total, squares = by_set[:, 1:].sum(axis=0)
    centres = total / np.maximum(count, 1)
    deviations = np.sqrt(np.maximum(squares / np.maximum(count, 1) - centres**2, 0))
    labs = sorted({subject_of(name) for name in names if origin(name) == "lab"})
    rarer_labs = set(sorted(labs, key=lambda lab: -people[series_name("latest", lab)])[MOST_LABS:])
    return {
        name: Scale(_rounded(centre), _rounded(max(2 * deviation, 0 if is_result(name) else _LEAST_SPREAD_OF_A_COUNT)))
        for name, centre, deviation in zip(names, centres, deviations, strict=True)
        if people[name] >= FEWEST_PEOPLE and deviation > _LEAST_DEVIATION and subject_of(name) not in rarer_labs
    }
