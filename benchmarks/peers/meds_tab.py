"""MEDS-Tab's own commands. Run by the Python of its own environment.

meds_tab.py SHARED       describes and tabularizes the MEDS `data` in SHARED, on the dates of its `labels`
meds_tab.py SHARED TASK  leaves TASK/predictions.parquet, from the best of 20 trials of XGBoost on TASK's `labels`
"""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
from MEDS_tabular_automl.utils import load_matrix, write_df
from scipy import sparse

# Its default windows, less 365 days, which is all of these histories. The events have no values to aggregate.
INPUTS = [
    "tabularization.window_sizes=[1d,7d,30d,full]",
    "tabularization.aggs=[static/present,static/first,code/count]",
]
SPLITS = ("train", "tuning", "held_out")


def _run(command: str, shared: Path, *arguments: str) -> None:
    places = [f"input_dir={shared / 'data'}", f"output_dir={shared / 'out'}"]
    subprocess.run([Path(sys.executable).with_name(f"meds-tab-{command}"), *arguments, *places], check=True)


def tabularize(shared: Path) -> None:
    shutil.rmtree(shared / "out", ignore_errors=True)
    _run("describe", shared)
    for command in ("tabularize-static", "tabularize-time-series"):
        _run(command, shared, *INPUTS, f"input_label_dir={shared / 'labels'}")


def _subjects(folder: Path, split: str) -> pl.DataFrame:
    return pl.read_parquet(folder / "labels" / split / "0.parquet", columns=["subject_id"])


def _take_rows(shared: Path, task: Path) -> None:
    """As `meds-tab-cache-task`, which needs the far slower matrices that have a row for every event."""
    tables = shared / "out/tabularize"
    everyone = pl.concat(_subjects(shared, split) for split in SPLITS).with_row_index()
    for path in (tables / "train").rglob("*.npz"):
        name = path.relative_to(tables / "train")
        matrix = sparse.vstack([load_matrix(tables / split / name) for split in SPLITS], format="csr")
        for split in SPLITS:
            rows = _subjects(task, split).join(everyone, "subject_id", maintain_order="left")["index"].to_numpy()
            write_df(sparse.coo_array(matrix[rows]), task / "out/rows" / split / name)


def search(shared: Path, task: Path) -> None:
    shutil.rmtree(task / "out", ignore_errors=True)
    _take_rows(shared, task)
    _run(
        "model",
        shared,
        "--multirun",
        *INPUTS,
        "model_launcher=xgboost",
        "task_name=task",
        f"output_model_dir={task / 'out/models'}",
        f"input_tabularized_cache_dir={task / 'out/rows'}",
        f"input_label_cache_dir={task / 'labels'}",
        # Its own search takes this up to a million, which leaves most trials with few codes or none.
        "tabularization.min_code_inclusion_count=10",
        "hydra.sweeper.n_jobs=1",
        "hydra.launcher.n_jobs=1",
        "hydra.sweeper.sampler.seed=0",
    )
    shutil.copy(next(task.glob("out/models/*/best_trial/held_out_predictions.parquet")), task / "predictions.parquet")


if __name__ == "__main__":
    folders = [Path(name) for name in sys.argv[1:]]
    (tabularize if len(folders) == 1 else search)(*folders)
