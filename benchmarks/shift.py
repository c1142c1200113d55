"""What each harsh shift costs the default learner in AUPRC on post-shift patients, and what a method wins back."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import stablerisk
from benchmarks.shift_data import PROJECT, SCENARIOS, experiment_of, simulated, stored
from stablerisk.ray_training.methods import METHODS
from stablerisk.shared.study.file import with_overrides
from stablerisk.simulation.world import make_world

DEFAULT_FIT = {"train": {"method": "auto"}, "features.kinds": ["diagnosis"]}
REPLICATES = 50


def _gain_error(tested, before, after):
    """The standard error of the gain in AUPRC, over samples of the tested people."""
    rng = np.random.default_rng(0)
    person, people = pd.factorize(tested["split_hash"])
    gains = []
    for _ in range(REPLICATES):
        weight = tested["weight"] * rng.poisson(1, len(people))[person]
        old, new = (average_precision_score(tested["label"], each, sample_weight=weight) for each in (before, after))
        gains.append(new - old)
    return float(np.std(gains))


def compare_methods(experiment, methods):
    task = experiment.task()
    rows = experiment.rows
    tested = rows.where((rows["split"] == "test_post") & (rows["weight"] > 0))
    auprc = partial(average_precision_score, tested["label"], sample_weight=tested["weight"])
    plain = METHODS["none"](task).model.logits(tested)
    found = {"training rows": len(task.train), "tested rows": len(tested), "none": auprc(plain)}
    found["best unadapted"] = max(found["none"], *(auprc(each.logits(tested)) for each in task.baselines().values()))
    for method in methods:
        fitted = METHODS[method](replace(task, settings=replace(task.settings, method=method)))
        logits = fitted.model.logits(tested)
        found[f"{method} gain"] = auprc(logits) - found["none"]
        found[f"{method} error"] = _gain_error(tested, plain, logits) if (logits != plain).any() else 0.0
        if fitted.auto:
            found["auto chose"] = fitted.auto.chosen
    return found | {"moves": len(task.crosswalk.moves)}


def _scenario(work, world, patients, name, methods):
    study = with_overrides(simulated(work, world, patients, name, harsh=True), DEFAULT_FIT)
    experiment = experiment_of(study, work)
    codes = make_world("cardiac", world, harsh=True)
    is_recoded = "coding" in SCENARIOS[name].get("shifts", ())
    planted = {(new, old[:3]) for old, new in zip(codes.icd10, codes.moved_icd10, strict=True) if is_recoded}
    false_moves = sum((move.code, move.predecessor) not in planted for move in experiment.fit.crosswalk.moves)
    return {"world": world, "scenario": name, **compare_methods(experiment, methods), "false moves": false_moves}


def _meps(work, folder, methods):
    changes = {"source.path": str(folder), "features": {}, "train": {"method": "auto"}}
    experiment = experiment_of(stablerisk.load_study(PROJECT / "examples" / "meps_shift.yaml", changes), work)
    moves = [f"{move.code} as {move.predecessor}" for move in experiment.fit.crosswalk.moves]
    return compare_methods(experiment, methods) | {"crosswalk": moves}


def print_tables(found):
    unshifted = found[found.scenario == "none"].set_index("world")
    found = found.assign(
        cost=found.world.map(unshifted["none"]) - found["none"],
        cost_to_best=found.world.map(unshifted["best unadapted"]) - found["best unadapted"],
    )
    print(found.round(4).to_string(index=False))
    print(found.drop(columns="world").groupby("scenario", sort=False).mean(numeric_only=True).round(4).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument(
        "--worlds", type=int, nargs="*", default=[13, 14, 15], help="0, 11 and 12 were used in development"
    )
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--scenarios", nargs="+", default=list(SCENARIOS), choices=SCENARIOS)
    parser.add_argument("--methods", nargs="+", default=["auto"], choices=METHODS)
    parser.add_argument("--meps", type=Path, help="the folder of examples/meps_shift.yaml")
    options = parser.parse_args()
    work = options.work.resolve()
    methods = options.methods
    results = work / f"shift, {' '.join(methods)}"
    if options.meps:
        print(stored(results / "meps.json", partial(_meps, work, options.meps, methods)))
    found = [
        stored(
            results / f"{world}, {options.patients}, {name}.json",
            partial(_scenario, work, world, options.patients, name, methods),
        )
        for world in options.worlds
        for name in options.scenarios
    ]
    if found:
        print_tables(pd.DataFrame(found))


if __name__ == "__main__":
    main()
