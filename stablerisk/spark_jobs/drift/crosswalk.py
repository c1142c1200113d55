"""The learned crosswalk: which old feature each new or risen code took over from. No labels are needed.

Conditions recur, so a successor turns up far above chance in the subjects who had its predecessor. Chance alone would
also pair comorbidities; a move therefore needs a predecessor that lost, in the same subjects, what the code gained.
"""

from functools import partial
from itertools import chain
from math import floor

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import xlogy

from stablerisk.shared.codes.features import describe_feature
from stablerisk.shared.codes.icd import describe
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.stages.drift import CrosswalkRequest, CrosswalkResult, Move
from stablerisk.shared.storage.buckets import Wanted, list_buckets, read_codes
from stablerisk.spark_jobs.cluster import Cluster
from stablerisk.spark_jobs.drift import counting
from stablerisk.spark_jobs.drift.change_points import share_z
from stablerisk.spark_jobs.features import feature_lookup

_WINDOW_DAYS = 365
_CHANGED_Z = 3.0
_PAIRED_Z = 4.5
_MIN_PAIRS = 3
# The GEM is the prior: a new code leaves its own category only for a predecessor with this many times the evidence.
_BEATS_PRIOR = 1.5
# A feature has fallen if less than this is left of it, and clearly so if less than the second.
_FALLEN = 0.98
_CLEARLY_FALLEN = 0.75
# Early in a gradual change the fall is slight. The code must then be new, and have this odds ratio with the feature.
# Common conditions that merely occur together, such as reflux and hypertension in MEPS, reach about 4.
_CLOSE_TIE = 5.0
# A feature's fall is hidden if other codes moved into its category, and shows once those are found.
_MOST_ROUNDS = 3
# One predecessor of a merged code must have a close tie. The others need only this, and to account for this share.
_LOOSE_TIE = 2.0
_LEAST_SHARE = 0.05

# By the id of the code that moved.
_Moves = dict[int, list[Move]]


def _volumes(counts: pd.DataFrame) -> pd.DataFrame:
    """From counts `before` and `after`: the z score of the change, and the `gain` over what the old share predicts."""
    expected = counts.before * counts.after.sum() / max(counts.before.sum(), 1)
    z = np.nan_to_num(share_z(counts.before.to_numpy(), counts.after.to_numpy()))
    return counts.assign(z=z, expected=expected, gain=counts.after - expected)


def _feature_volumes(codes: pd.DataFrame, lookup: pl.DataFrame, moves: _Moves) -> pd.DataFrame:
    """By feature, in order, with the codes that have moved counted under their predecessors."""
    rows = [
        (code_id, move.predecessor, move.share * codes.after[code_id]) for code_id in moves for move in moves[code_id]
    ]
    moved = pd.DataFrame(rows, columns=["code_id", "predecessor", "entries"]).astype({"entries": float})
    left = codes.after.sub(moved.groupby("code_id").entries.sum(), fill_value=0)
    own = codes[["before"]].assign(after=left).loc[lookup["code_id"].to_numpy()]
    counts = own.groupby(lookup["feature"].to_numpy()).sum()
    return _volumes(counts.assign(after=counts.after.add(moved.groupby("predecessor").entries.sum(), fill_value=0)))


def _with_association(pairs: pd.DataFrame, subjects: int) -> pd.DataFrame:
    """Of each pair's two-by-two table: the signed root of the G statistic, as `evidence`, and the `odds_ratio`."""
    both, had, has = (pairs[name].to_numpy(float) for name in ("both", "had", "has"))
    cells = np.array([both, had - both, has - both, subjects - had - has + both])
    expected = np.array(
        [had * has, had * (subjects - has), (subjects - had) * has, (subjects - had) * (subjects - has)]
    )
    deviance = 2 * xlogy(cells, cells * subjects / np.maximum(expected, 1e-9)).sum(axis=0)
    return pairs.assign(
        evidence=np.sign(both * subjects - had * has) * np.sqrt(np.maximum(deviance, 0)),
        odds_ratio=(cells[0] + 0.5) * (cells[3] + 0.5) / (cells[1] + 0.5) / (cells[2] + 0.5),
    )


def _explains(fall: float, code: pd.Series) -> bool:
    return bool(code.gain <= 1.5 * fall + 4 * np.sqrt(code.after))


def _move(code: pd.Series, predecessor: str, share: float, evidence: float) -> Move:
    return Move(
        kind=code.kind,
        system=code.system,
        code=code.code,
        predecessor=predecessor,
        share=share,
        evidence=round(evidence, 1),
        description=describe(code.system, code.code),
        predecessor_description=describe_feature(predecessor),
    )


def _single_moves(candidates: pd.DataFrame, codes: pd.DataFrame, fallen: pd.DataFrame) -> _Moves:
    """The strongest pairs go first, each taking from what its predecessor has left to explain."""
    unexplained = -fallen.gain
    moves = {}
    for pair in candidates.drop_duplicates("code_id").itertuples():
        code = codes.loc[pair.code_id]
        is_tied = fallen.is_clear[pair.feature] or (code.is_new and pair.odds_ratio > _CLOSE_TIE)
        if is_tied and pair.beats_prior and pair.both >= FEWEST_PEOPLE and _explains(unexplained[pair.feature], code):
            unexplained[pair.feature] -= code.gain
            share = 1.0 if code.is_new else round(code.gain / code.after, 2)
            moves[pair.code_id] = [_move(code, pair.feature, share, pair.evidence)]
    return moves


