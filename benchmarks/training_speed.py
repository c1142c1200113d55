"""Patients a second for each backbone at size 128, beside a dense Dipole, on the GPU if there is one."""

import argparse
import resource
import time
from itertools import islice

import torch

from benchmarks.peers.dense import dipole_epochs
from benchmarks.planted import planted, shape_of
from stablerisk.ray_training.fitting.loop import Context, Trainer
from stablerisk.ray_training.models.backbones import ENCODERS
from stablerisk.ray_training.models.network import Network
from stablerisk.shared.study.settings import Train


def patients_a_second(examples, settings, device):
    trainer = Trainer(Network(shape_of(examples), settings), examples, settings, Context(device=device))
    # The first epoch warms up.
    for epoch in range(2):
        started = time.perf_counter()
        trainer.run_epoch(epoch)
        trainer.parameters[0].sum().item()
    return len(examples) * trainer.schedule.epoch_steps / trainer.schedule.pass_steps / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=2560)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--backbones", nargs="+", default=list(ENCODERS))
    options = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # The paper's cohorts have 1,500 codes, and 11 visits or more with a mean of 18 to 20.
    examples = planted(options.patients, tokens=1500, visits=(11, 28))
    print(f"{torch.cuda.get_device_name() if device.type == 'cuda' else 'CPU'}, batches of {options.batch_size}")
    speeds = {}
    for backbone in options.backbones:
        speeds[backbone] = patients_a_second(
            examples, Train(backbone, hidden=128, batch_size=options.batch_size), device
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{backbone:12} {speeds[backbone]:9,.0f} patients/s, process peak so far {peak:.1f} GB")
    _, (seconds, _) = islice(dipole_epochs(examples, 128, options.batch_size, device), 2)
    dense = len(examples) / seconds
    print(
        f"dense dipole {dense:9,.0f} patients/s"
        + (f"; ours is {speeds['dipole'] / dense:.1f}x" if "dipole" in speeds else "")
    )


if __name__ == "__main__":
    main()
