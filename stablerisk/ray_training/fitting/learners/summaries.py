"""What logistic regression reads beyond the design matrix. Trees find such curves and totals, or do without them.

The sizes here were chosen on the development outcomes of benchmarks/real_patients. A ridge penalty holds back a column
less the larger its values are.
"""

import numpy as np
from scipy import sparse

from stablerisk.ray_training.data.examples import Examples, Shape
from stablerisk.ray_training.data.vocabulary import AGE, SEX, scaled_age
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners.tabular import design_matrix
from stablerisk.shared.privacy import is_small

_POSSIBLE_KNOTS = scaled_age(np.arange(5, 100, 10))
_ONE_VISIT = np.float32(np.log(2))
_SIZE_OF_AGE_AND_SEX = 5
_SIZE_OF_THE_CURVE = 2
_SIZE_OF_A_TOTAL = 3


def _age_and_sex(examples: Examples, shape: Shape) -> list[np.ndarray]:
    """Either is 0 for everyone if the model does not read it."""
    columns = dict(zip(shape.demographic_names, examples.static.T, strict=False))
    return [columns.get(name, np.zeros(len(examples), np.float32)) for name in (AGE, SEX)]


def age_knots(train: Examples, shape: Shape, group: Group) -> np.ndarray:
    """Where the curve of risk may bend. No stretch of it rests on a few people of one sex."""
    if AGE not in shape.demographic_names:
        return np.empty(0, np.float32)
    first_rows = np.unique(train.person, return_index=True)[1]
    age, sex = (column[first_rows] for column in _age_and_sex(train, shape))
    limits = np.append(_POSSIBLE_KNOTS, np.inf)
    by_sex = [age[each] for each in (sex > 0, sex < 0, sex == 0)]
    *below, everyone = group.sum([[np.sum(ages < limit) for ages in by_sex] for limit in limits])
    knots = []
    passed = 0
    for knot, people in zip(_POSSIBLE_KNOTS, below, strict=True):
        stretches = np.array([people - passed, everyone - people])
        if not is_small(*stretches[:, :2].ravel(), *stretches.sum(axis=1)):
            knots.append(knot)
            passed = people
    return np.array(knots, np.float32)


def _age_curve(age: np.ndarray, sex: np.ndarray, knots: np.ndarray) -> list[np.ndarray]:
    """A linear spline, and another for the difference between the sexes."""
    hats = [_SIZE_OF_THE_CURVE * np.interp(age, knots, peak) for peak in np.eye(len(knots))]
    return [*hats, *(hat * sex for hat in hats)]


def with_summaries(examples: Examples, shape: Shape, knots: np.ndarray) -> sparse.csr_array:
    """The design matrix, in which repeats count for less; then the curve of age; then how many different tokens."""
    design = design_matrix(examples, shape).copy()
    spans = 2 if shape.time else 1
    is_count = design.indices < spans * shape.tokens
    counts = design.data[is_count]
    design.data[is_count] = np.minimum(counts, np.sqrt(counts * _ONE_VISIT))
    span_of_column = np.arange(design.shape[1]) // shape.tokens
    held = design.minimum(_ONE_VISIT) @ (span_of_column[:, None] == np.arange(spans)).astype(np.float32) / _ONE_VISIT
    totals = _SIZE_OF_A_TOTAL * (np.log1p(held) - 2)
    age, sex = _age_and_sex(examples, shape)
    added = [_SIZE_OF_AGE_AND_SEX * age, _SIZE_OF_AGE_AND_SEX * sex, *_age_curve(age, sex, knots), totals]
    return sparse.hstack([design, sparse.csr_array(np.column_stack(added).astype(np.float32))], format="csr")
