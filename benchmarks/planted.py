"""Random histories with a planted signal, for benchmarks and tests of the models. Needs PyTorch, NumPy and SciPy."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape, Visits


def examples_from(histories, labels, tokens, weights=None):
    """`histories` holds, for each patient, a list of visits, each a list of token ids. Visits are 30 days apart."""
    visits = [sorted(set(visit)) for history in histories for visit in history]
    ids = np.array([token for visit in visits for token in visit], np.int32)
    offsets = np.cumsum([0, *map(len, visits)], dtype=np.int32)
    matrix = sparse.csr_array((np.ones(len(ids), np.float32), ids, offsets), shape=(len(visits), tokens))
    lengths = np.array([len(history) for history in histories])
    count = len(histories)
    days = np.concatenate([30 * np.arange(-length, 0) for length in lengths]).astype(np.int32)
    end = lengths.cumsum()
    inputs = Examples.of_inputs(
        Visits(matrix, days), end - lengths, end, np.zeros(count, np.int32), np.zeros((count, 1), np.float32)
    )
    weight = inputs.weight if weights is None else np.asarray(weights, np.float32)
    return replace(inputs, weight=weight, event=np.asarray(labels, np.int64))


def planted(patients, tokens=30, visits=(3, 8), ordered=False, seed=0):
    """Cases have token 1; or, if `ordered`, everyone has tokens 1 and 2, and cases have 1 first."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=patients)
    histories = []
    for label in labels:
        history = [rng.integers(3, tokens, rng.integers(1, 5)).tolist() for _ in range(rng.integers(*visits))]
        early, late = sorted(rng.choice(len(history), 2, replace=False))
        if ordered:
            history[early].append(1 if label else 2)
            history[late].append(2 if label else 1)
        elif label:
            history[early].append(1)
        histories.append(history)
    return examples_from(histories, labels, tokens)


def shape_of(examples, time=True):
    return Shape(tuple(range(examples.visits.tokens.shape[1])), examples.static.shape[1], time)
