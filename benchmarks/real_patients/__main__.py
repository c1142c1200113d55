"""The default model on MEPS, Olmsted and DE-SynPUF. Finished cells are kept, so a run that was stopped goes on."""

import argparse
from pathlib import Path

import polars as pl

import stablerisk
from benchmarks.real_patients import against_meds_tab, summary
from benchmarks.real_patients.cells import fit_cell
from benchmarks.real_patients.studies import CHANGE_OF_CODING, DEVELOPMENT, OTHER_DATA, REPORTING, SEEDS, study_of
from stablerisk.shared.study.file import with_overrides

RACED = ("admission", "diabetes")


def _engines(in_process: bool):
    if not in_process:
        return stablerisk.keep_engines()
    from tests.in_process import InProcessEngines

    return stablerisk.keep_engines(InProcessEngines())


def _fit_cells(given: argparse.Namespace) -> None:
    (given.work / "cells").mkdir(parents=True, exist_ok=True)
    with _engines(given.in_process):
        for seed, name in ((seed, name) for seed in given.seeds for name in given.outcomes):
            path = given.work / "cells" / f"{name}-{seed}.parquet"
            if not path.exists():
                study = with_overrides(study_of(name, given.data, given.work, seed), given.set)
                rows = fit_cell(study, given.work / f"workspace-{seed}")
                rows.write_parquet(path.with_suffix(".part"))
                path.with_suffix(".part").rename(path)


def _race(name: str, given: argparse.Namespace) -> None:
    folder = given.work / "meds-tab" / f"{name}-0"
    study = study_of(name, given.data, given.work, 0, shift=CHANGE_OF_CODING)
    against_meds_tab.run_ours(study, folder, lambda: _engines(given.in_process))
    against_meds_tab.run_theirs(pl.read_parquet(folder / "ours.parquet"), given.data / "meps", folder, given.meds_tab)


def main() -> None:
    outcomes = [*REPORTING, *OTHER_DATA, *DEVELOPMENT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="holds meps/, nafld_olmsted/ and synpuf/")
    parser.add_argument("--work", type=lambda path: Path(path).resolve(), default="benchmarks/work/real_patients")
    parser.add_argument("--outcomes", nargs="*", default=outcomes, choices=outcomes)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--meds-tab", type=Path, default=".cache/meds-tab/bin/python", help="see the Makefile")
    parser.add_argument("--meds-tab-outcomes", nargs="*", default=RACED, choices=[*REPORTING, *DEVELOPMENT])
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE for each cell; needs a new --work")
    parser.add_argument("--in-process", action="store_true", help="start neither Spark nor Ray")
    given = parser.parse_args()
    if given.meds_tab_outcomes and not given.meds_tab.exists():
        parser.error("MEDS-Tab is not installed: run `make .cache/meds-tab`")
    _fit_cells(given)
    summary.print_accuracy(given.work / "cells")
    for name in given.meds_tab_outcomes:
        _race(name, given)
    summary.print_meds_tab(given.work / "meds-tab")


if __name__ == "__main__":
    main()
