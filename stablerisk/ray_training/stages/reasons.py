"""The reasons stage: for the rows at highest risk, what in each one's record raises it most."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.data.examples import Examples
from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.data.vocabulary import AGE
from stablerisk.ray_training.evaluation import attribution
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model
from stablerisk.ray_training.stages.scoring import Mapper, shard_count
from stablerisk.shared.codes.features import feature_in_words
from stablerisk.shared.codes.number_names import is_number, subject_of
from stablerisk.shared.days import date_of
from stablerisk.shared.jobs import Job
from stablerisk.shared.ragged import ranges
from stablerisk.shared.stages.scoring import REASONS, ReasonsRequest, ReasonsResult
from stablerisk.shared.storage import tables

_SCHEMA = pa.schema(dict.fromkeys(["subject_id", *REASONS], pa.string()))
# In log odds.
_LEAST_EFFECT = 0.01
# A network's scores differ a little from one batch to another.
_ROUNDING = 1e-4


def _topic(name: str) -> str:
    return subject_of(name).replace("hospital_days", "stays") if is_number(name) else name


def _values(rows: Rows, names: list[str]) -> pd.DataFrame:
    """row, name, value: the numbers that mean something to a reader as they are."""
    plain = np.array([name for name in names if is_number(name) and "recency" not in name.split(":")], object)
    found = [
        pd.DataFrame({"row": each.row, "name": plain[each.column], "value": each.value})
        for each in rows.numbers(list(plain))
    ]
    return pd.concat([pd.DataFrame({"row": [-1], "name": [""], "value": [0.0]}), *found])


def _by_topic(model: Model, examples: Examples) -> pd.DataFrame:
    """row, name, token, contribution. A measure's windows add up under the largest."""
    vocabulary = model.vocabulary
    found = attribution.by_patient(model, examples)
    found["name"] = np.array(vocabulary.input_names, object)[found.token.to_numpy(int)]
    names = found["name"].unique()
    found["topic"] = found["name"].map({name: _topic(name) for name in names})
    by_topic = found.sort_values("contribution", ascending=False).groupby(["row", "topic"], as_index=False)
    return by_topic.agg(name=("name", "first"), token=("token", "first"), contribution=("contribution", "sum"))


def _last_recorded(examples: Examples) -> pd.DataFrame:
    """row, token, day: a code of last week and one of last year call for different care."""
    visit, offsets = ranges(examples.start, examples.end)
    found = examples.visits.tokens[visit].tocoo()
    row = np.repeat(np.arange(len(examples)), np.diff(offsets))
    entries = pd.DataFrame({"row": row[found.row], "token": found.col, "day": examples.visits.days[visit][found.row]})
    return entries.groupby(["row", "token"], as_index=False).max()


def _with_detail(words: str, value: float, day: float) -> str:
    """
    >>> _with_detail("Hospital stays", 3, np.nan), _with_detail("Asthma (J45)", np.nan, 16800)
    ('Hospital stays: 3', 'Asthma (J45), last recorded in December 2015')
    """
    if not np.isnan(value):
        return f"{words}: {value:,.{0 if abs(value) >= 1000 or value % 1 == 0 else 2}f}"
    return words if np.isnan(day) else f"{words}, last recorded in {date_of(day):%B %Y}"


def _of_age(model: Model, rows: Rows, examples: Examples) -> pd.DataFrame:
    """Against the age that the model's input is centred on."""
    is_age = np.array(model.vocabulary.static_names) == AGE
    static = examples.static * ~is_age
    contribution = model.logits_of(examples) - model.logits_of(replace(examples, static=static))
    # Where childbirth counts as an outcome, youth may be the reason.
    is_young = examples.static @ is_age < 0
    words = [
        f"{'Young age,' if young else 'Age'} {age:.0f}"
        for age, young in zip(rows.table.age.astype(float), is_young, strict=True)
    ]
    return pd.DataFrame({"row": np.arange(len(rows)), "words": words, "contribution": contribution})


def main_reasons(model: Model, rows: Rows) -> pd.DataFrame:
    """`subject_id` and the reasons. One is left empty where nothing more raises the risk."""
    examples = model.vocabulary.encode(rows)
    found = _by_topic(model, examples)
    found["words"] = found["name"].map({name: feature_in_words(name) for name in found["name"].unique()})
    values = found.merge(_values(rows, list(found["name"].unique())), how="left").value
    days = found.merge(_last_recorded(examples), how="left").day.astype(float)
    found["words"] = list(map(_with_detail, found.words, values, days))
    found = pd.concat([found, _of_age(model, rows, examples)], ignore_index=True)
    found = found[found.contribution >= _LEAST_EFFECT].sort_values("contribution", ascending=False, kind="stable")
    placed = found.assign(place=found.groupby("row").cumcount()).pivot(index="row", columns="place", values="words")
    reasons = placed.reindex(index=range(len(rows)), columns=range(len(REASONS))).set_axis(list(REASONS), axis=1)
    return reasons.astype(object).assign(subject_id=rows["subject_id"])


def _explain_shard(
    request: ReasonsRequest, workspace: UPath, out: UPath, trusted: tuple[str, ...], shards: int, shard: int
) -> tuple[tables.FileSizes, int]:
    model = load_model(workspace / request.scored.model, trusted)
    rows = load_rows(workspace, request.scored.cohort, shard, shards, split_only=False)
    rows = rows.where(expit(model.logits(rows)) >= request.least_risk * (1 - _ROUNDING))
    found = pa.Table.from_pandas(main_reasons(model, rows), _SCHEMA) if len(rows) else _SCHEMA.empty_table()
    return tables.write_file(out / "reasons", "part", found), len(rows)


def run(job: Job[ReasonsRequest], each: Mapper = map) -> ReasonsResult:
    request = job.request
    shards = shard_count(job, request.scored.cohort, request.scored.rows)
    job.progress("attributing")
    explain = partial(_explain_shard, request, job.workspace, job.out, job.trusted, shards)
    written = list(each(explain, list(range(shards))))
    tables.commit_files(
        job.out / "reasons", _SCHEMA, {name: size for files, _ in written for name, size in files.items()}
    )
    return ReasonsResult(rows=sum(rows for _, rows in written))
