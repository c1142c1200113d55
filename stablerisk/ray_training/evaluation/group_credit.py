"""A group is at a visit because of a code, so explanations give its part to that code.

It is named itself only where none of its codes at the visit is in the vocabulary.
"""

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.shared.codes.groups import GROUP
from stablerisk.shared.ragged import ranges


def membership(vocabulary: Vocabulary) -> sparse.csr_array:
    """Tokens x tokens: 1 where the row is a code of the column's group."""
    place = {token: number for number, token in enumerate(vocabulary.tokens)}
    codes = (token for token in vocabulary.tokens[1:] if not token.startswith(GROUP))
    pairs = {(code, group) for code in codes for group in vocabulary.groups_of_predecessor(code)}
    for code, *others in vocabulary.lookup.values():
        if all(other.startswith(GROUP) for other in others):
            pairs.update((code, group) for group in others)
    places = [[place[name] for name in pair] for pair in pairs if place.keys() >= set(pair)]
    known = np.array(places, int).reshape(-1, 2)
    return sparse.csr_array((np.ones(len(known), np.float32), known.T), (len(place), len(place)))


def _visit_of_entries(tokens: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(tokens.shape[0]), np.diff(tokens.indptr))


def _with_values(tokens: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """A copy, since SciPy may sort a matrix in place, and batches follow the stored order."""
    return sparse.csr_array((values, tokens.indices, tokens.indptr), tokens.shape, copy=True)


def _at(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[rows, columns]) if len(rows) and matrix.nnz else np.zeros(len(rows))


def codes_behind(tokens: sparse.csr_array, members: sparse.csr_array) -> np.ndarray:
    """For each stored entry of visits x tokens: how many of the visit's codes are in it, which is 0 but for a group."""
    present = _with_values(tokens, (tokens.data > 0).astype(np.float32))
    return _at(present @ members, _visit_of_entries(tokens), tokens.indices)


def passed_to_codes(tokens: sparse.csr_array, members: sparse.csr_array, contributions: np.ndarray) -> np.ndarray:
    """Each stored entry's contribution, plus an equal share of that of each of its groups at the visit."""
    shares = _with_values(tokens, contributions / np.maximum(codes_behind(tokens, members), 1))
    places, offsets = ranges(members.indptr[tokens.indices], members.indptr[tokens.indices + 1])
    entry = np.repeat(np.arange(tokens.nnz), np.diff(offsets))
    received = _at(shares, _visit_of_entries(tokens)[entry], members.indices[places])
    return np.asarray(contributions + np.bincount(entry, received, tokens.nnz))
