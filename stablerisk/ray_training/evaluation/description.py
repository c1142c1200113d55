"""What the report says about the cohort itself: its splits, its codes, and what the weights did to them."""

from typing import Any

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation.performance import SPLITS
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.shift import ShiftView, distribution, effective_share, gap
from stablerisk.ray_training.fitting.task import Fitted
from stablerisk.ray_training.models.model import Model
from stablerisk.shared.codes.features import describe_feature, feature_matrix

_SHOWN_CODES = 300


def unseen_codes(model: Model, rows: Rows) -> np.ndarray:
    """How many codes of the rows' histories the model does not know, and how many there are."""
    counts = rows.times_used(model.vocabulary.features.max_visits) @ model.vocabulary.visits(rows.histories).tokens
    return np.array([counts[0], counts.sum(dtype=float)])


def split_statistics(rows: Rows, model: Model, group: Group) -> dict[str, dict[str, float]]:
    sizes = np.diff(model.vocabulary.visits(rows.histories).tokens.indptr)
    to_features, _ = feature_matrix(rows.histories.codes, model.vocabulary.features.code_length)
    found = {}
    for split in SPLITS:
        part = rows.where(rows["split"] == split)
        used, age = part.times_used().astype(float), part["age"].astype(float)
        sums = [len(part), used.sum(), used @ sizes, np.nansum(age), (~np.isnan(age)).sum(), (part["sex"] == "F").sum()]
        count, visits, codes, years, aged, women, unseen, all_codes = group.sum([*sums, *unseen_codes(model, part)])
        if count:
            found[split] = {
                "visits": int(visits),
                "visits_a_row": visits / count,
                "codes_a_visit": codes / max(visits, 1),
                "most_codes_a_visit": max(group.gather(int(sizes[used > 0].max(initial=0)))),
                "distinct_codes": int(
                    np.count_nonzero(group.sum(used.astype(np.float32) @ rows.histories.visits @ to_features))
                ),
                "mean_age": years / aged if aged else None,
                "women": int(women),
                "unseen_share": unseen / max(all_codes, 1),
            }
    return found


def code_shift(view: ShiftView, fitted: Fitted, rows: Rows) -> dict[str, Any]:
    """The training rows' code distribution, with and without their weights, against post-shift rows not fitted on."""
    group, train = view.group, fitted.train.where(fitted.train["split"] == "train")
    if not group.sum(len(train)):
        return {}
    counts, weights = view.counts(train), train["importance"].astype(float)
    curves = {"train": distribution(counts, group), "weighted": distribution(counts, group, weights)}
    for name, later in (("held_out", view.held_out), ("test_post", rows.where(rows["split"] == "test_post"))):
        if group.sum(len(later)):
            curves[name] = distribution(view.counts(later), group)
    closed = {
        name: 1 - gap(curves["weighted"], curves[name]) / max(gap(curves["train"], curves[name]), 1e-300)
        for name in list(curves)[2:]
    }
    common = np.argsort(-curves["train"], kind="stable")[:_SHOWN_CODES]
    common = common[group.sum((counts > 0).sum(axis=0))[common] > 10]
    edges = np.linspace(0, max(2.0, *group.gather(float(weights.max(initial=0)))), 41)
    return {
        "features": [view.names[column] for column in common],
        "descriptions": [describe_feature(view.names[column]) for column in common],
        "shares": {name: curve[common].tolist() for name, curve in curves.items()},
        "gap_closed": closed,
        "effective_share": effective_share(weights, group),
        "weighted_rows": int(group.sum(len(weights))),
        "weight_edges": edges.tolist(),
        "weight_counts": group.sum(np.histogram(weights, edges)[0]).astype(int).tolist(),
    }
