import argparse
from pathlib import Path

from benchmarks import speed
from benchmarks.speed import cohorts, commands, fitting, landmarks, scaling, whole_job
from benchmarks.speed.bench import Bench

PARTS = {
    "tensors": cohorts.beside_duckdb,
    "pyhealth": cohorts.beside_pyhealth,
    "rules": cohorts.many_rules,
    "small": commands.small_studies,
    "crosswalk": commands.crosswalk,
    "update": commands.new_claims,
    "predict": commands.predict,
    "files": scaling.many_files,
    "skew": scaling.skew,
    "one-file": scaling.one_large_file,
    "weights": fitting.reweighting,
    "training": fitting.training,
    "monthly": landmarks.monthly,
    "workers": landmarks.workers,
    "whole": whole_job.run,
}

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=speed.__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--patients", type=int, default=1_178_997)
parser.add_argument("--work", type=Path, default=Path("benchmarks/work/speed"))
parser.add_argument("--pyhealth", type=Path, default=Path(".cache/pyhealth"), help="PyHealth's environment")
parser.add_argument("--synpuf", type=Path, help="a folder of CMS's DE-SynPUF files, for a whole run")
parser.add_argument("--earlier", metavar="COMMIT", help="also time the commands of this commit")
parser.add_argument("--gigabytes", type=float, default=20, help="the size of the one large file")
options = vars(parser.parse_args())
parts = options.pop("parts")
bench = Bench(**options | {name: options[name].resolve() for name in ("work", "pyhealth")})
for name in parts:
    PARTS[name](bench)
bench.print_table()
