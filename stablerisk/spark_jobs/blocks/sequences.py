"""The two sides of the shuffle that turns events into sequences. A subject's codes cross it packed as bytes."""

import numpy as np
import pandas as pd
import pyarrow as pa

from stablerisk.shared.codes.source_codes import EVENT_COLUMNS, natives_of
from stablerisk.spark_jobs.blocks.parts import Batches, as_part

ENTRIES = pa.schema({"subject_id": pa.string(), "entries": pa.binary()})
SEQUENCES = pa.schema(
    {"subject_id": pa.string(), **dict.fromkeys(("days", "codes", "visit_days"), pa.list_(pa.int32()))}
)
_ENTRY = np.dtype([("day", "<i4"), ("code", "<i4")])


def _offsets(subjects: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([[0], np.bincount(subjects, minlength=count).cumsum()]).astype(np.int32)


def entries(known: pd.MultiIndex, events: pa.Table) -> pa.Table:
    """Each subject's days and codes, for the dated events whose native code is one of `known`."""
    natives, which = natives_of(events.select(EVENT_COLUMNS).to_pandas())
    codes = known.get_indexer(pd.MultiIndex.from_frame(natives))[which]
    subjects = events["subject_id"].combine_chunks()
    owners = subjects.indices.to_numpy()
    used = np.flatnonzero((codes >= 0) & events["date"].is_valid().to_numpy())
    used = used[np.argsort(owners[used], kind="stable")]
    packed = np.empty(len(used), _ENTRY)
    packed["day"], packed["code"] = events["date"].take(used).cast(pa.int32()).to_numpy(), codes[used]
    offsets = _offsets(owners[used], len(subjects.dictionary)) * _ENTRY.itemsize
    held = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(packed)])
    return pa.table([subjects.dictionary, held], schema=ENTRIES).filter(np.diff(offsets) > 0)


def _differs_from_previous(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])


def sequences(held: pa.Table) -> pa.Table:
    """Each subject's codes by day, and within a day by id. A code counts once a visit."""
    subjects, pieces = held["subject_id"].combine_chunks().dictionary_encode(), held["entries"].to_pylist()
    packed = np.frombuffer(b"".join(pieces), _ENTRY)
    owners = np.repeat(subjects.indices.to_numpy(), [len(piece) // _ENTRY.itemsize for piece in pieces])
    day_ranks, days = pd.factorize(packed["day"], sort=True)
    count, width = len(subjects.dictionary), int(packed["code"].max()) + 1
    # One whole number sorts far faster than three columns.
    keys = np.sort(np.ravel_multi_index((owners, day_ranks, packed["code"]), (count, len(days), width)))
    visits, codes = np.divmod(keys[_differs_from_previous(keys)], width)
    owners, day_ranks = np.divmod(visits, len(days))
    opens_visit = _differs_from_previous(visits)
    lists = [(owners, days[day_ranks]), (owners, codes), (owners[opens_visit], days[day_ranks[opens_visit]])]
    columns = [pa.ListArray.from_arrays(_offsets(whose, count), values.astype(np.int32)) for whose, values in lists]
    return pa.table([subjects.dictionary, *columns], schema=SEQUENCES)


def parts_of(batches: Batches) -> Batches:
    """For a partition that holds all the entries of its subjects."""
    if held := [batch for batch in batches if len(batch)]:
        yield as_part("sequences", None, sequences(pa.Table.from_batches(held)))
