"""Every method under every kind of shift: AUPRC on the post-shift test set, paired over seeds against `none`."""

import argparse
import json
import sys
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.evaluation import description
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import for_fitting
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.stages.experiment import Experiment
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.settings import Method


def _ceiling(task, tested):
    """Fitted on all the labelled rows and on half of the post-shift test set, to score the other half; and back."""
    logits = np.empty(len(tested))
    valid = task.valid + task.held_out
    for half in (False, True):
        scored = (tested["split_hash"] * 1000 % 1 < 0.5) == half
        known = {f"fit_{name}": tested[name] for name in ("event", "days")}
        extra = for_fitting(tested.assign(**known, fit_weight=tested["weight"]).where(~scored))
        own = replace(task, _fits={})
        fitted = own.fit("ceiling", task.train + task.adapt + extra, valid, task.crosswalk)
        logits[scored] = fitted.model.logits(tested.where(scored))
    return logits


def fit_every_method(name, fit, workspace, seed, methods):
    torch.set_num_threads(1)
    context = Context(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    experiment = Experiment.load(fit.with_settings({"train.seed": seed}), workspace, context)
    rows = experiment.rows
    task = experiment.task()
    tested = rows.where((rows["split"] == "test_post") & (rows["weight"] > 0))
    lines = []

    def record(method, logits, **notes):
        found = Scored(tested["label"], expit(logits)).metrics(tested["weight"])
        lines.append({"scenario": name, "seed": seed, "method": method, "auprc": found["auprc"], **notes})

    for method in (each for each in get_args(Method) if each in methods):
        try:
            fitted = METHODS[method](replace(task, settings=replace(task.settings, method=method)))
        except InputError:
            continue
        notes = {"chosen": fitted.auto.chosen} if fitted.auto else {}
        if method in ("reweight", "balance"):
            shift = description.code_shift(task.shift, fitted.train, rows)
            notes = {"gap closed": shift.gap_closed["test_post"], "effective share": shift.effective_share}
        record(method, fitted.model.logits(tested), **notes)
    for backbone, model in task.baselines().items():
        record(f"none, {backbone}", model.logits(tested))
    if "ceiling" in methods:
        record("ceiling", _ceiling(task, tested))
    print(f"{name}, seed {seed}: done", file=sys.stderr, flush=True)
    return lines


def print_tables(fits):
    from stablerisk.pipeline.grid_statistics import differences

    gains = differences(fits, ["scenario", "method"], ["method"], "auprc")
    gains["cell"] = [f"{row.difference:+.3f} ± {row.high - row.difference:.3f}" for row in gains.itertuples()]
    print(fits[fits.method == "none"].groupby("scenario", sort=False).auprc.mean().round(3).to_string())
    print(gains.pivot_table("cell", "method", "scenario", "first", sort=False).to_string())
    print(
        fits.dropna(subset="gap closed")
        .groupby(["scenario", "method"], sort=False)[["gap closed", "effective share"]]
        .mean()
        .round(2)
    )
    print(fits.dropna(subset="chosen").groupby("scenario", sort=False).chosen.value_counts().to_string())


def main():
    import stablerisk
    from benchmarks import shift_data

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--world", type=int, default=1)
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--public-data", type=Path, help="a folder with synpuf/ and nafld_olmsted/")
    parser.add_argument("--shifts", nargs="*", default=list(shift_data.SHIFTS), choices=shift_data.SHIFTS)
    parser.add_argument("--methods", nargs="+", default=[*get_args(Method), "ceiling"])
    options = vars(parser.parse_args())
    methods = options.pop("methods")
    with stablerisk.keep_engines():
        prepared = list(shift_data.scenarios(**options))
    for name, _, found in prepared:
        print(name, json.dumps(found), flush=True)
    jobs = [
        (name, fit, UPath(options["work"].resolve() / "workspace"), seed, methods)
        for name, fit, _ in prepared
        if fit
        for seed in range(5)
    ]
    with get_context("spawn").Pool() as pool:
        print_tables(pd.DataFrame([line for lines in pool.starmap(fit_every_method, jobs, 1) for line in lines]))


if __name__ == "__main__":
    main()
