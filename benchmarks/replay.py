"""Monthly retraining across October 2015 on simulated claims with every kind of shift, against never retraining."""

import argparse
import shutil
from pathlib import Path

import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

import stablerisk
from benchmarks import shift_data
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.ray_training.evaluation.performance import Judge
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages.experiment import Experiment, predictions
from stablerisk.serving.service import Service, model_folder
from stablerisk.shared.days import day_number
from stablerisk.shared.storage.workspace import Workspace
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import FITTING_BELOW

MONTHS = pd.date_range("2015-09-01", "2016-08-01", freq="MS").date.tolist()
DESIGN = {"kind": "landmark", "start": "2015-01-01", "every_months": 3, "horizon_days": 180}


def replay(work, patients):
    """For each month, the model then in service and the first one. The AUROC is that of the testing subjects."""
    changes = {"name": "replay", "cohort.design": DESIGN, "shift": None, "train": {"backbone": "logistic"}}
    study = with_overrides(shift_data.simulated(work, 1, patients, "combined"), changes)
    workspace = work / "workspace"
    shutil.rmtree(Service(Workspace(workspace), study.name).path, ignore_errors=True)
    for month in MONTHS:
        run = stablerisk.retrain(study, month, workspace)
        print(month, run["action"], run.get("reason"), run.get("monitor", {}).get("figures"), flush=True)
    history = {entry["as_of"]: entry for entry in stablerisk.history(study, workspace)["history"]}
    monthly = {"cohort.design": {"kind": "landmark", "dates": MONTHS, "horizon_days": 180}}
    with open_pipeline(with_overrides(study, monthly), workspace) as pipeline:
        rows = Experiment.load(fitting.from_spark(pipeline, pipeline.cohort()), pipeline.workspace.root, Context()).rows
    lines = []
    for month in MONTHS:
        labelled = rows.where((rows["day"] == day_number(month)) & (rows["weight"] > 0))
        for policy, run in (("never retrained", history[str(MONTHS[0])]), ("retrained monthly", history[str(month)])):
            table = predictions(stablerisk.load_model(model_folder(pipeline.workspace, run["version"])), labelled)
            ratio = (table.probability @ table.weight) / (table.label @ table.weight)
            promoted = run["action"] == "promoted" and run["as_of"] == str(month)
            lines.append(
                {"month": month, "policy": policy, "ratio": ratio, "promoted": promoted}
                | Judge().measure(table[table.subject_hash >= FITTING_BELOW]).as_json()
            )
    return pd.DataFrame(lines)


def plot(table, path):
    figure = Figure((9, 3), layout="constrained")
    for axes, (metric, label) in zip(
        figure.subplots(1, 2), {"auroc": "AUROC", "ratio": "Predicted over observed risk"}.items(), strict=True
    ):
        for (policy, line), colour in zip(table.groupby("policy", sort=False), ("#7a828c", "#1f5fa8"), strict=True):
            axes.plot(line.month, line[metric], color=colour, label=policy)
        axes.plot(line.month[line.promoted], line[metric][line.promoted], "o", color=colour, label="promoted")
        axes.axvline(pd.Timestamp("2015-10-01"), color="#d9730d", linestyle=":", label="the shift")
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), show_offset=False))
        axes.set_title(f"{label}, simulated claims", loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--patients", type=int, default=100_000)
    options = parser.parse_args()
    with stablerisk.keep_engines():
        found = replay(options.work.resolve(), options.patients)
    print(found[["month", "policy", "auroc", "brier", "ratio", "positives"]].round(4).to_string())
    plot(found, "docs/replay.png")
