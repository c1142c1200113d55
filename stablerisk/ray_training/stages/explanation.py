"""The explain stage: risk and protective factors over the cohort, and one subject's codes visit by visit."""

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import attribution
from stablerisk.ray_training.evaluation.performance import TEST_SPLITS
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model
from stablerisk.shared.codes.features import describe_feature
from stablerisk.shared.codes.number_names import is_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.explanation import Contribution, ExplainRequest, ExplainResult, Factor, SubjectExplanation

_MOST_ROWS_IF_EXACT = 200_000
# Taking each code away costs a pass of the model.
_MOST_ROWS_OTHERWISE = 4000


def _latest_of_each(rows: Rows) -> Rows:
    return rows.where(rows.table.index.isin(rows.table.groupby("subject_id").day.idxmax()))


def _shown_count(name: str, patients: int) -> int:
    """A number's is rounded down, or the counts of two windows would give away the few people between them."""
    return max(patients // 20 * 20, FEWEST_PEOPLE) if is_number(name) else patients


def _most_patients(model: Model) -> int:
    return _MOST_ROWS_IF_EXACT if attribution.is_exact(model) else _MOST_ROWS_OTHERWISE


def _sample(model: Model, rows: Rows) -> Rows:
    latest = _latest_of_each(rows)
    return latest.where(np.arange(len(latest)) % -(-len(latest) // _most_patients(model)) == 0)


def factors(model: Model, rows: Rows, per_visit: bool = False) -> list[Factor]:
    """Each code's contribution to a patient who has it, averaged over all such patients, over women and over men."""
    sample = _sample(model, rows)
    found = attribution.by_patient(model, model.vocabulary.encode(sample))
    if per_visit:
        found["contribution"] /= found.visits
    sex = sample["sex"][found.row]
    groups = {"all": found, "F": found[sex == "F"], "M": found[sex == "M"]}
    tables = {
        name: entries.groupby("token").contribution.agg(importance="mean", patients="size")
        for name, entries in groups.items()
    }
    patients = pd.DataFrame({name: table.patients for name, table in tables.items()}).fillna(0)
    # The sexes' figures, taken from the whole, would show those of the other patients.
    by_sex_is_safe = {
        token: not is_small(row.F, row.M, row["all"] - row.F - row.M) for token, row in patients.iterrows()
    }
    names = model.vocabulary.input_names
    return [
        Factor(
            feature=names[token],
            description=describe_feature(names[token]),
            group=name,  # type: ignore[arg-type]
            importance=importance,
            patients=_shown_count(names[token], count),
        )
        for name, table in tables.items()
        for token, importance, count in table.sort_values("importance", ascending=False).itertuples()
        if count >= FEWEST_PEOPLE and (name == "all" or by_sex_is_safe[token])
    ]


def one_row(model: Model, row: Rows) -> SubjectExplanation:
    examples = model.vocabulary.encode(row)
    names = model.vocabulary.input_names
    codes = attribution.by_entry(model, examples)
    codes["days_before"] = examples.day[0] - examples.visits.days[codes.visit]
    # A number belongs to no one visit, so it is shown on the prediction date.
    numbers = attribution.by_number(model, examples).assign(days_before=0)
    entries = [
        Contribution(
            feature=names[entry.token],
            description=describe_feature(names[entry.token]),
            days_before=entry.days_before,
            contribution=entry.contribution,
        )
        for entry in (*codes.itertuples(), *numbers.itertuples())
    ]
    return SubjectExplanation(probability=expit(model.logits_of(examples))[0], entries=entries)


def _row_to_show(model: Model, rows: Rows, request: ExplainRequest) -> Rows | None:
    if request.subject is not None:
        theirs = rows.where(rows["subject_id"] == request.subject)
        if not len(theirs):
            raise InputError("The subject asked for has no row in any split of the cohort.")
        return _latest_of_each(theirs)
    cases = rows.where((rows["label"] == 1) & rows.table.split.isin(TEST_SPLITS))
    if request.example_case and len(cases):
        return cases.where(np.arange(len(cases)) == model.logits(cases).argmax())
    return None


def run(job: Job[ExplainRequest]) -> ExplainResult:
    request = job.request
    job.progress("attributing")
    model = load_model(job.workspace / request.model, job.trusted)
    # The factors come from a sample, so a large cohort is read only in part.
    shards = max(1, request.subjects // (4 * _most_patients(model)))
    rows = load_rows(job.workspace, request.cohort, 0, shards)
    shard = 0 if request.subject is None else int(bucket_of(pl.Series([request.subject]), shards)[0])
    row = _row_to_show(model, load_rows(job.workspace, request.cohort, shard, shards) if shard else rows, request)
    return ExplainResult(
        exact=attribution.is_exact(model),
        contribution=request.contribution,
        factors=factors(model, rows, per_visit=request.contribution == "mean"),
        patients=len(_sample(model, rows)),
        subject=None if row is None else one_row(model, row),
    )
