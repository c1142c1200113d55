"""Whether two sets of rows are largely of the same people, though one set is known only from a model's folder.

A count sketch (Charikar et al. 2002): each person adds +1 or -1 to one of some sums, both by a hash. The sums of two
groups agree beyond chance if the groups overlap, while one person is lost among the others in a sum.
"""

from datetime import date

import numpy as np
import polars as pl

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.days import day_number
from stablerisk.shared.hashing import uniform_hash
from stablerisk.shared.stages.validation import Population

_PEOPLE_A_SUM = 25
_MOST_SUMS = 4096
# In standard deviations of chance, which gets so far 3 times in 100,000.
_BEYOND_CHANCE = 4


def _people(rows: Rows) -> pl.Series:
    """Two sites may both number their patients from 1, so a person is an id with a sex and the day of a first visit."""
    start, end = rows.window()
    visited = rows.table[end > start]
    people = pl.DataFrame(
        [visited.subject_id.tolist(), visited.sex.fillna("").tolist(), rows.histories.days[start[end > start]]],
        schema={"id": pl.String, "sex": pl.String, "day": pl.Int32},
        orient="col",
    )
    first_visits = people.group_by("id", "sex").min()
    return first_visits.select(pl.concat_str("id", "sex", "day", separator="|")).to_series()


def _sums(people: pl.Series, count: int, last_date: date, group: Group) -> np.ndarray:
    """The date salts the hash, or the sketches of two successive models would differ by a few newcomers."""
    halves = (uniform_hash(day_number(last_date), "sketch", people) * 2 * count).astype(np.int64)
    return np.asarray(group.sum(np.bincount(halves // 2, 1 - 2 * (halves % 2), count)))


def of(rows: Rows, last_date: date, group: Group) -> list[int]:
    people = _people(rows)
    count = min(int(group.sum(len(people))) // _PEOPLE_A_SUM, _MOST_SUMS)
    return [int(each) for each in _sums(people, count, last_date, group)] if count else []


def is_of(rows: Rows, population: Population, group: Group) -> bool:
    """Whether many of the rows' people are those of the population."""
    theirs = np.array(population.sketch, float)
    if not theirs.any():
        return False
    ours = _sums(_people(rows), len(theirs), population.last_date, group)
    chance = np.linalg.norm(ours) * np.linalg.norm(theirs) / np.sqrt(len(theirs))
    return bool(ours @ theirs > _BEYOND_CHANCE * chance)
