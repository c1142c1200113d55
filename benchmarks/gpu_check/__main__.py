import argparse
import sys

import torch

from benchmarks import gpu_check
from benchmarks.gpu_check.checks import Checks
from benchmarks.gpu_check.cohort import random_cohort
from benchmarks.gpu_check.pace import pace
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.shared.study.settings import Train


def passes(name, check):
    """One that raises is reported, and the others still run."""
    try:
        findings = list(check())
    except RuntimeError as error:
        print(f"{name:14} FAILED  {error}", flush=True)
        return False
    passed = all(each.passed for each in findings)
    print(f"{name:14} {'ok    ' if passed else 'FAILED'}  {'; '.join(map(str, findings))}", flush=True)
    return passed


def print_paces(backbones, options, device):
    patients = options.patients or (1_000_000 if device.type == "cuda" else 2560)
    # As the cohorts of Lee, Yin and Zhang (2023): 1,500 codes, and about 19 visits a patient.
    cohort = random_cohort(patients, 1500, (11, 27))
    print(f"\n{patients:,} patients, size {options.hidden}\n{'':14} {'batch':>6} {'trained/s':>10} {'scored/s':>10}")
    for backbone in backbones:
        settings = Train(backbone, hidden=options.hidden, batch_size=options.batch_size)
        batch, trained, scored = pace(cohort, settings, device)
        print(f"{backbone:14} {batch:6,.0f} {trained:10,.0f} {scored:10,.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=gpu_check.__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu compares the CPU with itself")
    parser.add_argument("--only", nargs="+", choices=Checks(torch.device("cpu")).by_name(), metavar="CHECK")
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--most-visits", type=int, default=300, help="of the long histories")
    parser.add_argument("--patients", type=int, help="to time: a million on a GPU, and 2,560 on a CPU")
    parser.add_argument("--batch-size", type=int, help="to time, in place of the one that a fit would choose")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. To try the checks without one, add --device cpu.")
    device = torch.device(options.device)
    print(f"{torch.cuda.get_device_name() if device.type == 'cuda' else 'CPU'}, PyTorch {torch.__version__}")
    checks = Checks(device, options.hidden, options.most_visits).by_name()
    passed = {name: passes(name, checks[name]) for name in options.only or checks}
    print_paces([name for name in ENCODERS if passed.get(name)], options, device)
    return 0 if all(passed.values()) else 1


sys.exit(main())
