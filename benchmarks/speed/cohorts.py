"""Claims to cohort tensors: beside DuckDB and PyHealth, for six cohorts, at a tenth of the size, and with skew."""

import os
import shutil
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import measured, show
from stablerisk.shared.codes import icd
from stablerisk.shared.study.file import with_overrides


def _stages(pipeline, label):
    found = {}
    stages = {"ingest": lambda: pipeline.ingest, "tensors": lambda: pipeline.tensors, "cohort": pipeline.cohort}
    for name, stage in stages.items():
        with measured() as found[name]:
            stage()
        show(f"{name}, {label}", found[name])
    return {name: figures["seconds"] for name, figures in found.items()}


def _peer(bench, script, folder, *arguments):
    with TemporaryDirectory(dir=bench.work) as out, measured() as found:
        found |= bench.peer(script, folder, out, *arguments)
    return found


def claims_to_tensors(bench):
    (folder, claims), (small_folder, small_claims) = bench.claims(bench.patients), bench.claims(bench.patients // 10)
    with bench.pipeline(small_folder) as pipeline:
        tenth = _stages(pipeline, "a tenth")
    with bench.pipeline(folder) as pipeline:
        whole, matched = _stages(pipeline, "everyone"), pipeline.cohort().summary["attrition"][-1]["rows"]
        with measured() as others:
            for outcome, days in product(("heart_failure", "stroke"), (360, 180, 90)):
                changes = {"cohort.outcome": outcome, "cohort.design.window_days": days}
                pipeline.about(with_overrides(pipeline.study, changes)).cohort()
    seconds = sum(whole.values())
    show("ours", {"seconds": seconds, "claims/s": claims / seconds})
    show("six cohorts", {"times one": 1 + others["seconds"] / seconds, "seconds for five more": others["seconds"]})
    show("ten times the patients", {f"times in {stage}": whole[stage] / tenth[stage] for stage in whole})
    duckdb = _peer(bench, "duckdb_cohort", folder)
    assert duckdb["rows"] == matched, "DuckDB's cohort is not ours"
    show("DuckDB", duckdb | {"claims/s": claims / duckdb["seconds"], "times as fast": seconds / duckdb["seconds"]})
    with TemporaryDirectory(dir=bench.work) as joined:
        # PyHealth takes one file a table, and would be slowed by a table for each year.
        for table in ("demo", "outpat", "inpat", "drug"):
            years = (pd.read_csv(path, dtype=str) for path in sorted(Path(small_folder).glob(f"{table}*")))
            pd.concat(years).to_csv(f"{joined}/{table}.csv", index=False)
        pyhealth = _peer(bench, "pyhealth_cohort", joined, os.cpu_count())
    pace = {"claims/s": small_claims / pyhealth["seconds"], "times as slow": pyhealth["seconds"] / sum(tenth.values())}
    show("PyHealth, a tenth", pyhealth | pace)


def skew(bench):
    with bench.pipeline(bench.claims(bench.patients)[0], {"cohort.design.match_on": []}) as pipeline:
        assert pipeline.tensors
        with measured() as found:
            found["rows in it"] = pipeline.cohort().summary["attrition"][-2]["rows"]
    show("one matching stratum for each period", found)

    folder, rng, size = bench.work / "skewed", np.random.default_rng(0), 1_000_000
    shutil.copytree(bench.claims(10_000)[0], folder, dirs_exist_ok=True)
    enrolled = pd.read_csv(Path(folder) / "enroll14.csv").query("DTSTART == '01/01/2014' and DTEND == '12/31/2014'")
    codes = [code for code in icd.gem() if code.startswith(("5", "7"))]
    heavy = {"SVCDATE": np.datetime64("2012-01-01") + rng.integers(1300, size=size), "DX1": rng.choice(codes, size)}
    subject = enrolled.ENROLID.iloc[0]
    pd.DataFrame({"ENROLID": subject} | heavy).to_csv(folder / "outpat_heavy.csv", index=False)
    changes = {"cohort.design": {"kind": "landmark", "dates": ["2014-07-01"], "horizon_days": 180}, "shift": None}
    changes |= {"cohort.require": [], "train": {"method": "none", "epochs": 2, "baselines": False}}
    with bench.pipeline(folder, changes) as pipeline, measured() as found:
        found["most codes in a visit"] = max(
            split["most_codes_a_visit"] for split in pipeline.train().summary["statistics"].values()
        )
    show("one subject with a million claims, through training", found)
