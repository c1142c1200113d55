"""The learned crosswalk: which old feature each new or risen code took over from. No labels are needed.

Conditions recur, so a successor turns up far above chance in the subjects who had its predecessor. Chance alone would
also pair comorbidities; a move therefore needs a predecessor that lost, in the same subjects, what the code gained.
"""

from datetime import date, timedelta

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.special import xlogy

from stablerisk.shared.codes.features import describe_feature
from stablerisk.shared.codes.icd import describe
from stablerisk.shared.jobs import Job, Summary
from stablerisk.spark_jobs import tensors
from stablerisk.spark_jobs.change_points import share_z
from stablerisk.spark_jobs.delta import read_table
from stablerisk.spark_jobs.drift import around

_WINDOW = timedelta(days=365)
_CHANGED_Z, _PAIRED_Z = 3.0, 4.5
_MIN_PAIRS = 3
# The GEM is the prior: a new code leaves its own category only for a predecessor with this many times the evidence.
_BEATS_PRIOR = 1.5


def _volumes(counts: pd.DataFrame) -> pd.DataFrame:
    """From counts `before` and `after`: the z score of the change, and the `gain` over what the old share predicts."""
    expected = counts.before * counts.after.sum() / max(counts.before.sum(), 1)
    z = np.nan_to_num(share_z(counts.before.to_numpy(), counts.after.to_numpy()))
    return counts.assign(z=z, expected=expected, gain=counts.after - expected)


def _pairs(stayers: DataFrame, lookup: DataFrame, fallen: list[str], risen: list[int]) -> tuple[pd.DataFrame, int]:
    """For a risen code and a fallen feature, or the code's own: the subjects who had the feature before, the code
    after, and both."""
    had = stayers.where(~F.col("after")).join(lookup, "codes").select("subject_id", "feature").distinct().persist()
    has = stayers.where(F.col("after") & F.col("codes").isin(risen)).select("subject_id", "codes").distinct().persist()
    with_fallen = has.join(had.where(F.col("feature").isin(fallen)), "subject_id")
    with_own = has.join(lookup.where(~F.col("feature").isin(fallen)), "codes").join(had, ["subject_id", "feature"])
    both = with_fallen.unionByName(with_own).groupBy("codes", "feature").agg(F.count("*").alias("both"))
    pairs = (
        both.where(F.col("both") >= _MIN_PAIRS)
        .join(had.groupBy("feature").agg(F.count("*").alias("had")), "feature")
        .join(has.groupBy("codes").agg(F.count("*").alias("has")), "codes")
    )
    return pairs.toArrow().to_pandas(), had.select("subject_id").distinct().count()


def _evidence(pairs: pd.DataFrame, subjects: int) -> np.ndarray:
    """The signed root of the G statistic of each pair's two-by-two table."""
    both, had, has = (pairs[name].to_numpy(float) for name in ("both", "had", "has"))
    cells = np.array([both, had - both, has - both, subjects - had - has + both])
    expected = np.array(
        [had * has, had * (subjects - has), (subjects - had) * has, (subjects - had) * (subjects - has)]
    )
    deviance = 2 * xlogy(cells, cells * subjects / np.maximum(expected, 1e-9)).sum(axis=0)
    return np.asarray(np.sign(both * subjects - had * has) * np.sqrt(np.maximum(deviance, 0)))


def choose_moves(pairs: pd.DataFrame, natives: pd.DataFrame, fallen: pd.DataFrame) -> list[Summary]:
    """The strongest pairs first, each taking from what its predecessor has left to explain."""
    is_own = np.array(
        [feature in natives.features[code] for code, feature in zip(pairs.codes, pairs.feature, strict=True)], bool
    )
    prior = pairs[is_own].groupby("codes").evidence.max()
    candidates = pairs[~is_own & (pairs.evidence > _PAIRED_Z)].sort_values(["evidence", "feature"], ascending=False)
    unexplained, moves = -fallen.gain, []
    for pair in candidates.drop_duplicates("codes").itertuples():
        native = natives.loc[pair.codes]
        is_new = native.expected < 0.05 * native.after
        if is_new and pair.evidence < _BEATS_PRIOR * prior.get(pair.codes, 0):
            continue
        if native.gain > 1.5 * unexplained[pair.feature] + 4 * np.sqrt(native.after):
            continue
        unexplained[pair.feature] -= native.gain
        moves.append(
            {
                "kind": native.kind,
                "system": native.system,
                "code": native.code,
                "predecessor": pair.feature,
                "share": 1.0 if is_new else round(native.gain / native.after, 2),
                "evidence": round(pair.evidence, 1),
                "description": describe(native.system, native.code),
                "predecessor_description": describe_feature(pair.feature),
            }
        )
    return moves


def run(spark: SparkSession, job: Job) -> Summary:
    change, until = (date.fromisoformat(job.args[name]) for name in ("date", "until"))
    sequences = read_table(spark, job.input("tensors") / "sequences")
    stayers = around(sequences, change - _WINDOW, change, min(until, change + _WINDOW)).where("stayer")
    job.progress("counting codes on both sides of the change", 0, 2)
    sides = (F.count_if(~F.col("after")).alias("before"), F.count_if("after").alias("after"))
    counts = stayers.groupBy("codes").agg(*sides).toArrow().to_pandas().set_index("codes")
    codes = tensors.read_codes(job)
    natives = _volumes(codes.join(counts, how="inner"))
    features = _volumes(natives.explode("features").groupby("features")[["before", "after"]].sum())
    fallen = features[(features.z < -_CHANGED_Z) & (features.after < 0.9 * features.expected)]
    risen = natives[
        (natives.gain > 0.25 * natives.expected + _CHANGED_Z * np.sqrt(natives.expected + 1)) & (natives.kind != "lab")
    ]
    if fallen.empty or risen.empty:
        return {"date": change, "moves": []}
    job.progress("pairing old and new codes", 1, 2)
    pairs, subjects = _pairs(stayers, tensors.feature_lookup(spark, codes), list(fallen.index), risen.index.to_list())
    return {"date": change, "moves": choose_moves(pairs.assign(evidence=_evidence(pairs, subjects)), natives, fallen)}
