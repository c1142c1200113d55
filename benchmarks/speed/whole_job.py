"""A landmark study of everyone, reweighted and trained on two Ray workers, with each step's time and memory."""

from contextlib import ExitStack
from dataclasses import replace

from benchmarks.speed.measuring import measured, show
from stablerisk import studying

# Four dates before the shift give a million rows to reweight.
DATES = ["2013-07-01", "2014-01-01", "2014-07-01", "2015-01-01", "2015-12-01", "2016-07-01"]
STUDY = {
    "cohort": {"outcome": "heart_failure", "design": {"kind": "landmark", "dates": DATES, "horizon_days": 180}},
    "train": {"backbone": "gru", "method": "reweight", "baselines": False, "epochs": 3},
    "features": {},
    "ray.workers": 2,
}
# The progress labels at which a new step of training begins.
_STEPS = {
    "starting": "start Ray",
    "loading histories": "load",
    "fitting the autoencoder": "reweight",
    "fitting reweight": "train",
    "fitting none": "train",
    "scoring": "score",
    "evaluating": "evaluate",
    "done": "report",
}


def _steps(bench, patients):
    found, current = {}, ExitStack()

    def on_progress(stage, label, done=0, total=0):
        step = _STEPS.get(label) if stage == "train" else stage
        if step and step not in found:
            current.close()
            found[step] = current.enter_context(measured())

    with bench.pipeline(bench.claims(patients)[0], STUDY, bench.emptied("commands")) as opened, current:
        pipeline = replace(opened, progress=on_progress)
        result = studying.train(pipeline, whole_report=False)
    for step, figures in found.items():
        show(f"{patients:,} patients, {step}", figures)
    rows = {f"{split} rows": counts["rows"] for split, counts in result["splits"].items()}
    show(f"{patients:,} patients", rows | {"AUROC on test_post": result["metrics"]["test_post"]["auroc"]})
    return found


def run(bench):
    tenth, whole = (_steps(bench, patients) for patients in (bench.patients // 10, bench.patients))
    ratios = {f"times in {step}": whole[step]["seconds"] / tenth[step]["seconds"] for step in whole if step in tenth}
    show("ten times the patients", ratios)
