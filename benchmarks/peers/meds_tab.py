"""MEDS-Tab's own commands on a folder of MEDS `data` and `labels`. Run by the Python of its own environment.

Usage: meds_tab.py FOLDER. It leaves FOLDER/predictions.parquet, from the best of its 20 trials of XGBoost.
"""

import shutil
import subprocess
import sys
from pathlib import Path

# Its default windows, less 365 days, which is all of these histories. The events have no values to aggregate.
WINDOWS = "[1d,7d,30d,full]"
AGGREGATIONS = "[static/present,static/first,code/count]"


def main(folder: Path) -> None:
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    places = [f"input_dir={folder / 'data'}", f"output_dir={out}"]
    inputs = [f"tabularization.window_sizes={WINDOWS}", f"tabularization.aggs={AGGREGATIONS}"]
    labels = f"input_label_dir={folder / 'labels'}"
    search = [
        "model_launcher=xgboost",
        "task_name=task",
        f"output_model_dir={out / 'models'}",
        f"input_tabularized_cache_dir={out / 'tabularize'}",
        f"input_label_cache_dir={folder / 'labels'}",
        # Its own search takes this up to a million, which leaves most trials with few codes or none.
        "tabularization.min_code_inclusion_count=10",
        "hydra.sweeper.n_jobs=1",
        "hydra.launcher.n_jobs=1",
        "hydra.sweeper.sampler.seed=0",
    ]
    for command, *arguments in (
        ["describe", *places],
        ["tabularize-static", *places, *inputs, labels],
        ["tabularize-time-series", *places, *inputs, labels],
        ["model", "--multirun", *places, *inputs, *search],
    ):
        subprocess.run([Path(sys.executable).with_name(f"meds-tab-{command}"), *arguments], check=True)
    shutil.copy(next(out.glob("models/*/best_trial/held_out_predictions.parquet")), folder / "predictions.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
