"""The rows of a learner that is fitted on one worker."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.tabular import design_matrix

# Past this many rows of a class, the worker gets every k-th of them, weighted by k.
MOST_ROWS_A_CLASS = 200_000


@dataclass(frozen=True)
class Sample:
    design: sparse.csr_matrix
    label: np.ndarray
    weight: np.ndarray
    person: np.ndarray


def gathered_sample(examples: Examples, shape: Shape, group: Group) -> Sample | None:
    """On the first worker."""
    design = design_matrix(examples, shape)
    shards = []
    for label in (False, True):
        rows = np.flatnonzero(examples.label == label)
        stride = max(-(-int(group.sum(len(rows))) // MOST_ROWS_A_CLASS), 1)
        kept = rows[::stride]
        person = examples.person[kept] * group.size + group.rank
        shards += group.gather_on_first((design[kept], examples.label[kept], examples.weight[kept] * stride, person))
    if group.rank:
        return None
    designs, *columns = zip(*shards, strict=True)
    return Sample(sparse.csr_matrix(sparse.vstack(designs)), *map(np.concatenate, columns))
