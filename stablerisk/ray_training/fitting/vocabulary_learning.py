"""Learning a vocabulary from the rows in a model's loss. It leaves the workspace, so each entry needs enough people."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.recoding import Groups, Names, by_period, code_map
from stablerisk.ray_training.data.vocabulary import UNKNOWN, UNKNOWN_AGE, Vocabulary, bin_name, lookup_keys
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.scale_learning import learn_scales
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.codes.features import names_of
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.study.settings import Features

_CATEGORIES = ("race", "marital_status")


class _Holders:
    """Which people have which source codes, within the rows' histories."""

    def __init__(self, rows: Rows, vocabulary: Vocabulary) -> None:
        crosswalk = vocabulary.crosswalk
        histories = rows.histories
        used = np.flatnonzero(rows.times_used(vocabulary.features.max_visits, vocabulary.history_days))
        # A person may have several histories.
        person, ids = pd.factorize(rows["subject_id"])
        person_of_history = np.zeros(rows["subject"].max(initial=0) + 1, np.int64)
        person_of_history[rows["subject"]] = person
        content = (np.ones(len(used), np.float32), (person_of_history[histories.subjects[used]], used))
        held = sparse.csr_array(content, (len(ids), len(histories.days))) @ by_period(histories, crosswalk)
        blocks = np.arange(held.shape[1]).reshape(len(crosswalk.days) + 1 if crosswalk else 1, -1)
        visits = held.sum(axis=0)[blocks].sum(axis=0)
        seen = np.flatnonzero(visits)
        self.codes = histories.codes.iloc[seen].assign(visits=visits[seen])
        self.held = held[:, blocks[:, seen].ravel()]

    def count(self, names: Names, crosswalk: Crosswalk | None, groups: Groups) -> pd.Series:
        predecessors = [move.predecessor for move in crosswalk.moves] if crosswalk else []
        columns = sorted({name for entry in names for name in entry}.union(predecessors, *map(groups, predecessors)))
        found = self.held @ code_map(self.codes, names, columns, crosswalk, groups)
        return pd.Series(np.bincount(found.indices[found.data > 0], minlength=len(columns)), columns)


def _combined(by_set: list[pd.Series], group: Group) -> pd.Series:
    """Workers hold different people, so theirs add up. Two sets may hold the same people, so the larger counts."""
    totals = [group.merged(people, lambda *both: pd.concat(both).groupby(level=0).sum()) for people in by_set]
    return pd.concat(totals).groupby(level=0).max()


def _with_visits_added(*codes: pd.DataFrame) -> pd.DataFrame:
    both = pd.concat(codes)
    return both.groupby(
        list(both.columns.drop("visits")), as_index=False, sort=False, dropna=False, observed=True
    ).sum()


class _Census:
    """The number of people under each name, over all sets and workers."""

    def __init__(self, sets: list[Rows], vocabulary: Vocabulary, group: Group) -> None:
        self.holders = [_Holders(rows, vocabulary) for rows in sets]
        self.crosswalk = vocabulary.crosswalk
        self.code_groups = vocabulary.groups_of_predecessor
        self.group = group
        self.codes = group.merged(pd.concat(each.codes for each in self.holders), _with_visits_added)

    def people(self, names_for: Callable[[pd.DataFrame], Names], moved: bool = False) -> pd.Series:
        crosswalk = self.crosswalk
        if crosswalk and not moved:
            crosswalk = replace(crosswalk, moves=[each.model_copy(update={"share": 0}) for each in crosswalk.moves])
        return _combined(
            [each.count(names_for(each.codes), crosswalk, self.code_groups) for each in self.holders], self.group
        )


def _common(people: pd.Series) -> list[str]:
    return sorted(people.index[people >= FEWEST_PEOPLE])


def _quantile_edges(results: pd.DataFrame, bins: int) -> list[float]:
    values = results.value.astype(float).to_numpy()
    edges = np.quantile(values, np.arange(1, bins) / bins, weights=results.visits.to_numpy(), method="inverted_cdf")
    return [float(edge) for edge in np.unique(edges) if edge < values.max()]


def populous_edges(edges: list[float], people: list[int]) -> list[float]:
    """Joins each bin of too few people to a neighbour. One person may be in both, so their counts are not added.

    >>> populous_edges([1, 2, 3, 4], people=[6, 30, 30, 8, 9])
    [2]
    """
    return [edge for place, edge in enumerate(edges) if min(people[place], max(people[place + 1 :])) >= FEWEST_PEOPLE]


def _bin_edges(census: _Census, vocabulary: Vocabulary) -> dict[str, list[float]]:
    features = vocabulary.features
    results = census.codes[census.codes.value != ""]
    if results.empty:
        return {}
    tested = census.people(vocabulary.token_names)
    edges = {}
    for lab, its_results in results.groupby(np.array([entry[0] for entry in names_of(results, features.code_length)])):
        bins = min(features.lab_bins, tested[bin_name(lab, [], 0)] // FEWEST_PEOPLE)
        if bins > 1:
            edges[str(lab)] = _quantile_edges(its_results, bins)
    people = census.people(replace(vocabulary, bin_edges=edges).token_names)
    return {
        lab: populous_edges(found, [people.get(bin_name(lab, found, value), 0) for value in [*found, np.inf]])
        for lab, found in edges.items()
    }


def _people_by_value(sets: list[Rows], values: Callable[[pd.DataFrame], pd.Series], group: Group) -> pd.Series:
    return _combined([rows.table.groupby(values(rows.table)).subject_id.nunique() for rows in sets], group)


def learn_vocabulary(
    sets: list[Rows], features: Features, crosswalk: Crosswalk | None, group: Group, history_days: int | None = None
) -> Vocabulary:
    numbers = learn_scales(sets, features, group)
    vocabulary = Vocabulary(features, [], {}, {}, {}, crosswalk=crosswalk, numbers=numbers, history_days=history_days)
    census = _Census(sets, vocabulary, group)
    by_rule = dict(zip(lookup_keys(census.codes), vocabulary.names_by_rule(census.codes), strict=True))
    common_codes = _common(census.people(lambda codes: [(key,) for key in lookup_keys(codes)]))
    vocabulary.lookup = {key: list(by_rule[key]) for key in common_codes}
    vocabulary.bin_edges = _bin_edges(census, vocabulary)
    vocabulary.tokens = [UNKNOWN, *_common(census.people(vocabulary.token_names, moved=True))]
    for name in (name for name in _CATEGORIES if name in features.demographics):
        vocabulary.categories[name] = _common(_people_by_value(sets, lambda table: table[name], group))  # noqa: B023
    if is_small(_people_by_value(sets, lambda table: table.age.isna().astype(str), group).get("True", 0)):
        vocabulary.muted = [UNKNOWN_AGE]
    return vocabulary
