"""From source codes to named columns, by way of a crosswalk if there is one."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.ray_training.data.histories import Histories
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.codes.features import incidence

# For each source code, the names that it is read as.
Names = list[tuple[str, ...]]
# The groups that a crosswalk's predecessor brings with it.
Groups = Callable[[str], tuple[str, ...]]


def _no_groups(_: str) -> tuple[str, ...]:
    return ()


def by_period(histories: Histories, crosswalk: Crosswalk | None) -> sparse.csr_array:
    """Visits x source codes. With a crosswalk, visits from each of its days on have another block of columns."""
    visits = histories.visits
    if crosswalk is None:
        return visits
    width = visits.shape[1]
    block = np.searchsorted(crosswalk.days, histories.days, side="right").astype(np.int32)
    offsets = np.repeat(block * np.int32(width), np.diff(visits.indptr))
    shape = visits.shape[0], (len(crosswalk.days) + 1) * width
    return sparse.csr_array((visits.data, visits.indices + offsets, visits.indptr), shape)


def code_map(
    codes: pd.DataFrame, names: Names, columns: list[str], crosswalk: Crosswalk | None, groups: Groups = _no_groups
) -> sparse.csr_array:
    """The columns of `by_period` x `columns`. Names that `columns` lacks fall in its first."""
    places = {name: place for place, name in enumerate(columns)}
    usual = incidence(names, places, len(columns))
    if crosswalk is None:
        return usual

    def from_day(day: int) -> sparse.csr_array:
        moves = crosswalk.by_code(day)
        moved = sparse.lil_array(usual.shape, dtype=np.float32)
        left = np.ones(len(codes), np.float32)
        for row, key in enumerate(zip(codes.kind, codes.system, codes.code, strict=True)):
            for predecessor, share in moves.get(key, ()):
                left[row] -= share
                for name in (predecessor, *(group for group in groups(predecessor) if group in places)):
                    moved[row, places.get(name, 0)] += share
        return sparse.diags_array(np.maximum(left, 0)) @ usual + moved.tocsr()

    return sparse.vstack([usual, *map(from_day, crosswalk.days)], format="csr")


def recode(
    histories: Histories, names: Names, columns: list[str], crosswalk: Crosswalk | None, groups: Groups = _no_groups
) -> sparse.csr_array:
    """Visits x `columns`, where source code i is read as `names[i]`, or after the change as its predecessor."""
    return by_period(histories, crosswalk) @ code_map(histories.codes, names, columns, crosswalk, groups)
