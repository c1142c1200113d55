"""Matching controls to cases without replacement: exactly, or by propensity score."""

from bisect import bisect_left
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import expit

from stablerisk.spark_jobs.attrition import Attrition
from stablerisk.spark_jobs.cells import draw


def match_exactly(frame: DataFrame, stratum: Column, controls: int, seed: int) -> DataFrame:
    """Matched rows with their `case_id`. A stratum's controls are dealt round its cases, both in hashed order."""
    keyed = frame.withColumn("stratum", stratum).withColumn("order", draw(seed, "match", F.col("subject_id")))
    side = Window.partitionBy("stratum", "label").orderBy("order", "subject_id")
    ranked = keyed.withColumn("rank", F.row_number().over(side) - 1)
    whole = Window.partitionBy("stratum")
    cases, others = F.count_if("label").over(whole), F.count_if(~F.col("label")).over(whole)
    sized = ranked.withColumns({"cases": cases, "others": others})
    kept = sized.where(F.col("rank") < F.when(F.col("label"), F.col("others")).otherwise(F.col("cases") * controls))
    matched_set = Window.partitionBy("stratum", F.col("rank") % F.col("cases"))
    case_id = F.max(F.when(F.col("label"), F.col("subject_id"))).over(matched_set)
    return kept.withColumn("case_id", case_id).drop("stratum", "order", "rank", "cases", "others")


def propensity_scores(covariates: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """Logistic regression by Newton's method. The trace of ridge only keeps separable data finite."""
    spread = covariates.std(axis=0)
    design = np.column_stack(
        [np.ones(len(treated)), (covariates - covariates.mean(axis=0)) / np.where(spread, spread, 1)]
    )
    ridge, coefficients = 1e-7 * np.eye(design.shape[1]), np.zeros(design.shape[1])
    for _ in range(50):
        score = expit(design @ coefficients)
        curvature = (design.T * (score * (1 - score))) @ design + ridge
        coefficients += np.linalg.solve(curvature, design.T @ (treated - score) - ridge @ coefficients)
    return np.asarray(expit(design @ coefficients))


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


def match_by_propensity(frame: DataFrame, covariates: list[str], seed: int) -> DataFrame:
    """Every row with its `propensity`, and its `case_id` if matched.

    Greedy matching is sequential, so it runs as one task on an executor, over a few numbers a subject.
    """

    def match(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.sort_values(["order", "subject_id"], ignore_index=True)
        treated, ids = rows.label.to_numpy(bool), rows.subject_id.to_numpy()
        scores = propensity_scores(rows[covariates].to_numpy(float), treated)
        case_ids = np.full(len(rows), None)
        for case, control in nearest_controls(scores, treated).items():
            case_ids[[case, control]] = ids[case]
        return pd.DataFrame({"subject_id": ids, "propensity": scores, "case_id": case_ids})

    narrow = frame.select("subject_id", "label", draw(seed, "match", F.col("subject_id")).alias("order"), *covariates)
    matched = narrow.groupBy(F.lit("everyone")).applyInPandas(
        match, "subject_id string, propensity double, case_id string"
    )
    return frame.join(matched, "subject_id")


def balance(scored: DataFrame, covariates: list[str]) -> list[dict[str, Any]]:
    """Standardised mean differences before and after matching, in the cases' standard deviations, as in MatchIt."""
    case, matched = F.col("label"), F.col("case_id").isNotNull()

    def difference(name: str, among: Column) -> Column:
        value = F.col(name)
        return (F.avg(F.when(among & case, value)) - F.avg(F.when(among & ~case, value))) / F.std(F.when(case, value))

    names = ["propensity", *covariates]
    found = scored.agg(*(difference(name, among) for name in names for among in (F.lit(True), matched))).collect()[0]
    return [{"covariate": name, "before": found[2 * n], "after": found[2 * n + 1]} for n, name in enumerate(names)]


def matching_facts(eligible: DataFrame, matched: DataFrame, attrition: Attrition) -> dict[str, Any]:
    cases = eligible.where("label").count()
    rows, matched_cases = matched.agg(F.count("*"), F.count_if("label")).collect()[0]
    step = {"step": "matched", "rows": rows, "subjects": rows}
    return {"attrition": [*attrition, step], "cases": cases, "cases_without_control": cases - matched_cases}
