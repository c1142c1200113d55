"""Matching controls to cases without replacement: exactly, or by propensity score."""

from bisect import bisect_left

import numpy as np
import polars as pl

from stablerisk.shared.hashing import uniform_hash
from stablerisk.shared.stages.cohort import Balance


def _in_hashed_order(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    return rows.with_columns(order=uniform_hash(seed, "match", rows["subject_id"])).sort("order", "subject_id")


def match_exactly(rows: pl.DataFrame, controls: int, seed: int) -> pl.DataFrame:
    """Matched rows with their `case_id`. A stratum's controls are dealt round its cases, both in hashed order."""
    label = pl.col("label")
    ranked = _in_hashed_order(rows, seed).with_columns(
        rank=pl.int_range(pl.len()).over("stratum", "label"),
        cases=label.sum().over("stratum").cast(pl.Int64),
        others=(~label).sum().over("stratum").cast(pl.Int64),
    )
    kept = ranked.filter(pl.col("rank") < pl.when(label).then("others").otherwise(pl.col("cases") * controls))
    kept = kept.with_columns(turn=pl.col("rank") % pl.col("cases"))
    cases = kept.filter(label).select("stratum", "turn", case_id="subject_id")
    return kept.join(cases, ["stratum", "turn"]).select(*rows.columns, "case_id")


def propensity_scores(covariates: np.ndarray, treated: np.ndarray) -> np.ndarray:
    from scipy.special import expit

    from stablerisk.shared.logistic import fit_logistic

    spread = covariates.std(axis=0)
    standardised = (covariates - covariates.mean(axis=0)) / np.where(spread, spread, 1)
    design = np.column_stack([np.ones(len(treated)), standardised])
    return np.asarray(expit(design @ fit_logistic(design, treated)))


def nearest_controls(scores: np.ndarray, treated: np.ndarray) -> dict[int, int]:
    """Case -> control, by position. Cases choose in turn, highest score first; ties go by position."""
    ascending = np.argsort(scores, kind="stable")
    free = ascending[~treated[ascending]].tolist()
    pairs = {}
    for case in np.argsort(-scores, kind="stable"):
        if treated[case] and free:
            above = bisect_left(free, scores[case], key=scores.__getitem__)
            neighbours = [place for place in (above - 1, above) if 0 <= place < len(free)]
            pairs[int(case)] = free.pop(min(neighbours, key=lambda place: abs(scores[free[place]] - scores[case])))
    return pairs


def match_by_propensity(rows: pl.DataFrame, covariates: list[str], seed: int) -> tuple[pl.DataFrame, list[Balance]]:
    """Matched rows with their `case_id`. Greedy matching is sequential, so one task has every row's few numbers."""
    rows = _in_hashed_order(rows, seed)
    treated = rows["label"].to_numpy()
    scores = propensity_scores(rows.select(covariates).to_numpy().astype(float), treated)
    case_of = np.full(len(rows), -1)
    for case, control in nearest_controls(scores, treated).items():
        case_of[[case, control]] = case
    scored = rows.with_columns(propensity=scores)
    matched = scored.filter(case_of >= 0).with_columns(case_id=rows["subject_id"].gather(case_of[case_of >= 0]))
    return matched, [_balance(name, scored, matched) for name in ("propensity", *covariates)]


def _balance(covariate: str, everyone: pl.DataFrame, matched: pl.DataFrame) -> Balance:
    """In the cases' standard deviations before matching, as in MatchIt."""
    value = pl.col(covariate)
    spread = everyone.select(value.filter("label").std()).item()
    difference = value.filter("label").mean() - value.filter(~pl.col("label")).mean()
    before, after = (rows.select(difference / spread).item() if spread else None for rows in (everyone, matched))
    return Balance(covariate=covariate, before=before, after=after)
