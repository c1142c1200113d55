"""The default model on MEPS, Olmsted and DE-SynPUF. Finished fits are kept, so a run that was stopped goes on."""

import argparse
from collections.abc import Callable
from itertools import product
from pathlib import Path

import polars as pl

import stablerisk
from benchmarks.real_patients import against_meds_tab, summary
from benchmarks.real_patients.cells import fit_counts, fit_default
from benchmarks.real_patients.lasso import fit_lasso
from benchmarks.real_patients.studies import CHANGE_OF_CODING, DEVELOPMENT, OTHER_DATA, REPORTING, SEEDS, study_of
from stablerisk.shared.study.file import with_overrides
from tests.in_process import InProcessEngines

# It has every adult, so MEDS-Tab's shared tables are just those that it would make for this outcome alone.
TIMED = "admission"


def _study(given: argparse.Namespace, name: str, seed: int, **changes: object) -> stablerisk.Study:
    return with_overrides(study_of(name, given.data, given.work, seed, **changes), given.set)


def _keep(fit: Callable[..., pl.DataFrame], study: stablerisk.Study, path: Path, given: argparse.Namespace) -> None:
    if not path.exists():
        fit(study, given.work / "workspace").write_parquet(path.with_suffix(".part"), mkdir=True)
        path.with_suffix(".part").rename(path)


def _against_counts(given: argparse.Namespace) -> None:
    for seed, name in product(given.seeds, given.outcomes):
        has_lasso = seed == SEEDS[0] and name not in OTHER_DATA
        sides = {"counts": fit_counts, "default": fit_default} | ({"lasso": fit_lasso} if has_lasso else {})
        for side, fit in sides.items():
            _keep(fit, _study(given, name, seed), given.work / side / f"{name}-{seed}.parquet", given)


def _against_meds_tab(given: argparse.Namespace) -> None:
    outcomes = [name for name in given.outcomes if name not in OTHER_DATA]
    folder = given.work / "meds-tab"
    studies = {
        folder / f"{name}-{seed}": _study(given, name, seed, shift=CHANGE_OF_CODING)
        for seed, name in product(given.meds_tab_seeds, outcomes)
    }
    for cell, study in studies.items():
        _keep(fit_default, study, cell / "ours.parquet", given)
    labels = {cell: against_meds_tab.cohort_labels(study, given.work / "workspace") for cell, study in studies.items()}
    against_meds_tab.run_theirs(labels, given.data / "meps", folder / "shared", given.meds_tab)
    for cell, study in studies.items():
        if cell.name == f"{TIMED}-0":
            against_meds_tab.time_ours(study, cell)


def main() -> None:
    outcomes = [*REPORTING, *OTHER_DATA, *DEVELOPMENT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="holds meps/, nafld_olmsted/ and synpuf/")
    parser.add_argument("--work", type=lambda path: Path(path).resolve(), default="benchmarks/work/real_patients")
    parser.add_argument("--outcomes", nargs="*", default=outcomes, choices=outcomes)
    parser.add_argument("--seeds", nargs="*", type=int, default=SEEDS)
    parser.add_argument("--meds-tab", type=Path, default=".cache/meds-tab/bin/python", help="see the Makefile")
    parser.add_argument("--meds-tab-seeds", nargs="*", type=int, default=SEEDS[:1])
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE for each study; needs a new --work")
    given = parser.parse_args()
    if given.meds_tab_seeds and not given.meds_tab.exists():
        parser.error("MEDS-Tab is not installed: run `make .cache/meds-tab`")
    # The engines change no risk, so only the timed command starts them.
    with stablerisk.keep_engines(InProcessEngines()):
        _against_counts(given)
        if given.meds_tab_seeds:
            _against_meds_tab(given)
    summary.print_accuracy(given.work)
    summary.print_lasso(given.work)
    summary.print_meds_tab(given.work / "meds-tab")
    summary.print_times(given.work / "meds-tab", f"{TIMED}-0")


if __name__ == "__main__":
    main()
