"""Sources of awkward shapes: many small files, one very large file, and one subject with very many claims."""

import shutil

import numpy as np
import polars as pl

from benchmarks.speed.bench import OURS
from benchmarks.speed.commands import study_of
from benchmarks.speed.measuring import measured, show
from stablerisk.pipeline import fitting
from stablerisk.shared.codes import icd


def _outpatient_claims(folder):
    years = [pl.read_csv(path, infer_schema=False) for path in sorted(folder.glob("outpat*"))]
    return pl.concat(years, how="diagonal")


def _ingest(bench, folder, label):
    found, _ = bench.command(OURS, "ingest", study_of(folder), bench.emptied("commands"))
    show(label, found)
    return found["seconds"]


def many_files(bench):
    source, _ = bench.claims(bench.patients // 10)
    claims = _outpatient_claims(source)
    seconds = {}
    for count in (5, 500):
        folder = bench.emptied("files")
        shutil.copy(source / "demo.csv", folder)
        for number, rows in enumerate(claims.iter_slices(-(-len(claims) // count))):
            rows.write_csv(folder / f"outpat_{number}.csv")
        seconds[count] = _ingest(bench, folder, f"{count} files")
    bench.compare("`ingest` of 500 files", seconds[500], "5 with the same rows", seconds[5])


def _write_copies(claims, path, gigabytes):
    """The claims over and over, each time for new subjects."""
    with path.open("wb") as file:
        copies = 0
        while file.tell() < gigabytes * 1e9:
            claims.with_columns(str(copies + 1) + pl.col("ENROLID")).write_csv(file, include_header=not copies)
            copies += 1
    return copies * len(claims)


def one_large_file(bench):
    claims = _outpatient_claims(bench.claims(bench.patients // 10)[0])
    pace = {}
    for gigabytes in (bench.gigabytes / 10, bench.gigabytes):
        folder = bench.emptied("files")
        rows = _write_copies(claims, folder / "outpat.csv", gigabytes)
        pace[gigabytes] = _ingest(bench, folder, f"one file of {gigabytes:g} GB") / rows * 1e7
    bench.emptied("files")
    bench.emptied("commands")
    work = f"ten million claims of one {bench.gigabytes:g} GB file"
    bench.compare(work, pace[bench.gigabytes], "of a tenth of it", pace[bench.gigabytes / 10])


def _add_a_million_claims(folder):
    whole_year = (pl.col("DTSTART") == "01/01/2014") & (pl.col("DTEND") == "12/31/2014")
    subject = pl.read_csv(folder / "enroll14.csv").filter(whole_year)["ENROLID"][0]
    codes = [code for code in icd.gem() if code.startswith(("5", "7"))]
    rng = np.random.default_rng(0)
    days = np.datetime64("2012-01-01") + rng.integers(1300, size=1_000_000)
    claims = pl.DataFrame({"ENROLID": subject, "SVCDATE": days, "DX1": rng.choice(codes, len(days))})
    claims.write_csv(folder / "outpat_heavy.csv")


def skew(bench):
    with bench.pipeline(bench.claims(bench.patients)[0], {"cohort.design.match_on": []}) as pipeline:
        assert pipeline.ingest
        bench.emptied("workspace/cohort")
        with measured() as found:
            found["rows in it"] = pipeline.cohort().result.attrition[-2].rows
    show("one matching stratum for each period", found)

    folder = bench.emptied("files")
    shutil.copytree(bench.claims(10_000)[0], folder, dirs_exist_ok=True)
    changes = {"cohort.design": {"kind": "landmark", "dates": ["2014-07-01"], "horizon_days": 180}, "shift": None}
    changes |= {"cohort.require": [], "train": {"backbone": "gru", "method": "none", "epochs": 2, "baselines": False}}
    seconds = []
    for label in ("10,000 patients", "and one with a million claims"):
        with bench.pipeline(folder, changes, bench.emptied("commands")) as pipeline, measured() as found:
            fitting.train(pipeline)
        show(f"{label}, through training", found)
        seconds.append(found["seconds"])
        _add_a_million_claims(folder)
    bench.compare("10,000 patients and one with a million claims", seconds[1], "without that one", seconds[0])
