"""The default and MEDS-Tab on the same rows of MEPS, before and after the change of coding."""

import json
import shutil
import sys
from pathlib import Path

import polars as pl

import stablerisk
from benchmarks.real_patients.meds_rows import labels_of, write_labels, write_meds
from benchmarks.real_patients.timing import run_timed

PEER = Path(__file__).parents[1] / "peers/meds_tab.py"
OURS = "ours.json"
THEIRS = "theirs.json"


def time_ours(study: stablerisk.Study, folder: Path) -> None:
    """A new process, from the raw files to the report, in an empty workspace."""
    if not (folder / OURS).exists():
        path = folder / "study.yaml"
        path.write_text(json.dumps(study.dump()))
        workspace = folder / "workspace"
        shutil.rmtree(workspace, ignore_errors=True)
        run_timed([sys.executable, "-m", "stablerisk", "train", path, "--workspace", workspace], folder / OURS)


def cohort_labels(study: stablerisk.Study, workspace: Path) -> pl.DataFrame:
    return labels_of(pl.read_delta(stablerisk.cohort(study, workspace)["cohort"]))


def run_theirs(labels: dict[Path, pl.DataFrame], meps: Path, shared: Path, python: Path) -> None:
    """Tabularizes everyone once, and then searches in each folder. Writing MEDS is not timed."""
    if not (shared / THEIRS).exists():
        write_meds(meps, pl.concat(labels.values()).unique("subject_id", keep="first"), shared)
        run_timed([python, PEER, shared], shared / THEIRS)
    for folder, own in labels.items():
        if not (folder / THEIRS).exists():
            write_labels(own, folder)
            run_timed([python, PEER, shared, folder], folder / THEIRS)


def paired_rows(folder: Path) -> pl.DataFrame:
    theirs = pl.read_parquet(folder / "predictions.parquet").select(
        pl.col("subject_id").cast(pl.String), "boolean_value", meds_tab="predicted_boolean_probability"
    )
    ours = pl.read_parquet(folder / "ours.parquet")
    rows = ours.join(theirs, "subject_id", validate="1:1")
    assert len(rows) == len(ours) == len(theirs) and (rows["label"] == rows["boolean_value"]).all()
    return rows
