"""Which codes and numbers move a model's log odds: exactly where the encoder can say, and else by taking one away."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Visits
from stablerisk.ray_training.data.scales import when_absent
from stablerisk.ray_training.evaluation.group_credit import codes_behind, membership, passed_to_codes
from stablerisk.ray_training.fitting.learners import Neural
from stablerisk.ray_training.fitting.scoring import ScoringBatches
from stablerisk.ray_training.model import Model
from stablerisk.shared.ragged import ranges

_OCCLUSIONS_AT_ONCE = 5000


def is_exact(model: Model) -> bool:
    learner = model.members[0][0]
    if len(model.members) > 1 or not isinstance(learner, Neural) or learner.settings.survival:
        return False
    return learner.network is not None and learner.network.encoder.has_exact_contributions


def _entries(examples: Examples, members: sparse.csr_array, contributions: np.ndarray | None = None) -> pd.DataFrame:
    """A line for each token of each visit of each row, but for the groups that a code of the visit stands for.

    `contributions` are of all tokens, in the order that batches use.
    """
    visit, offsets = ranges(examples.start, examples.end)
    found = examples.visits.tokens[visit]
    each = np.diff(found.indptr)
    row = np.repeat(np.arange(len(examples)), np.diff(offsets))
    entries = pd.DataFrame({"row": np.repeat(row, each), "visit": np.repeat(visit, each), "token": found.indices})
    if contributions is not None:
        entries["contribution"] = passed_to_codes(found, members, contributions)
    return entries[codes_behind(found, members) == 0].reset_index(drop=True)


def _on_statics(model: Model) -> np.ndarray:
    """The output weights of an exact model's demographics and numbers."""
    learner = model.members[0][0]
    assert isinstance(learner, Neural) and learner.network is not None
    head = learner.network.head
    assert isinstance(head, torch.nn.Linear)
    return np.asarray(head.weight[0, learner.network.encoder.width :].detach().cpu().numpy())


@torch.no_grad()
def exact_contributions(model: Model, examples: Examples) -> tuple[pd.DataFrame, np.ndarray]:
    """Each entry's `contribution`, and each row's remainder: the bias and statics. Together they are the logit."""
    learner = model.members[0][0]
    assert isinstance(learner, Neural) and learner.network is not None
    encoder = learner.network.eval().encoder
    head = learner.network.head
    assert isinstance(head, torch.nn.Linear)
    on_context = head.weight[0, : encoder.width]
    batches = ScoringBatches(encoder, examples, learner.device)
    order = batches.order
    values = torch.cat([encoder.contributions(batch, on_context) for batch in batches]).cpu().numpy()
    entries = _entries(examples.take(order), membership(model.vocabulary), model.slope * values)
    remainder = model.intercept + model.slope * (examples.static @ _on_statics(model) + head.bias.item())
    return entries.assign(row=order[entries.row]), remainder


def _without(examples: Examples, removals: pd.DataFrame, members: sparse.csr_array) -> Examples:
    """A copy of a row for each removal, less that token: at that visit if one is given, else at every visit.

    A group goes with the last of its codes at a visit.
    """
    copies = examples.take(removals.row.to_numpy())
    visit, offsets = ranges(copies.start, copies.end)
    tokens: sparse.csr_array = examples.visits.tokens[visit]
    each = np.diff(tokens.indptr)
    copy = np.repeat(np.repeat(np.arange(len(copies)), np.diff(offsets)), each)
    removed = tokens.indices == removals.token.to_numpy()[copy]
    if "visit" in removals:
        removed &= np.repeat(visit, each) == removals.visit.to_numpy()[copy]
    has_codes = codes_behind(tokens, members) > 0
    tokens.data[removed & ~has_codes] = 0
    tokens.data[has_codes & (codes_behind(tokens, members) == 0)] = 0
    tokens.eliminate_zeros()
    return replace(copies, visits=Visits(tokens, examples.visits.days[visit]), start=offsets[:-1], end=offsets[1:])


def _occluded(model: Model, examples: Examples, removals: pd.DataFrame) -> np.ndarray:
    parts = (removals[first : first + _OCCLUSIONS_AT_ONCE] for first in range(0, len(removals), _OCCLUSIONS_AT_ONCE))
    members = membership(model.vocabulary)
    without = np.concatenate([[], *(model.logits_of(_without(examples, part, members)) for part in parts)])
    return np.asarray(model.logits_of(examples)[removals.row] - without)


def of_token(model: Model, examples: Examples, token: int) -> np.ndarray:
    """How far each row's log odds fall without the token."""
    return _occluded(model, examples, pd.DataFrame({"row": np.arange(len(examples)), "token": token}))


def by_entry(model: Model, examples: Examples) -> pd.DataFrame:
    """row, visit, token, contribution."""
    if is_exact(model):
        return exact_contributions(model, examples)[0]
    entries = _entries(examples, membership(model.vocabulary))
    return entries.assign(contribution=_occluded(model, examples, entries))


def by_number(model: Model, examples: Examples) -> pd.DataFrame:
    """row, token, contribution: each number that a row has, against none of that care, or against the mean result.

    `token` is a place in the vocabulary's `input_names`.
    """
    vocabulary = model.vocabulary
    first = len(vocabulary.demographic_names)
    absent = when_absent(vocabulary.numbers)
    number, row = np.nonzero((examples.static[:, first:] != absent).T)
    contribution = np.empty(len(row))
    if is_exact(model):
        weights = _on_statics(model)[first + number]
        contribution = model.slope * weights * (examples.static[row, first + number] - absent[number])
    elif len(row):
        logits = model.logits_of(examples)
        for start in range(0, len(row), _OCCLUSIONS_AT_ONCE):
            some = slice(start, start + _OCCLUSIONS_AT_ONCE)
            copies = examples.take(row[some])
            copies.static[np.arange(len(copies)), first + number[some]] = absent[number[some]]
            contribution[some] = logits[row[some]] - model.logits_of(copies)
    return pd.DataFrame({"row": row, "token": len(vocabulary.tokens) + number, "contribution": contribution})


def by_patient(model: Model, examples: Examples) -> pd.DataFrame:
    """row, token, visits, contribution: a number's, or a code's total over the visits at which the patient has it."""
    return pd.concat([_by_code(model, examples), by_number(model, examples).assign(visits=1)], ignore_index=True)


def _by_code(model: Model, examples: Examples) -> pd.DataFrame:
    if is_exact(model):
        by_code = by_entry(model, examples).groupby(["row", "token"], as_index=False)
        return by_code.agg(visits=("visit", "size"), contribution=("contribution", "sum"))
    entries = _entries(examples, membership(model.vocabulary))
    pairs = entries.groupby(["row", "token"], as_index=False).agg(visits=("visit", "size"))
    return pairs.assign(contribution=_occluded(model, examples, pairs))
