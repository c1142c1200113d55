"""A model against what a team could use without it: age and sex, a comorbidity index, or its own score."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.ray_training.evaluation.capacity import TopShare, is_few, outcomes_of
from stablerisk.ray_training.evaluation.cutoffs import Cutoffs
from stablerisk.ray_training.evaluation.performance import Figures, Judge, has_both_classes, is_populous
from stablerisk.ray_training.fitting.group import Group
from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.logistic import fit_logistic
from stablerisk.shared.stages.evaluation import AtCapacity, Paired, Ranking, ScoreComparison
from stablerisk.shared.stages.scores import ScoreTable
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import bucket_in_name
from stablerisk.shared.study.scores import OwnScore, score_name

# Before the name of each column that holds a score. Higher is riskier.
SCORE = "score:"
AGE_AND_SEX = "age and sex"
# Risk may bend at these ages, in each sex: a straight line would be too easy to beat.
_AGE_KNOTS = (18, 30, 45, 65, 80)


def with_scores(table: pd.DataFrame, workspace: UPath, stored: ScoreTable | None) -> pd.DataFrame:
    """One worker's rows with their scores, read from those rows' buckets alone."""
    if stored is None:
        return table
    numbers = set(bucket_of(pl.Series(table.subject_id.unique(), dtype=pl.String), stored.buckets).tolist()) or {0}
    files = tables.data_files(workspace / stored.folder / "scores")
    found = pa.concat_tables(tables.read_file(path) for path in files if bucket_in_name(path.name) in numbers)
    columns = {
        "subject_id": found["subject_id"].to_numpy(),
        "day": found["prediction_date"].cast(pa.int32()).to_numpy(),
    }
    for score in stored.scores:
        sign = -1 if isinstance(score, OwnScore) and score.lower_is_riskier else 1
        columns[SCORE + score_name(score)] = sign * found[score_name(score)].to_numpy()
    return table.merge(pd.DataFrame(columns), "left", ["subject_id", "day"])


def _age_and_sex(table: pd.DataFrame) -> np.ndarray:
    decades = table.age.astype(float).to_numpy() / 10
    bends = [np.maximum(decades - knot / 10, 0) for knot in _AGE_KNOTS]
    by_age = np.nan_to_num(np.column_stack([np.ones(len(table)), decades, *bends]))
    is_man = (table.sex == "M").to_numpy()
    return np.column_stack([by_age, by_age * is_man[:, None], np.isnan(decades), table.sex.isna().to_numpy()])


def _log_odds(inputs: pd.DataFrame, label: pd.Series, weight: pd.Series, group: Group) -> np.ndarray:
    """From `age`, `sex` and any `points`. Rows with the same inputs are fitted as one, since there are few kinds."""
    kind = inputs.groupby(list(inputs), dropna=False).ngroup().to_numpy()
    kinds = inputs.iloc[np.unique(kind, return_index=True)[1]]
    design = _age_and_sex(kinds)
    if "points" in kinds:
        design = np.column_stack([design, kinds.points, np.log1p(kinds.points.clip(lower=0))])
    known = np.where(label.notna(), weight.to_numpy(float), 0)
    total = np.bincount(kind, known)
    cases = np.bincount(kind, known * label.fillna(0).to_numpy(float))
    used = total > 0
    coefficients = fit_logistic(design[used], cases[used] / total[used], total[used], add_up=group.sum)
    # Rounded, so that the same inputs tie on every worker.
    return np.asarray((design @ coefficients).round(8)[kind])


def with_fitted_scores(
    table: pd.DataFrame, label: pd.Series, weight: pd.Series, stored: ScoreTable | None, group: Group
) -> pd.DataFrame:
    """With age and sex alone, and beside each index, by logistic regression on the rows that have a `label`."""
    alone = table[["age", "sex"]]
    if not group.sum(alone.notna().any(axis=None)):
        return table
    indices = [score for score in stored.scores if isinstance(score, str)] if stored else []
    inputs = {f"{index} with {AGE_AND_SEX}": alone.assign(points=table[SCORE + index]) for index in indices}
    inputs[AGE_AND_SEX] = alone
    return table.assign(**{SCORE + name: _log_odds(each, label, weight, group) for name, each in inputs.items()})


def _ranking(table: pd.DataFrame, column: str, judge: Judge, share: float) -> Figures:
    scored = judge.scored(table, column)
    top = TopShare.of(table, column, share, judge.within_dates, judge.group)

    def figures(weight: np.ndarray) -> dict[str, np.ndarray]:
        found = scored.metrics(weight)
        return {"auroc": found["auroc"], "auprc": found["auprc"], **top.figures(weight)}

    return figures


def _flags(table: pd.DataFrame, column: str, judge: Judge, share: float) -> np.ndarray:
    return TopShare.of(table, column, share, judge.within_dates, judge.group).flags(table.weight.to_numpy(float))


def _rests_on_few(table: pd.DataFrame, column: str, judge: Judge, share: float) -> bool:
    return is_few(table, judge.group, *outcomes_of(table, _flags(table, column, judge, share)))


def _may_show(table: pd.DataFrame, among: np.ndarray, judge: Judge, share: float, cutoffs: Cutoffs) -> bool:
    """The model's figures at capacity `among` some of the rows."""
    rows = table[among]
    flags = np.zeros(len(table))
    flags[among] = _flags(rows, "probability", judge, share)
    return not is_few(rows, judge.group, *outcomes_of(rows, flags[among])) and cutoffs.admit(flags)


