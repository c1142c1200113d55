"""Each backbone on one study's cohort, with its `train` settings: test AUROC, time, and the process's peak memory."""

import argparse
import resource
import time
from multiprocessing import get_context
from typing import get_args

import torch

from stablerisk import load_study
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.stages.experiment import Experiment
from stablerisk.shared.study.settings import SURVIVAL_ONLY, Backbone


def measure(backbone, fit, workspace):
    torch.set_num_threads(1)
    context = Context(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    experiment = Experiment.load(fit.with_settings({"train.backbone": backbone}), workspace, context)
    rows = experiment.rows
    started = time.perf_counter()
    task = experiment.task()
    model = task.fit(backbone, task.train, task.valid).model
    found = {}
    for split in ("valid", "test_pre", "test_post"):
        tested = rows.where((rows["split"] == split) & (rows["weight"] > 0))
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
        fit = fitting.training_inputs(pipeline, pipeline.cohort())
    # A matched cohort has no follow-up times. A process each keeps the peaks apart.
    backbones = [each for each in get_args(Backbone) if each not in SURVIVAL_ONLY]
    with get_context("spawn").Pool(maxtasksperchild=1) as pool:
        pool.starmap(measure, [(backbone, fit, pipeline.workspace.root) for backbone in backbones], 1)
