"""Commands as a user runs them, from start to exit, beside those of an earlier commit."""

import shutil
from pathlib import Path

import polars as pl

from benchmarks.speed.measuring import measured, show
from stablerisk.api import open_pipeline

_EVERY_HALF_YEAR = {"kind": "landmark", "every_months": 6, "horizon_days": 180}


def study_of(path, file_format="marketscan", **sections):
    """Heart failure within 180 days, with every other setting at its release's default."""
    cohort = {"outcome": "heart_failure", "design": _EVERY_HALF_YEAR}
    return {"source": {"format": file_format, "path": Path(path).resolve()}, "cohort": cohort, **sections}


def _each_release(bench, work, command, study):
    timed = {}
    for release in bench.releases:
        timed[release], _ = bench.command(release, command, study, bench.emptied("commands"))
        show(f"{work}, {release}", timed[release])
    return timed


def _figure(timed, name):
    return {release: figures[name] for release, figures in timed.items()}


def small_studies(bench):
    runs = [("`cohort` on 20,000 patients", "cohort", study_of(bench.claims(20_000)[0]))]
    if bench.synpuf:
        runs.append(("`run` on SynPUF", "run", study_of(bench.synpuf, "synpuf", train={"method": "auto"})))
    for work, command, study in runs:
        bench.compare_releases(work, _figure(_each_release(bench, work, command, study), "seconds"))


def crosswalk(bench):
    shift = {"date": "2015-10-01", "adapt_until": "2015-12-31"}
    study = study_of(bench.claims(bench.patients)[0], shift=shift, train={"method": "crosswalk"})
    timed = _each_release(bench, "`cohort` with a crosswalk", "cohort", study)
    bench.compare_releases("a landmark `cohort` with a crosswalk", _figure(timed, "seconds"))
    bench.compare_releases("the crosswalk alone", _figure(timed, "s in crosswalk"))


def _megabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 2**20


def _hold_back_the_latest(folder, claims):
    """Takes that many of the latest claims out of the folder, and returns them."""
    path = max(folder.glob("outpat*"))
    year = pl.read_csv(path, infer_schema=False).sort("SVCDATE")
    year.head(-claims).write_csv(path)
    return year.tail(claims)


def _spark_part_of_retraining(folder, workspace):
    with measured() as found, open_pipeline(study_of(folder), workspace) as pipeline:
        as_of = pipeline.span.end
        pipeline.cohort("retraining", as_of)
        pipeline.drift(as_of)
    found |= {f"s in {stage}": seconds for stage, seconds in pipeline.ran.items()}
    return found | {"MB of data": _megabytes(workspace / "data"), "MB in all": _megabytes(workspace)}


def new_claims(bench):
    whole, claims = bench.claims(bench.patients)
    folder = Path(shutil.copytree(whole, bench.emptied("growing"), dirs_exist_ok=True))
    latest = _hold_back_the_latest(folder, claims // 100)
    workspace = bench.emptied("commands")
    first = _spark_part_of_retraining(folder, workspace)
    show("a first build", first)
    latest.write_csv(folder / "outpat_latest.csv")
    second = _spark_part_of_retraining(folder, workspace)
    show("after 1% new claims", second)
    work = "Spark's part of a retraining run, after 1% new claims"
    bench.compare(work, second["seconds"], "a first build", first["seconds"])
    bench.compare("the stored data then", second["MB of data"], "before", first["MB of data"], "MB")


def predict(bench):
    study = study_of(
        bench.claims(100_000)[0], train={"backbone": "gru", "method": "none", "epochs": 1, "baselines": False}
    )
    seconds = {}
    for release in bench.releases:
        _, trained = bench.command(release, "train", study, bench.emptied("commands"))
        script = Path(__file__).with_name("timed_predict.py")
        found = bench.python(release, script, trained["model"], trained["events"], trained["subjects"])
        show(f"`predict`, {release}", found)
        seconds[release] = found["seconds"]
    bench.compare_releases("`predict` on 100,000 subjects", seconds)
