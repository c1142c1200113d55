"""Retraining runs on MEPS across its change to ICD-10 in January 2016, against never retraining."""

import argparse
import shutil
from datetime import date
from pathlib import Path

import numpy as np
from deltalake import DeltaTable
from sklearn.metrics import roc_auc_score

import stablerisk
from tests.in_process import InProcessEngines

STUDY = Path(__file__).parents[1] / "examples" / "meps_admission.yaml"
YEAR_ENDS = [date(year, 12, 31) for year in range(2014, 2018)]
RUNS = sorted([*YEAR_ENDS, date(2016, 4, 30)])


def _read(table):
    return DeltaTable(table).to_pandas(engine="datafusion")


def _figures(scored, labels):
    """A model in service has seen no label of its own date, so everyone who is followed counts."""
    rows = _read(scored["predictions"])[["subject_id", "prediction_date", "probability"]].merge(labels)
    auroc = roc_auc_score(rows.label, rows.probability, sample_weight=rows.weight)
    ratio = np.average(rows.probability, weights=rows.weight) / np.average(rows.label, weights=rows.weight)
    return f"AUROC {auroc:.3f}, predicted over observed {ratio:.2f}, {rows.label.sum():,} of {len(rows):,} admitted"


def replay(public_data, workspace, backbone):
    changes = {"source.path": str(public_data / "meps"), "train.backbone": backbone}
    retrained, frozen = (stablerisk.load_study(STUDY, changes | {"name": name}) for name in ("retrained", "frozen"))
    rows = _read(stablerisk.cohort(frozen, workspace)["cohort"]).query("weight > 0")
    labels = rows[["subject_id", "prediction_date", "label", "weight"]].astype({"label": bool})
    stablerisk.retrain(frozen, RUNS[0], workspace)
    for day in RUNS:
        run = stablerisk.retrain(retrained, day, workspace)
        print(f"{day}: {run['action']}, {run['reason']}. {run['monitor']['report']}")
        for alert in run["monitor"]["alerts"]:
            print(f"  {alert['kind']} alert since {alert['since']}: {alert['what']}")
        for study in (frozen, retrained) if day in YEAR_ENDS else ():
            print(f"  {study.name}: {_figures(stablerisk.score(study, day, workspace), labels)}", flush=True)
    for change in stablerisk.drift(frozen, workspace)["changes"]:
        print(
            f"drift: {change['date']}, {change['kinds']}, score {change['score']:.1f}. {change['effect']['in_words']}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--public-data", type=Path, required=True)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--backbone", default="logistic")
    given = parser.parse_args()
    shutil.rmtree(given.work / "replay", ignore_errors=True)
    with stablerisk.keep_engines(InProcessEngines()):
        replay(given.public_data.resolve(), given.work.resolve() / "replay", given.backbone)
