import argparse
import shutil
from pathlib import Path

from benchmarks import speed
from benchmarks.speed import cohorts, fitting, whole_job
from benchmarks.speed.bench import Bench

PARTS = {
    "tensors": cohorts.claims_to_tensors,
    "weights": fitting.reweighting,
    "training": fitting.training,
    "whole": whole_job.run,
    "skew": cohorts.skew,
}

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=speed.__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--patients", type=int, default=1_178_997)
parser.add_argument("--work", type=Path, default=Path("benchmarks/work/speed"))
parser.add_argument("--pyhealth", type=Path, default=Path(".cache/pyhealth"), help="PyHealth's environment")
options = parser.parse_args()
bench = Bench(options.work.resolve(), options.patients, options.pyhealth)
if "tensors" in options.parts:
    shutil.rmtree(bench.workspace, ignore_errors=True)
for name in options.parts:
    PARTS[name](bench)
