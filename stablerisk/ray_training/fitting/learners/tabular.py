"""A history as one sparse row of counts, for the learners that know no order."""

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.data.histories import sum_visits

RECENT_DAYS = 180


def _recent_start(examples: Examples) -> np.ndarray:
    """By bisection, since each row's visits are in date order."""
    low = examples.start
    high = examples.end
    days = np.append(examples.visits.days, 0)
    while (low < high).any():
        middle = (low + high) // 2
        too_old = (days[middle] <= examples.day - RECENT_DAYS) & (low < high)
        low = np.where(too_old, middle + 1, low)
        high = np.where(too_old, high, middle)
    return low


def design_matrix(examples: Examples, shape: Shape) -> sparse.csr_array:
    """log(1 + visits with each token), ever and, if time is an input, lately; then demographics and log(1 + visits)."""
    starts = [examples.start, _recent_start(examples)] if shape.time else [examples.start]
    blocks = [sum_visits(examples.visits.tokens, start, examples.end).log1p() for start in starts]
    visits = np.log1p(np.column_stack([examples.end - start for start in starts])) - 2
    dense = sparse.csr_array(np.column_stack([examples.static, visits]).astype(np.float32))
    return sparse.hstack([*blocks, dense], format="csr")
