"""Lasso logistic regression on yes-or-no inputs: a stand-in for the default model of OHDSI's PatientLevelPrediction."""

from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import stablerisk
from benchmarks.real_patients.cells import experiment_of, tested_rows
from stablerisk.ray_training.data.histories import Rows, sum_visits
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.shared.study.file import with_overrides

_WINDOW_DAYS = (365, 30)
_AGE_BANDS = 20
_INVERSE_PENALTIES = (0.03, 0.1, 0.2, 0.4, 1)


def _covariates(rows: Rows, vocabulary: Vocabulary) -> sparse.csr_matrix:
    """Each code and group of codes in each window, five-year bands of age, and sex."""
    tokens = vocabulary.visits(rows.histories).tokens
    present = [sum_visits(tokens, *rows.window(lookback_days=days)).sign() for days in _WINDOW_DAYS]
    people = np.column_stack([rows["age"][:, None] // 5 == np.arange(_AGE_BANDS), rows["sex"] == "M"])
    return sparse.csr_matrix(sparse.hstack([*present, sparse.csr_array(people)]), dtype=float)


def fit_lasso(study: stablerisk.Study, workspace: Path) -> pl.DataFrame:
    """Its penalty is chosen on the validation rows. No row of MEPS is censored, so none needs a weight."""
    experiment = experiment_of(with_overrides(study, {"features.derived": ["groups"]}), workspace)
    task = experiment.task()
    tested = tested_rows(experiment)
    vocabulary = learn_vocabulary([task.train], task.features, None, task.group)
    train, valid, test = (_covariates(rows, vocabulary) for rows in (task.train, task.valid, tested))
    models = (
        # The solver penalises the intercept too, unless its column is large.
        LogisticRegression(C=each, l1_ratio=1, solver="liblinear", intercept_scaling=10, tol=1e-3, random_state=0)
        for each in _INVERSE_PENALTIES
    )
    fits = (model.fit(train, task.train["label"]) for model in models)
    best = min(fits, key=lambda model: log_loss(task.valid["label"], model.predict_proba(valid)))
    return pl.DataFrame(
        {"subject_id": list(tested["subject_id"]), "day": tested["day"], "lasso": best.predict_proba(test)[:, 1]}
    )
