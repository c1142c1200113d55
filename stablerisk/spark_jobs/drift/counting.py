"""What drift and the crosswalk count in each bucket."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stablerisk.shared.entries import Entries
from stablerisk.shared.ragged import starts_of_runs
from stablerisk.shared.storage.buckets import Bucket, Wanted
from stablerisk.spark_jobs.cluster import Counts

# Their place on the second axis of a panel.
STAYERS = 1


@dataclass(frozen=True)
class Window:
    """The days around a change. `change` is the first day after it."""

    first: int
    change: int
    last: int


@dataclass(frozen=True)
class Sides:
    """The entries of a window, each marked as `after` the change, and as a `stayer`'s, who is seen on both sides."""

    subject: np.ndarray
    code: np.ndarray
    after: np.ndarray
    stayer: np.ndarray


def _entries(bucket: Bucket, wanted: Wanted, windows: Sequence[Window] = ()) -> Entries:
    if windows:
        wanted = replace(wanted, first_day=min(each.first for each in windows), last_day=max(w.last for w in windows))
    return Entries.of(bucket.events(bucket.subject_ids(), wanted=wanted))


def _sides(entries: Entries, window: Window) -> Sides:
    days = entries.day
    inside = (days >= window.first) & (days <= window.last)
    subject = entries.subject[inside]
    after = days[inside] >= window.change
    seen = np.zeros((subject.max(initial=0) + 1, 2), bool)
    seen[subject, after.view(np.int8)] = True
    return Sides(subject, entries.code[inside], after, (seen[:, 0] & seen[:, 1])[subject])


def _months(entries: Entries) -> np.ndarray:
    """Counted from January 1970."""
    days = entries.day
    first = days.min(initial=0)
    months = np.arange(first, days.max(initial=0) + 1).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.asarray(months[days - first])


def by_month(wanted: Wanted, bucket: Bucket) -> Counts:
    """Entries by `month` and `code_id`."""
    entries = _entries(bucket, wanted)
    return _pair_counts(_months(entries), entries.code, ("month", "code_id"))


def _pair_counts(first: np.ndarray, second: np.ndarray, names: tuple[str, str]) -> Counts:
    pairs, counts = np.unique((first << 32) + second, return_counts=True)
    return Counts(pl.DataFrame({names[0]: pairs >> 32, names[1]: pairs & 0xFFFFFFFF, "count": counts}), names)


def _distinct_pairs(subject: np.ndarray, code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.sort((subject << 32) + code)
    pairs = pairs[starts_of_runs(pairs)]
    return pairs >> 32, pairs & 0xFFFFFFFF


def panels(wanted: Wanted, windows: Sequence[Window], bucket: Bucket) -> dict[Window, np.ndarray]:
    """For each window, its entries as [after, stayer, code id]."""
    assert wanted.codes is not None
    codes = len(wanted.codes)
    entries = _entries(bucket, wanted, windows)
    found = {}
    for window in windows:
        sides = _sides(entries, window)
        cells = (2 * sides.after + sides.stayer) * codes + sides.code
        found[window] = np.bincount(cells, minlength=4 * codes).reshape(2, 2, codes)
    return found


def people(wanted: Wanted, lookup: pl.DataFrame, periods: pl.DataFrame, bucket: Bucket) -> Counts:
    """The subjects who have each `feature` in each `period`. `periods` has a row for each `month` of each one."""
    entries = _entries(bucket, wanted)
    held = pl.DataFrame({"subject": entries.subject, "code_id": entries.code, "month": _months(entries)})
    held = held.join(lookup, "code_id").join(periods, "month").select("subject", "feature", "period").unique()
    return Counts.of(held, ["feature", "period"])


@dataclass(frozen=True)
class Candidates:
    """The codes that rose and the features that fell. Features go by a number."""

    # `code_id` and `feature`.
    lookup: pl.DataFrame
    has_risen: np.ndarray
    has_fallen: np.ndarray


@dataclass(frozen=True)
class Pairs:
    """Numbers of stayers: in all, who had each feature before, who have each code after, and both."""

    subjects: int
    had: np.ndarray
    has: np.ndarray
    both: Counts


def pairs(wanted: Wanted, window: Window, candidates: Candidates, bucket: Bucket) -> Pairs:
    """`both` pairs each risen code with every fallen feature, and with its own."""
    sides = _sides(_entries(bucket, wanted, [window]), window)

    def held(chosen: np.ndarray) -> pl.DataFrame:
        subject, code = _distinct_pairs(sides.subject[chosen], sides.code[chosen])
        return pl.DataFrame({"subject": subject, "code_id": code}).cast(pl.Int32)

    had = held(sides.stayer & ~sides.after).join(candidates.lookup, "code_id").select("subject", "feature").unique()
    has = held(sides.stayer & sides.after & candidates.has_risen[sides.code])
    with_fallen = has.join(had.filter(candidates.has_fallen[had["feature"]]), "subject")
    own = candidates.lookup.filter(~candidates.has_fallen[candidates.lookup["feature"]])
    both = pl.concat([with_fallen, has.join(own, "code_id").join(had, ["subject", "feature"])])
    return Pairs(
        subjects=had["subject"].n_unique(),
        had=np.bincount(had["feature"], minlength=len(candidates.has_fallen)),
        has=np.bincount(has["code_id"], minlength=len(candidates.has_risen)),
        both=_pair_counts(
            both["code_id"].to_numpy().astype(np.int64), both["feature"].to_numpy(), ("code_id", "feature")
        ),
    )
