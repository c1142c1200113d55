"""Readmission and mortality labels on MIMIC-IV in MEDS, beside those of ACES.

    python -m benchmarks.aces_labels MEDS_FOLDER ACES_CLI

ACES (PyPI: es-aces) needs an older Polars, so install it in an environment of its own and give the path of its
`aces-cli`. It is run twice for each task: on the times as recorded, and on whole days with transfers joined, which is
how stablerisk defines the task. Only the second must agree on every row.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
import yaml
from deltalake import DeltaTable

import stablerisk

TASKS = {"readmission": ("admission", 30), "mortality": ("death", 365)}
PREDICATES = {
    "admission": {"code": {"regex": "^HOSPITAL_ADMISSION"}},
    "discharge": {"code": {"regex": "^HOSPITAL_DISCHARGE"}},
    "death": {"code": "MEDS_DEATH"},
}
KEYS = ["subject_id", "day"]


def aces_task(outcome: str, days: int) -> str:
    alive = {"start": None, "end": "trigger", "start_inclusive": True, "end_inclusive": True}
    target = {"start": "trigger", "end": f"start + {days}d", "start_inclusive": False, "end_inclusive": True}
    windows = {
        "input": alive | {"has": {"death": "(None, 0)"}, "index_timestamp": "end"},
        "target": target | {"label": outcome},
    }
    return yaml.safe_dump({"predicates": PREDICATES, "trigger": "discharge", "windows": windows})


def aces_labels(cli: str, events: pl.DataFrame, outcome: str, days: int) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events.sort("subject_id", "time").write_parquet(folder / "events.parquet")
        (folder / "task.yaml").write_text(aces_task(outcome, days))
        options = [
            "cohort_name=task",
            f"cohort_dir={folder}",
            "data.standard=meds",
            f"data.path={folder}/events.parquet",
        ]
        subprocess.run([cli, *options], cwd=folder, check=True, capture_output=True)
        labels = pl.read_parquet(folder / "task.parquet")
    return labels.select(
        pl.col("subject_id").cast(pl.String), day=pl.col("prediction_time").dt.date(), aces="boolean_value"
    )


def in_whole_days(events: pl.DataFrame) -> pl.DataFrame:
    """Drops each discharge that an admission follows on the same or the next day, and that admission."""
    day = pl.col("time").dt.truncate("1d")
    stays = events.filter(pl.col("code") != "MEDS_DEATH").group_by("subject_id", "hadm_id")
    stays = stays.agg(start=day.min(), end=day.max()).sort("subject_id", "start", "end")
    is_new = ((pl.col("start") - pl.col("end").cum_max().shift()).dt.total_days() > 1).fill_null(True)
    joined = stays.with_columns(stay=is_new.cum_sum().over("subject_id")).group_by("subject_id", "stay")
    ends = joined.agg(HOSPITAL_ADMISSION=pl.col("start").min(), HOSPITAL_DISCHARGE=pl.col("end").max()).drop("stay")
    deaths = events.filter(code="MEDS_DEATH").select("subject_id", "code", time=day)
    return pl.concat([ends.unpivot(index="subject_id", variable_name="code", value_name="time"), deaths])


def our_labels(source: Path, outcome: str, days: int, workspace: Path) -> pl.DataFrame:
    design = {"kind": "landmark", "index": "admission", "each": True, "horizon_days": days}
    study = {"source": {"format": "meds", "path": str(source)}, "cohort": {"outcome": outcome, "design": design}}
    (workspace / "study.yaml").write_text(yaml.safe_dump(study))
    found = stablerisk.cohort(stablerisk.load_study(workspace / "study.yaml"), workspace / "workspace")
    rows = pl.DataFrame(DeltaTable(found["cohort"]).to_pyarrow_table(engine="datafusion"))
    return rows.select("subject_id", day="prediction_date", ours="label", event="event")


def main(source: Path, cli: str) -> None:
    events = pl.read_parquet(source / "data/**/*.parquet", columns=["subject_id", "time", "code", "hadm_id"])
    events = events.filter(pl.col("code").str.contains("^(HOSPITAL_ADMISSION|HOSPITAL_DISCHARGE|MEDS_DEATH)"))
    with tempfile.TemporaryDirectory() as workspace, stablerisk.keep_engines():
        for task, (outcome, days) in TASKS.items():
            ours = our_labels(source, outcome, days, Path(workspace))
            for name, version in (("as recorded", events), ("whole days, transfers joined", in_whole_days(events))):
                both = ours.join(aces_labels(cli, version, outcome, days), on=KEYS, how="full", coalesce=True)
                print(f"{task}, {name}:", both.group_by("event", "ours", "aces").len().sort(pl.all()), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
