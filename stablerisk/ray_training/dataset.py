"""A cohort in one process's memory, as the learners see it, for a notebook."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from scipy import sparse
from upath import UPath

from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.fitting import censoring
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.history_length import history_days_for
from stablerisk.ray_training.fitting.learners.tabular import column_names, design_matrix
from stablerisk.ray_training.fitting.task import fitting_rows, known_labels
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.shared.days import date_of
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.training import Fit

_COLUMNS = ["subject_id", "prediction_date", "split", "label", "weight", "fit_label", "fit_weight", "days", "event"]
_ABOUT_THE_ROW = ["held_out", "fold", "age", "sex", "race", "marital_status"]


@dataclass(frozen=True, repr=False)
class Sequences:
    """Row i's visits, oldest first, are `visits[start[i]:end[i]]`. Indexing gives them as dates and token names."""

    tokens: list[str]
    # Visits x tokens, and each visit's day, counted from 1970.
    visits: sparse.csr_array
    days: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, row: int) -> list[tuple[date, list[str]]]:
        offsets = self.visits.indptr
        return [
            (
                date_of(self.days[visit]),
                sorted(self.tokens[token] for token in self.visits.indices[offsets[visit] : offsets[visit + 1]]),
            )
            for visit in range(self.start[row], self.end[row])
        ]

    def __repr__(self) -> str:
        return f"Sequences({len(self):,} rows, {len(self.tokens):,} tokens)"


@dataclass(frozen=True, repr=False)
class Dataset:
    """Row i of `rows` is row i of `features` and of `sequences`."""

    rows: pd.DataFrame
    features: sparse.csr_array
    feature_names: list[str]
    sequences: Sequences

    def __repr__(self) -> str:
        return f"Dataset({len(self.rows):,} rows, {len(self.feature_names):,} features)"


def load(fit: Fit, workspace: UPath) -> Dataset:
    group = Group()
    rows = load_rows(workspace, fit.cohort, split_only=False)
    rows = censoring.weighted_for_leaving(rows, fit.features, fit.shared_dates, group)
    fitting = fitting_rows(rows, fit.train.only)
    train = fitting.where((fitting["split"] == "train") & (fitting.loss_weights(fit.train.survival) > 0))
    if not len(train):
        raise InputError("The cohort has no training row with a matured label, from which to learn the vocabulary.")
    vocabulary = learn_vocabulary([train], fit.features, None, group, history_days_for(fit, rows, group))
    examples = vocabulary.encode(rows)
    table = rows.table
    is_fitted_on = table.split.isin(["train", "valid", "adapt"])
    table = table.assign(
        prediction_date=pd.to_datetime(table.day, unit="D"),
        fit_label=known_labels(table).where(is_fitted_on),
        fit_weight=table.fit_weight.where(is_fitted_on),
    )
    attributes = [column for column in table if column.startswith("attribute:")]
    features = design_matrix(examples, vocabulary.shape)
    # scikit-learn's trees take no wider indices.
    if features.nnz < 2**31:
        features.indices = features.indices.astype(np.int32)
        features.indptr = features.indptr.astype(np.int32)
    return Dataset(
        rows=table[[*_COLUMNS, *_ABOUT_THE_ROW, *attributes]],
        features=features,
        feature_names=column_names(vocabulary),
        sequences=Sequences(
            vocabulary.tokens, examples.visits.tokens, examples.visits.days, examples.start, examples.end
        ),
    )
