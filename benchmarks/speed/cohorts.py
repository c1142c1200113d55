"""Claims to the tensors of a matched cohort, beside DuckDB and PyHealth, and a cohort of many rules."""

import os
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.speed.measuring import measured, show
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.shared.codes.built_in import BUILT_IN
from stablerisk.shared.study.file import with_overrides


def _claims_to_tensors(bench, patients):
    """The seconds of each step, from a cold start, and the cohort's rows."""
    folder, claims = bench.claims(patients)
    steps = {}
    with measured() as whole, bench.pipeline(folder, workspace=bench.emptied("workspace")) as pipeline:
        with measured() as steps["ingest"]:
            assert pipeline.ingest
        with measured() as steps["cohort"]:
            cohort = pipeline.cohort()
        with measured() as steps["tensors"]:
            load_rows(pipeline.workspace.root, pipeline.cohort_tables(cohort))
    for name, figures in steps.items():
        show(f"{patients:,} patients, {name}", figures)
    show(f"{patients:,} patients", whole | {"claims/s": claims / whole["seconds"]})
    return whole["seconds"], cohort.result.attrition[-1].rows


def _peer(bench, script, folder, *arguments):
    with TemporaryDirectory(dir=bench.work) as out, measured() as found:
        found |= bench.peer(script, folder, out, *arguments)
    show(script, found)
    return found


def beside_duckdb(bench):
    tenth, _ = _claims_to_tensors(bench, bench.patients // 10)
    seconds, rows = _claims_to_tensors(bench, bench.patients)
    duckdb = _peer(bench, "duckdb_cohort", bench.claims(bench.patients)[0])
    assert duckdb["rows"] == rows, f"DuckDB's cohort is not ours, which has {rows:,} rows"
    bench.compare("claims to matched tensors", seconds, "DuckDB", duckdb["seconds"])
    bench.compare("claims to matched tensors", seconds, "a tenth of the patients", tenth)


def beside_pyhealth(bench):
    seconds, _ = _claims_to_tensors(bench, bench.patients // 10)
    folder, _ = bench.claims(bench.patients // 10)
    # PyHealth takes one file a table, and would be slowed by a table for each year.
    joined = bench.emptied("joined")
    for table in ("demo", "outpat", "inpat", "drug"):
        years = [pl.read_csv(path, infer_schema=False) for path in sorted(folder.glob(f"{table}*"))]
        pl.concat(years, how="diagonal").write_csv(joined / f"{table}.csv")
    pyhealth = _peer(bench, "pyhealth_cohort", joined, os.cpu_count())
    bench.compare("the same, a tenth of the patients", seconds, "PyHealth", pyhealth["seconds"])


def _twenty_rules():
    """Twenty code sets, in two-route phenotypes, look-back windows and plain exclusions."""
    sets = [BUILT_IN[name] for name in ("cad", "hypertension", "diabetes", "hyperlipidemia", "ckd", "copd", "asthma")]
    phenotypes = [
        {"any": [codes | {"setting": "inpatient"}, codes | {"count": 2, "days_apart": 30, "within_days": 730}]}
        for codes in sets
    ]
    recent = [BUILT_IN[name] | {"last_days": 365} for name in ("stroke", "dementia", "depression")]
    return {"cohort.require": [{"any": phenotypes}], "cohort.exclude": [*recent, "osteoporosis", "cancer"]}


def many_rules(bench):
    design = {"kind": "landmark", "dates": ["2014-01-01", "2015-01-01", "2016-01-01"], "horizon_days": 365}
    one_rule = {"cohort": {"outcome": "heart_failure", "design": design}, "shift": None, "train": {}}
    timed = {}
    with bench.pipeline(bench.claims(bench.patients)[0], one_rule) as pipeline:
        assert pipeline.ingest
        bench.emptied("workspace/cohort")
        # The first of the three pays for Spark's start.
        for name, changes in (("Spark's start", {"seed": 1}), ("one rule", {}), ("twenty rules", _twenty_rules())):
            with measured() as timed[name]:
                cohort = pipeline.about(with_overrides(pipeline.study, changes)).cohort()
            show(f"a cohort with {name}", timed[name] | {"rows": cohort.result.attrition[-1].rows})
    bench.compare("a cohort of twenty rules", timed["twenty rules"]["seconds"], "one", timed["one rule"]["seconds"])
