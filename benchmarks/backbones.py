"""Each backbone on one study's cohort, with its `train` settings: test AUROC, time, and the process's peak memory."""

import argparse
import resource
import time
from dataclasses import replace
from multiprocessing import get_context
from typing import get_args

import torch

from stablerisk import load_study
from stablerisk.api import open_pipeline
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import Task
from stablerisk.shared.study.settings import Backbone, Features


def measure(backbone, settings, inputs):
    torch.set_num_threads(1)
    rows, started = load_rows(inputs), time.perf_counter()
    context = Context(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    task = Task.from_rows(
        rows, features=Features(), settings=replace(settings, backbone=backbone), horizon_days=180, context=context
    )
    model = task.fit(backbone, task.train, task.valid).model
    found = {}
    for split in ("valid", "test_pre", "test_post"):
        tested = rows.where(rows["split"] == split)
        risk = torch.from_numpy(model.logits(tested)).sigmoid().numpy()
        found[split] = round(float(Scored(tested["label"], risk).metrics(tested["weight"])["auroc"]), 3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    codes = len(model.vocabulary.tokens)
    print(f"{backbone:12} {found} {time.perf_counter() - started:.0f} s, {peak:.1f} GB, {codes} codes", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("workspace")
    options = parser.parse_args()
    with open_pipeline(load_study(options.study, {"train.method": "none"}), options.workspace) as pipeline:
        inputs = pipeline.training_inputs(pipeline.cohort())
    # DeepHit needs follow-up times, which a matched cohort lacks. A process each keeps the peaks apart.
    with get_context("spawn").Pool(maxtasksperchild=1) as pool:
        pool.starmap(
            measure,
            [(backbone, pipeline.study.train, inputs) for backbone in get_args(Backbone) if backbone != "deephit"],
            1,
        )