def _merged_moves(candidates: pd.DataFrame, codes: pd.DataFrame, fallen: pd.DataFrame, singles: _Moves) -> _Moves:
    """New codes that replaced several features, which share the code in proportion to their falls."""
    successors = {moves[0].predecessor: code_id for code_id, moves in singles.items()}
    is_close = candidates.beats_prior & (candidates.both >= FEWEST_PEOPLE) & (candidates.odds_ratio > _LOOSE_TIE)
    is_free = candidates.feature.map(successors).fillna(candidates.code_id) == candidates.code_id
    pairs = candidates[is_close & is_free & candidates.feature.map(fallen.is_clear)].drop_duplicates("feature")
    moves = {}
    for code_id, tied in pairs.assign(fall=-pairs.feature.map(fallen.gain)).groupby("code_id"):
        code = codes.loc[code_id]
        parts = tied[tied.fall > _LEAST_SHARE * code.gain]
        adds_up = _explains(parts.fall.sum(), code) and parts.fall.sum() < 1.5 * code.gain
        if len(parts) > 1 and code.is_new and adds_up and parts.odds_ratio.max() > _CLOSE_TIE:
            # Rounded down, so that the shares never add up to more than 1.
            moves[code_id] = [
                _move(code, part.feature, floor(100 * part.fall / parts.fall.sum()) / 100, part.evidence)
                for part in parts.itertuples()
            ]
    return moves


def _choose_moves(pairs: pd.DataFrame, codes: pd.DataFrame, fallen: pd.DataFrame) -> _Moves:
    prior = pairs.code_id.map(pairs[pairs.is_own].groupby("code_id").evidence.max()).fillna(0)
    pairs = pairs.assign(beats_prior=~pairs.code_id.map(codes.is_new) | (pairs.evidence >= _BEATS_PRIOR * prior))
    candidates = pairs[~pairs.is_own & (pairs.evidence > _PAIRED_Z)].sort_values(
        ["evidence", "feature"], ascending=False
    )
    fallen = fallen.assign(is_clear=fallen.after < _CLEARLY_FALLEN * fallen.expected)
    singles = _single_moves(candidates, codes, fallen)
    return singles | _merged_moves(candidates, codes, fallen, singles)


def _pair_table(found: counting.Pairs, lookup: pl.DataFrame, names: pl.Series) -> pd.DataFrame:
    both = found.both.table.filter(pl.col("count") >= _MIN_PAIRS).rename({"count": "both"}).cast(lookup.schema)
    both = both.join(lookup.with_columns(is_own=True), ["code_id", "feature"], how="left").fill_null(False)
    both = both.with_columns(had=found.had[both["feature"]], has=found.has[both["code_id"]])
    pairs = both.with_columns(feature=names.gather(both["feature"])).sort("code_id").to_pandas()
    return _with_association(pairs, found.subjects)


def run(cluster: Cluster, job: Job[CrosswalkRequest]) -> CrosswalkResult:
    request = job.request
    data = job.workspace / request.data.folder
    buckets = list_buckets(request.data.buckets, [data / "events", data / "subjects"])
    stored = read_codes(data)
    change = day_number(request.date)
    until = day_number(request.until)
    window = counting.Window(change - _WINDOW_DAYS, change, min(until, change + _WINDOW_DAYS))
    wanted = Wanted(stored["kind"].is_in(request.kinds).to_numpy(), known_by=until)

    job.progress("counting codes on both sides of the change", 0, 2)
    before, after = cluster.add_up(buckets, partial(counting.panels, wanted, [window]))[window][:, counting.STAYERS]
    counted = stored.with_columns(before=before, after=after).filter(before + after > 0)
    lookup = feature_lookup(counted, request.kinds, request.code_length)
    codes = _volumes(counted.to_pandas().set_index("id"))
    codes["is_new"] = codes.expected < 0.05 * codes.after
    names = lookup["feature"].unique().sort()
    numbered = lookup.with_columns(pl.col("feature").cast(pl.Enum(names)).to_physical().cast(pl.Int32))
    has_risen = (codes.gain > 0.25 * codes.expected + _CHANGED_Z * np.sqrt(codes.expected + 1)) & (codes.kind != "lab")

    job.progress("pairing old and new codes", 1, 2)
    moves: _Moves = {}
    tried = np.zeros(len(names), bool)
    for _ in range(_MOST_ROUNDS):
        features = _feature_volumes(codes, lookup, moves)
        has_fallen = ((features.z < -_CHANGED_Z) & (features.after < _FALLEN * features.expected)).to_numpy() & ~tried
        is_open = np.isin(stored["id"], codes.index[has_risen].difference(list(moves)))
        if not has_fallen.any() or not is_open.any():
            break
        candidates = counting.Candidates(numbered, is_open, has_fallen)
        found = cluster.add_up(buckets, partial(counting.pairs, wanted, window, candidates))
        moves |= _choose_moves(_pair_table(found, numbered, names), codes, features[has_fallen])
        tried |= has_fallen
    best_first = sorted(chain(*moves.values()), key=lambda move: -(move.evidence or 0))
    return CrosswalkResult(date=request.date, moves=best_first)
