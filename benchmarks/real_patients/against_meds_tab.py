"""The default and MEDS-Tab on the same rows of MEPS, before and after the change of coding."""

import subprocess
import tempfile
from pathlib import Path

import polars as pl

import stablerisk
from benchmarks.real_patients.meds_rows import write_meds
from benchmarks.real_patients.timing import timed

PEER = Path(__file__).parents[1] / "peers/meds_tab.py"


def run_ours(study: stablerisk.Study, folder: Path, engines) -> None:
    """From the raw files to the report, in an empty workspace."""
    if (folder / "ours.parquet").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as workspace:
        with timed(folder / "ours.json"), engines():
            trained = stablerisk.train(study, workspace)
        pl.read_delta(trained["predictions"]).write_parquet(folder / "ours.parquet")


def run_theirs(rows: pl.DataFrame, meps: Path, folder: Path, python: Path) -> None:
    """Writing MEDS is not timed."""
    if (folder / "theirs.json").exists():
        return
    write_meds(meps, rows, folder)
    with (folder / "log").open("w") as log, timed(folder / "theirs.json"):
        subprocess.run([python, PEER, folder], stdout=log, stderr=log, check=True)


def paired_rows(folder: Path) -> pl.DataFrame:
    theirs = pl.read_parquet(folder / "predictions.parquet").select(
        pl.col("subject_id").cast(pl.String), "boolean_value", meds_tab="predicted_boolean_probability"
    )
    ours = pl.read_parquet(folder / "ours.parquet").filter(pl.col("split").str.starts_with("test"))
    rows = ours.rename({"probability": "default"}).join(theirs, "subject_id", validate="1:1")
    assert len(rows) == len(ours) == len(theirs) and (rows["label"] == rows["boolean_value"]).all()
    return rows
