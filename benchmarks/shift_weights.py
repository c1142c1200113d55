"""The share of the code gap to post-shift test patients that weights close, in the cohort of Lee, Yin and Zhang."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.shift_data import PROJECT, SCENARIOS, experiment_of, simulated, stored
from stablerisk.ray_training.evaluation.description import code_shift
from stablerisk.ray_training.fitting.store import Cache
from stablerisk.ray_training.methods import balance, reweight
from stablerisk.shared.study.file import with_overrides

PAPERS_STUDY = PROJECT / "stablerisk" / "recipes" / "stable-prediction.yaml"
PAPERS_PATIENTS = 1_178_997


def _scenario(options, name):
    work = options.work.resolve()
    study = simulated(work, options.world, options.patients, name, options.harsh, PAPERS_STUDY)
    experiment = experiment_of(with_overrides(study, {"train": {"method": "reweight"}}), work)
    task = replace(experiment.task(), cache=Cache())
    found = []
    for aimed in (task, replace(task, population=None)):
        for method, learn in {"reweight": reweight.learn_weights, "balance": balance.learn_weights}.items():
            train, _, how = learn(aimed)
            shift = code_shift(aimed.shift, train, experiment.rows)
            line = {"scenario": name, "method": method, "training rows": len(train)}
            line |= how.model_dump(include={"target", "target_people", "steps"})
            found.append(line | {"gap closed": shift.gap_closed["test_post"], "effective share": shift.effective_share})
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--world", type=int, default=11, help="world 0 was used in development")
    parser.add_argument("--patients", type=int, default=PAPERS_PATIENTS)
    parser.add_argument("--scenarios", nargs="+", default=["population", "none"], choices=SCENARIOS)
    parser.add_argument("--harsh", action="store_true")
    options = parser.parse_args()
    results = options.work / "weights" / f"{options.world}, {options.patients}, {'harsh' if options.harsh else 'mild'}"
    found = [stored(results / f"{name}.json", partial(_scenario, options, name)) for name in options.scenarios]
    print(pd.DataFrame([line for lines in found for line in lines]).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
