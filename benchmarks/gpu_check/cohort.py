"""A random cohort of any size, made in seconds, in which one code raises the risk of a rare outcome."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape, Visits

RISK_CODE = 1
_SHARE_WITH_IT = 0.04
# Of the outcome with that code, and without it: 2% in all.
_RISKS = (0.45, 0.002)
_STATICS = 2


def random_cohort(patients, codes, visits, dates=1, seed=0):
    """A patient has `visits[0]` to `visits[1]` visits of one to four codes, and a row at each of the last `dates`."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(*visits, patients, endpoint=True)
    end = lengths.cumsum()
    offsets = np.append(0, rng.integers(1, 5, end[-1]).cumsum()).astype(np.int32)
    # A few codes are common and most are rare.
    ids = (2 + (codes - 2) * rng.random(offsets[-1]) ** 3).astype(np.int32)
    has_it = rng.random(patients) < _SHARE_WITH_IT
    ids[offsets[(end - dates - rng.integers(visits[0] - dates + 1, size=patients))[has_it]]] = RISK_CODE
    tokens = sparse.csr_array((np.ones(len(ids), np.float32), ids, offsets), shape=(end[-1], codes))
    tokens.sum_duplicates()
    elapsed = rng.integers(1, 60, end[-1]).cumsum()
    days = (elapsed - np.repeat(elapsed[end - 1], lengths)).astype(np.int32)

    person = np.repeat(np.arange(patients), dates)
    row_end = end[person] - np.tile(np.arange(dates), patients)
    static = rng.standard_normal((patients, _STATICS), np.float32)[person]
    inputs = Examples.of_inputs(Visits(tokens, days), (end - lengths)[person], row_end, days[row_end - 1], static)
    event = (rng.random(patients) < np.where(has_it, *_RISKS))[person].astype(np.int64)
    time = np.where(event, rng.random(len(event)), 1).astype(np.float32)
    return replace(inputs, event=event, time=time, person=person)


def shape_for(cohort):
    shares_histories = cohort.person.max() + 1 < len(cohort)
    return Shape(tuple(range(cohort.visits.tokens.shape[1])), _STATICS, time=True, one_pass=shares_histories)
