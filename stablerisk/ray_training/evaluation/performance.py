"""Everything that the report says about a model's predictions."""

from typing import Any

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation import metrics, survival_metrics
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.task import attribute, known_labels

SPLITS = ("train", "valid", "test_pre", "adapt", "test_post")
_JUDGED = ("valid", "test_pre", "test_post")
GRID_POINTS = 20
# A bootstrap's cost is rows times replicates. A huge split, whose intervals are narrow, gets fewer replicates.
_BOOTSTRAP_BUDGET, _FEWEST_REPLICATES = 30_000_000, 50


def incidence_grid(horizon_days: int) -> np.ndarray:
    return np.arange(1, GRID_POINTS + 1) * horizon_days / GRID_POINTS


def judgeable(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.weight > 0]


def has_both_classes(table: pd.DataFrame) -> bool:
    return bool(table.label.nunique() == 2)


def scored(table: pd.DataFrame, column: str = "probability", threshold: float = 0.5) -> Scored:
    return Scored(table.label.to_numpy(), table[column].to_numpy(), threshold)


def threshold_of(table: pd.DataFrame, balanced: bool, column: str = "probability") -> float:
    """0.5 where the design balances the classes; otherwise the cutoff with the best F1 on the validation rows."""
    valid = table[table.split == "valid"].assign(label=known_labels).dropna(subset="label")
    return (
        0.5
        if balanced or not has_both_classes(valid)
        else scored(valid, column).best_f1_threshold(valid.fit_weight.to_numpy())
    )