def at_capacity(table: pd.DataFrame, judge: Judge, share: float, cutoffs: Cutoffs) -> AtCapacity:
    top = TopShare.of(table, "probability", share, judge.within_dates, judge.group)
    may_show = _may_show(table, np.ones(len(table), bool), judge, share, cutoffs)
    return AtCapacity(share=share, few_people=not may_show, **judge.estimates(table, top.figures))


def _paired(every: pd.DataFrame, column: str, judge: Judge, share: float, cutoffs: Cutoffs) -> Paired:
    is_scored = every[column].notna().to_numpy()
    table = every[is_scored]
    of_model = _ranking(table, "probability", judge, share)
    of_score = _ranking(table, column, judge, share)

    def figures(weight: np.ndarray) -> dict[str, np.ndarray]:
        sides = {"model": of_model(weight), "score": of_score(weight)}
        sides["lead"] = {name: sides["model"][name] - sides["score"][name] for name in Ranking.model_fields}
        return {f"{side} {name}": value for side, found in sides.items() for name, value in found.items()}

    estimates = judge.estimates(table, figures, cost=2)
    sides = {
        side: Ranking(**{name: estimates[f"{side} {name}"] for name in Ranking.model_fields})
        for side in ("model", "score", "lead")
    }
    return Paired(
        few_people=not is_populous(table, judge.group),
        few_people_at_capacity=_rests_on_few(table, column, judge, share)
        or not _may_show(every, is_scored, judge, share, cutoffs),
        **sides,
    )


def compare(table: pd.DataFrame, judge: Judge, share: float, cutoffs: Cutoffs) -> dict[str, ScoreComparison]:
    """With each of the table's scores, on the rows that have it."""
    names = [column.removeprefix(SCORE) for column in table if column.startswith(SCORE)]
    found = {}
    for name in sorted(names, key=lambda name: (name != AGE_AND_SEX, name.lower())):
        rows = table[table[SCORE + name].notna()]
        scored, every = judge.group.sum([len(rows), len(table)])
        found[name] = ScoreComparison(
            rows=scored,
            rows_without=every - scored,
            few_people_without=is_few(table, judge.group, table[SCORE + name].isna().to_numpy()),
            paired=_paired(table, SCORE + name, judge, share, cutoffs) if has_both_classes(rows, judge.group) else None,
        )
    return found
