"""What the report says about the cohort itself: its splits, its codes, and what the weights did to them."""

from datetime import date

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation.performance import SPLITS, judgeable
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.shift import ShiftView, distribution, effective_share, gap
from stablerisk.ray_training.model import Model
from stablerisk.shared.codes.features import describe_feature, feature_matrix
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.evaluation import CodeShift, SplitStatistics

_SHOWN_CODES = 300


def _labelled_months(rows: Rows, group: Group) -> tuple[date, date] | None:
    months = group.distinct(judgeable(rows.table).day.to_numpy()).astype("datetime64[D]").astype("datetime64[M]")
    return (months[0].item(), months[-1].item()) if len(months) else None


def _statistics(rows: Rows, model: Model, features: sparse.csr_array, group: Group) -> SplitStatistics:
    used = rows.times_used()
    sizes = np.diff(features.indptr)
    visits, codes = group.sum([used.sum(dtype=float), used.astype(float) @ sizes])
    ages = rows.table.age.astype(float).dropna()
    years, aged = group.sum([ages.sum(), len(ages)])
    unknown, all_codes = group.sum(model.vocabulary.unknown_codes(rows))
    return SplitStatistics(
        visits=int(visits),
        visits_a_row=visits / group.sum(len(rows)),
        codes_a_visit=codes / max(visits, 1),
        most_codes_a_visit=max(group.gather(int(sizes[used > 0].max(initial=0)))),
        distinct_codes=int(np.count_nonzero(group.sum(used @ features))),
        mean_age=years / aged if aged else None,
        women=int(group.sum((rows["sex"] == "F").sum())),
        unseen_share=unknown / max(all_codes, 1),
        labelled_months=_labelled_months(rows, group),
    )


def split_statistics(rows: Rows, model: Model, group: Group) -> dict[str, SplitStatistics]:
    to_features, _ = feature_matrix(rows.histories.codes, model.vocabulary.features.code_length)
    features = rows.histories.visits @ to_features
    splits = {split: rows.where(rows["split"] == split) for split in SPLITS}
    return {name: _statistics(each, model, features, group) for name, each in splits.items() if group.sum(len(each))}


def _people_with(counts: sparse.csr_array, rows: Rows) -> np.ndarray:
    person, ids = pd.factorize(rows["subject_id"])
    owners = sparse.csr_array((np.ones(len(rows), np.float32), (person, np.arange(len(rows)))), (len(ids), len(rows)))
    return np.bincount((owners @ counts).indices, minlength=counts.shape[1])


def code_shift(view: ShiftView, train: Rows, rows: Rows) -> CodeShift | None:
    """The training rows' code distribution, with and without their weights, against post-shift rows not fitted on."""
    group = view.group
    train = train.where(train["split"] == "train")
    if not group.sum(len(train)):
        return None
    counts = view.counts(train)
    weights = train["importance"].astype(float)
    curves = {"train": distribution(counts, group), "weighted": distribution(counts, group, weights)}
    shown = dict(curves)
    closed = {}
    for name, later in (("held_out", view.held_out), ("test_post", rows.where(rows["split"] == "test_post"))):
        if group.sum(len(later)):
            later_counts = view.counts(later)
            curve = distribution(later_counts, group)
            # The weights may have been fitted to the held-out rows.
            if name == "test_post":
                closed[name] = 1 - gap(curves["weighted"], curve) / max(gap(curves["train"], curve), 1e-300)
            shown[name] = curve * (group.sum(_people_with(later_counts, later)) >= FEWEST_PEOPLE)
    common = np.argsort(-curves["train"], kind="stable")[:_SHOWN_CODES]
    common = common[group.sum(_people_with(counts, train))[common] >= FEWEST_PEOPLE]
    edges = np.linspace(0, np.ceil(max(2.0, *group.gather(float(weights.max(initial=0))))), 41)
    histogram = group.sum(np.histogram(weights, edges)[0])
    return CodeShift(
        features=[view.names[column] for column in common],
        descriptions=[describe_feature(view.names[column]) for column in common],
        shares={name: curve[common].tolist() for name, curve in shown.items()},
        gap_closed=closed,
        effective_share=effective_share(weights, group),
        weighted_rows=int(group.sum(len(weights))),
        weight_edges=edges.tolist(),
        weight_counts=[0 if is_small(count) else int(count) for count in histogram],
    )
