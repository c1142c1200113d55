"""What the busiest training worker reads, holds and is sent, at ten times the patients with ten times the workers.

    python -m benchmarks.workers [--patients 10000] [--backbone gru]

Each worker is a process, and they talk through gloo as under Ray. Buckets are made small, so that a worker has several.
"""

import argparse
import multiprocessing
import os
import pickle
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

import pyarrow as pa
import torch
import torch.distributed as dist
from upath import UPath

import stablerisk
from stablerisk.ray_training.fitting.group import TorchGroup
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages import training
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.training import TrainRequest
from stablerisk.shared.storage import tables
from stablerisk.spark_jobs.ingest import job as ingest
from tests.in_process import InProcessEngines

BUCKET_BYTES = 2 * 2**20


class CountingGroup(TorchGroup):
    """Notes the most bytes that one exchange brought."""

    largest = 0

    def _noted(self, received):
        self.largest = max(self.largest, len(pickle.dumps(received)))
        return received

    def add_up(self, tensor):
        self.largest = max(self.largest, tensor.nbytes)
        super().add_up(tensor)

    def gather(self, item):
        return self._noted(super().gather(item))

    def gather_on_first(self, item):
        return self._noted(super().gather_on_first(item))

    def from_first(self, item):
        return self._noted(super().from_first(item))

    def hand_over(self, item, pairs):
        return self._noted(super().hand_over(item, pairs))


class _Caught(Exception):
    pass


class _CatchingEngines(InProcessEngines):
    def run(self, job, workspace):
        if isinstance(job.request, TrainRequest):
            raise _Caught(job.request, job.workspace, job.out)
        return super().run(job, workspace)


def training_job(folder, patients, backbone):
    """The train stage's request, workspace and folder, once the stages before it have run."""
    stablerisk.simulate(folder / "claims", patients=patients, shifts=["population"])
    design = {"kind": "landmark", "dates": ["2014-01-01", "2015-12-01", "2016-07-01"], "horizon_days": 180}
    study = {
        "source": {"format": "marketscan", "path": str(folder / "claims")},
        "cohort": {"outcome": "heart_failure", "design": design},
        "shift": {"date": "2015-10-01"},
        "train": {"backbone": backbone, "method": "reweight", "baselines": False, "epochs": 1, "hidden": 16},
        "evaluate": {"bootstrap": 20},
    }
    try:
        with stablerisk.keep_engines(_CatchingEngines()):
            stablerisk.train(study, folder / "workspace")
    except _Caught as caught:
        return caught.args


def work(job, rank, workers, meeting):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=workers)
    group = CountingGroup(torch.device("cpu"))
    counted = Counter()
    read_file = tables.read_file

    def read_and_count(path, *arguments, **settings):
        counted["read"] += UPath(path).stat().st_size
        return read_file(path, *arguments, **settings)

    tables.read_file = read_and_count
    tracemalloc.start()
    training.run(Job(*job), Context(group=group))
    held = tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().max_memory()
    return counted["read"], held, group.largest


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--patients", type=int, default=10_000)
    parser.add_argument("--backbone", default="gru")
    asked = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    ingest._LEAST_BYTES = ingest._MOST_BYTES = BUCKET_BYTES
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["stablerisk.ray_training.stages.training", "tests.in_process", "torch._dynamo", "deltalake", "lightgbm"]
    )
    print("| patients | workers | files read, MB | most held in arrays and objects, MB | largest exchange, MB |")
    for workers in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            job = training_job(Path(folder), asked.patients * workers, asked.backbone)
            with processes.Pool(workers) as pool:
                found = pool.starmap(work, [(job, rank, workers, f"{folder}/meeting") for rank in range(workers)], 1)
        busiest = " | ".join(f"{max(each) / 1e6:.1f}" for each in zip(*found, strict=True))
        print(f"| {asked.patients * workers:,} | {workers} | {busiest} |", flush=True)


if __name__ == "__main__":
    main()
