"""What weights are fitted to: who the patients were, who they are now, and how much of the difference is chance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.store import Arrays
from stablerisk.ray_training.fitting.task import Task
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.training import Weighting

# Subjects are hashed into this many groups, whose spread gives the sampling noise.
_GROUPS = 64
_REPLICATES = 200
# Fewer people than this do not show their own sampling noise.
_FEWEST_PEOPLE = 30
# A gap counts as real if chance alone gives a smaller one this often.
_CONFIDENCE = 0.99
# Weights that stray further from 1 must close this much more of the gap to be worth their variance.
_WORTHWHILE = 0.02


@dataclass(frozen=True)
class Target:
    """The weights that make `earlier` look like `current` are a function of the record, and so apply to any row."""

    earlier: Rows
    current: Rows
    # The training rows, unless they are `earlier` itself.
    train: Rows | None
    # In `current`, over all workers; 0 if they are too few.
    people: int

    @classmethod
    def of(cls, task: Task) -> "Target":
        view = task.shift
        if task.population is None:
            earlier = view.train
            current = view.adapt + view.held_out
        else:
            everyone = task.population()
            earlier = everyone.where(everyone["split"] == "train")
            current = everyone.where(everyone["split"] == "adapt")
        people = task.group.sum([rows.table.subject_id.nunique() for rows in (earlier, current)])
        enough = int(people[1]) if people.min() >= _FEWEST_PEOPLE else 0
        return cls(earlier, current, view.train if task.population else None, enough)

    def is_shifted(self, gap: float, gaps_by_chance: np.ndarray) -> bool:
        return bool(self.people and gap > np.quantile(gaps_by_chance, _CONFIDENCE))

    @property
    def samples(self) -> list[Rows]:
        """Each adds its own noise to the gap between the weighted training rows and the patients of today."""
        return [self.earlier, self.current, *([] if self.train is None else [self.train])]


def require_overlap(earlier: np.ndarray, current: np.ndarray) -> None:
    """From the counts of each code on the two sides."""
    if earlier.any() and current.any() and not (earlier * current).any():
        raise InputError("The pre- and post-shift rows share no code, so no weights can bring them closer.")


def chance_errors(
    rows: Rows, values: sparse.csr_array | np.ndarray, blocks: int, group: Group, seed: int
) -> np.ndarray:
    """[replicates, blocks, values a block]: errors such as sampling leaves in each block's distribution of `values`.

    This is a wild bootstrap over groups of subjects, so one person's rows, or a matched set, count as one unit.
    """
    its_group = (rows["split_hash"] * 2**30).astype(np.int64) % _GROUPS
    members = sparse.csr_array(
        (np.ones(len(rows), np.float32), (its_group, np.arange(len(rows)))), (_GROUPS, len(rows))
    )
    summed = members @ values
    totals = group.sum(summed.toarray() if sparse.issparse(summed) else summed).reshape(_GROUPS, blocks, -1)
    sizes = totals.sum(axis=2, keepdims=True)
    whole = np.maximum(sizes.sum(axis=0), 1e-30)
    residuals = (totals - sizes * totals.sum(axis=0) / whole) / whole
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (_REPLICATES, _GROUPS))
    return np.tensordot(signs, residuals, 1)


def step_to_keep(gaps: Sequence[float]) -> int:
    """The first that leaves no more than sampling noise, which is 1 here, or that comes close to the best.

    >>> step_to_keep([9, 4, 0.9, 0.2]), step_to_keep([100, 60, 51, 50])
    (2, 2)
    """
    return int(np.argmax(np.array(gaps) <= max(1, min(gaps) + _WORTHWHILE * gaps[0])))


def learned(target: Target, tilt: np.ndarray, gaps: Sequence[float], step: int, is_shifted: bool) -> Arrays:
    """A fit of weights, as it is cached."""
    facts = [step, is_shifted, target.people]
    return {"tilt": tilt, "gaps": np.array(gaps), "facts": np.array(facts, np.int64)}


def _why_equal(gaps: np.ndarray, is_shifted: bool, people: int, least_share: float) -> str:
    if not people:
        return f"fewer than {_FEWEST_PEOPLE} patients are eligible before the shift or after it"
    if not is_shifted:
        return "the eligible patients changed no more than chance would explain in samples of this size"
    if len(gaps) == 1:
        return f"the mildest weights that were tried leave an effective sample size under {least_share:.0%}"
    return "the codes did change, but no weighting of the earlier patients reproduces the change"


def weighted(task: Task, found: Arrays, weights_of: Callable[[Rows], np.ndarray]) -> tuple[Rows, Rows, Weighting]:
    """The training and validation rows with their weights, and how those came about."""
    view = task.shift
    step, is_shifted, people = found["facts"].tolist()
    train, valid = (rows.assign(importance=weights_of(rows) if step else 1.0) for rows in (view.train, view.valid))
    least_share = task.settings.weights.min_effective_share
    how = Weighting(
        target="adapt" if task.population is None else "population",
        target_people=people,
        gaps=found["gaps"].tolist() if people else [],
        steps=step,
        why_equal=None if step else _why_equal(found["gaps"], is_shifted, people, least_share),
    )
    return train, valid, how
