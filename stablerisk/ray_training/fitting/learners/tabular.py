"""A history as one sparse row of counts, recencies and numbers, for the learners that know no order."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.data.histories import sum_visits
from stablerisk.ray_training.data.numbers import in_chunks, recency
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.shared.ragged import ranges

RECENT_DAYS = 180
# The members of a blend read the same rows, one after another.
_built: WeakKeyDictionary[Examples, dict[Shape, sparse.csr_array]] = WeakKeyDictionary()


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


def _recencies(examples: Examples) -> sparse.csr_array:
    """Of each token's latest visit in each row."""
    visits = examples.visits
    tokens = visits.tokens
    days = np.repeat(visits.days, np.diff(tokens.indptr))
    firsts = tokens.indptr[examples.start]
    lasts = tokens.indptr[examples.end]
    blocks = []
    for some in in_chunks(lasts - firsts):
        places = ranges(firsts[some], lasts[some])[0]
        row = np.repeat(np.arange(some.stop - some.start, dtype=np.int32), lasts[some] - firsts[some])
        is_latest = visits.next_visits[places] >= examples.end[some][row]
        places = places[is_latest]
        row = row[is_latest]
        values = (tokens.data[places] * recency(examples.day[some][row] - days[places])).astype(np.float32)
        blocks.append(
            sparse.csr_array((values, (row, tokens.indices[places])), (some.stop - some.start, tokens.shape[1]))
        )
    return sparse.vstack(blocks, format="csr")


def column_names(vocabulary: Vocabulary) -> list[str]:
    """The columns of `design_matrix`."""
    shape = vocabulary.shape
    spans = ["ever", f"last {RECENT_DAYS} days"] if shape.time else ["ever"]
    blocks = [*spans, "recency"] if shape.recency else spans
    of_tokens = [f"{token}, {block}" for block in blocks for token in vocabulary.tokens]
    return [*of_tokens, *vocabulary.static_names, *(f"visits, {span}" for span in spans)]


def design_matrix(examples: Examples, shape: Shape) -> sparse.csr_array:
    built = _built.setdefault(examples, {})
    if shape not in built:
        built[shape] = _design(examples, shape)
    return built[shape]


def _design(examples: Examples, shape: Shape) -> sparse.csr_array:
    """For each token, log(1 + visits with it), ever and lately, and its recency; the statics; log(1 + visits)."""
    starts = [examples.start, _recent_start(examples)] if shape.time else [examples.start]
    blocks = [sum_visits(examples.visits.tokens, start, examples.end).log1p() for start in starts]
    blocks += [_recencies(examples)] if shape.recency else []
    visits = np.log1p(np.column_stack([examples.end - start for start in starts])) - 2
    dense = sparse.csr_array(np.column_stack([examples.static, visits]).astype(np.float32))
    return sparse.hstack([*blocks, dense], format="csr")