def measure(
    table: pd.DataFrame, threshold: float, replicates: int, seed: int, column: str = "probability"
) -> dict[str, float]:
    ranked, weight = scored(table, column, threshold), table.weight.to_numpy()
    replicates = min(replicates, max(_BOOTSTRAP_BUDGET // len(table), _FEWEST_REPLICATES))
    resampled = metrics.bootstrap_weights(weight, table.draw.to_numpy(), replicates, seed)
    found = metrics.with_intervals(ranked.metrics(weight), [ranked.metrics(each) for each in resampled])
    return found | {"rows": len(table), "positives": int(table.label.sum())}


def paired_difference(table: pd.DataFrame, new: str, old: str, replicates: int, seed: int) -> dict[str, float]:
    """The metrics of column `new` less those of `old`, both on the same resamples."""
    first, second, weight = scored(table, new), scored(table, old), table.weight.to_numpy()

    def difference(weights: np.ndarray) -> dict[str, float]:
        ours, theirs = first.metrics(weights), second.metrics(weights)
        return {name: ours[name] - theirs[name] for name in ("auroc", "auprc", "brier", "log_loss")}

    replicates = min(replicates, max(_BOOTSTRAP_BUDGET // len(table), _FEWEST_REPLICATES))
    resampled = metrics.bootstrap_weights(weight, table.draw.to_numpy(), replicates, seed)
    return metrics.with_intervals(difference(weight), [difference(each) for each in resampled])


def _survival(table: pd.DataFrame, horizon_days: int) -> dict[str, float]:
    followed = table[table.weight.notna()]
    incidence = followed[[f"risk{point}" for point in range(GRID_POINTS)]].to_numpy()
    grid, event = incidence_grid(horizon_days), followed.presumed_event.to_numpy()
    # Those still followed at the horizon outlast every event.
    time, is_event = followed.presumed_days.to_numpy(float) + (event == "none"), event == "outcome"
    brier = survival_metrics.integrated_brier(incidence, grid, time, is_event, event == "censored")
    return {"c_index": survival_metrics.concordance(incidence, grid, time, is_event), "integrated_brier": brier}


def split_metrics(
    table: pd.DataFrame, threshold: float, horizon_days: int, replicates: int, seed: int
) -> dict[str, Any]:
    """Every split with both classes among its matured labels; intervals for those not fitted on."""
    found = {}
    for split in SPLITS:
        rows = table[table.split == split]
        known = judgeable(rows)
        if has_both_classes(known):
            found[split] = measure(known, threshold, replicates if split in _JUDGED else 0, seed)
            found[split] |= metrics.calibration(
                *(known[name].to_numpy(float) for name in ("label", "probability", "weight"))
            )
            found[split] |= _survival(rows, horizon_days) if "risk0" in rows else {}
    return found


def by_group(
    table: pd.DataFrame, groups: pd.Series, threshold: float, replicates: int, seed: int
) -> list[dict[str, Any]]:
    return [
        {"group": str(name), **measure(rows, threshold, replicates, seed)}
        for name, rows in table.groupby(groups, sort=True)
        if has_both_classes(rows)
    ]


def _calibration_bins(table: pd.DataFrame) -> list[dict[str, float]]:
    count = int(np.clip(table.label.sum() // 25, 3, 10))
    bins = table.groupby(pd.qcut(table.probability.rank(method="first"), min(count, len(table)), labels=False))
    return [
        {name: float(np.average(rows[name], weights=rows.weight)) for name in ("probability", "label")}
        for _, rows in bins
    ]


def _decision_curve(table: pd.DataFrame) -> dict[str, list[float]]:
    label, probability, weight = (table[name].to_numpy(float) for name in ("label", "probability", "weight"))
    thresholds = np.linspace(0, min(np.quantile(probability, 0.99), 0.9), 40)[1:]
    curves = {"model": probability, "everyone": np.ones(len(table))}
    found = {name: metrics.net_benefit(label, risk, weight, thresholds).tolist() for name, risk in curves.items()}
    return {"thresholds": thresholds.tolist(), **found}


def outcome_drift(before: pd.DataFrame, after: pd.DataFrame, replicates: int, seed: int) -> dict[str, float]:
    """The change in outcome rate and in calibration from one test split to the other, which may share subjects."""
    both = pd.concat([before, after])
    label, probability, is_after = (
        both.label.to_numpy(float),
        both.probability.to_numpy(),
        np.arange(len(both)) >= len(before),
    )

    def change(weight: np.ndarray) -> dict[str, float]:
        old, new = (
            metrics.calibration(label[side], probability[side], weight[side] + 1e-12) for side in (~is_after, is_after)
        )
        return {name: new[name] - old[name] for name in ("observed", "calibration_intercept", "calibration_slope")}

    replicates = min(replicates, max(_BOOTSTRAP_BUDGET // 10 // len(both), _FEWEST_REPLICATES))
    resampled = metrics.bootstrap_weights(both.weight.to_numpy(), both.draw.to_numpy(), replicates, seed)
    return metrics.with_intervals(change(both.weight.to_numpy()), [change(each) for each in resampled])


def details(table: pd.DataFrame, threshold: float, by: tuple[str, ...], replicates: int, seed: int) -> dict[str, Any]:
    """For each test split: calibration, the decision curve, subgroups and rivals; and AUROC by month over both."""
    tested = judgeable(table[table.split.isin(["test_pre", "test_post"])])
    months = pd.Series(tested.day.to_numpy().astype("datetime64[D]").astype("datetime64[M]").astype(str), tested.index)
    found: dict[str, Any] = {"by_month": by_group(tested, months, threshold, replicates // 2, seed), "tests": {}}
    rivals = [column for column in table if column.startswith("rival:")]
    for split, rows in tested.groupby("split"):
        if has_both_classes(rows):
            found["tests"][split] = {
                "calibration": _calibration_bins(rows),
                "decision_curve": _decision_curve(rows),
                "groups": {
                    name: by_group(rows, attribute(rows, name), threshold, replicates // 2, seed) for name in by
                },
                "rivals": {
                    column.removeprefix("rival:"): {
                        "metrics": measure(rows, threshold, replicates, seed, column),
                        "lead": paired_difference(rows, "probability", column, replicates, seed),
                    }
                    for column in rivals
                },
            }
    if len(found["tests"]) == 2:
        is_post = tested.split == "test_post"
        found["outcome_drift"] = outcome_drift(tested[~is_post], tested[is_post], replicates, seed)
    return found
