"""The explain stage: risk and protective factors over the cohort, and one subject's codes visit by visit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import attribution
from stablerisk.ray_training.models.model import Model, load_model
from stablerisk.shared.codes.features import describe_feature
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary

# The paper leaves out codes seen in fewer than 10 patients; reports hide counts up to 10.
FEWEST_PATIENTS = 11
_MOST_ROWS = {True: 200_000, False: 4000}


def factors(model: Model, rows: Rows) -> list[dict[str, Any]]:
    """Each code's contribution, averaged over a patient's visits and then over patients: of all, of women, of men."""
    latest = rows.where(~rows.table.duplicated("subject_id", keep="last"))
    sample = latest.where(np.arange(len(latest)) % -(-len(latest) // _MOST_ROWS[attribution.is_exact(model)]) == 0)
    found = attribution.by_patient(model, model.vocabulary.encode(sample))
    found = found[found.token > 0].assign(sex=lambda table: sample["sex"][table.row])
    tables = []
    for name, part in (("all", found), ("F", found[found.sex == "F"]), ("M", found[found.sex == "M"])):
        table = part.groupby("token").contribution.agg(importance="mean", patients="size").reset_index()
        tables.append(
            table[table.patients >= FEWEST_PATIENTS].sort_values("importance", ascending=False).assign(group=name)
        )
    ranked = pd.concat(tables)
    # A sex's figure goes if, taken from the whole, it would show that of a few other patients.
    rest = ranked.token.map(tables[0].set_index("token").patients) - ranked.patients
    ranked = ranked[~rest.between(1, FEWEST_PATIENTS - 1)].copy()
    ranked["feature"] = np.array(model.vocabulary.tokens)[ranked.token]
    return list(
        ranked.drop(columns="token").assign(description=ranked.feature.map(describe_feature)).to_dict("records")
    )


def one_subject(model: Model, rows: Rows) -> dict[str, Any]:
    """For the last of the rows given, which are one subject's."""
    examples = model.vocabulary.encode(rows).take(slice(-1, None))
    entries = attribution.by_entry(model, examples)
    names = [model.vocabulary.tokens[token] for token in entries.token]
    lines = pd.DataFrame({"feature": names, "description": map(describe_feature, names)})
    lines = lines.assign(
        days_before=examples.day[0] - examples.visits.days[entries.visit], contribution=entries.contribution
    )
    return {"probability": float(expit(model.logits_of(examples))[0]), "entries": lines.to_dict("records")}


def run(job: Job) -> Summary:
    job.progress("attributing")
    model, rows = load_model(job.args["model"]), load_rows(job.args)
    summary = {"exact": attribution.is_exact(model), "factors": factors(model, rows)}
    if job.args["subject"] is not None:
        theirs = rows.where(rows["subject_id"] == job.args["subject"])
        if not len(theirs):
            raise InputError("The subject asked for has no row in any split of the cohort.")
        summary["subject"] = one_subject(model, theirs)
    elif job.args["example_case"]:
        tested = rows.where((rows["label"] == 1) & rows.table.split.str.startswith("test"))
        summary["subject"] = one_subject(model, tested.where(np.arange(len(tested)) == model.logits(tested).argmax()))
    return summary
