"""Every choice by chance is a hash of a seed and an id, so row order, buckets and releases change nothing."""

from itertools import repeat

import numpy as np
import polars as pl
from xxhash import xxh64_intdigest

# With this seed the hashes are those of Spark's `xxhash64`, by which models in service were fitted.
_SPARK_SEED = 42


def id_hashes(ids: pl.Series, seed: int = _SPARK_SEED) -> np.ndarray:
    encoded = ids.cast(pl.Binary).to_list()
    return np.fromiter(map(xxh64_intdigest, encoded, repeat(seed)), np.uint64, len(encoded))


def uniform_hash(seed: int, purpose: str, ids: pl.Series) -> np.ndarray:
    """A number in [0, 1) for each id."""
    hashes = id_hashes(ids, xxh64_intdigest(f"{seed}:{purpose}".encode(), _SPARK_SEED))
    return np.asarray((hashes >> np.uint64(11)) / 2**53)


def bucket_of(ids: pl.Series, buckets: int) -> np.ndarray:
    """Buckets are equal ranges of one hash, so those of any other count, such as workers' shards, line up with them."""
    return ((id_hashes(ids) >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.int32)
