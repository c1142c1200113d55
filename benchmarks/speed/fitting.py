"""Reweighting and training on the paper's cohort, beside the dense method and PyHealth."""

import json
import time
from itertools import count, islice

import numpy as np
import torch

from benchmarks.peers import dense
from benchmarks.speed.measuring import measured, show
from stablerisk.pipeline.fitting import training_inputs
from stablerisk.ray_training.evaluation.description import code_shift
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.ray_training.fitting.learners import Neural
from stablerisk.ray_training.fitting.loop import Context, Trainer
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary
from stablerisk.ray_training.methods import reweight
from stablerisk.ray_training.models.network import Network
from stablerisk.ray_training.stages.experiment import Experiment
from stablerisk.shared.study.settings import Train

# The dense model sets the limit: it takes minutes an epoch on the whole cohort.
TRAIN_ROWS = 6400
VALID_ROWS = 3000
MOST_EPOCHS = 4


def task_of(bench, patients, changes=None, workspace=None):
    with bench.pipeline(bench.claims(patients)[0], changes, workspace) as pipeline:
        fit = training_inputs(pipeline, pipeline.cohort())
    experiment = Experiment.load(fit, pipeline.workspace.root, Context())
    return experiment.task(), experiment.rows


def reweighting(bench):
    task, rows = task_of(bench, bench.patients)

    def closed(train):
        found = code_shift(task.shift, train, rows)
        gaps = {f"of the gap to {name} closed": share for name, share in found.gap_closed.items()}
        return gaps | {"effective share": found.effective_share}

    with measured() as ours:
        train = reweight.learn_weights(task)[0]
    show(f"our weights, {len(train):,} patients", ours | closed(train))
    view, (start, end) = task.shift, train.window(task.features.max_visits)
    longest = int((end - start).max())
    encoder, seconds = dense.autoencoder(view, longest, task.settings.weights.latent)
    show("dense autoencoder, extrapolated", {"seconds": seconds, "times ours": seconds / ours["seconds"]})
    pre, post = (dense.summaries(view, part, longest, encoder) for part in (view.train, view.adapt))
    for coefficient in (1e7, 1e10):
        with measured() as found:
            weights = dense.weights(pre, post, coefficient)
        show(f"dense weights at {coefficient:g}", found | closed(view.train.assign(importance=weights)))


def _our_epochs(shape, train, settings):
    torch.manual_seed(0)
    learner = Neural(shape, settings)
    trainer = Trainer(Network(shape, settings), train, settings, Context())
    learner.network = trainer.average
    for epoch in count():
        started = time.perf_counter()
        trainer.run_epoch(epoch)
        yield time.perf_counter() - started, learner.logits


def _curve(epochs, valid):
    """The seconds of training so far and the AUROC, after each epoch, until two bring no gain."""
    points, total = [], 0
    for seconds, logits in islice(epochs, MOST_EPOCHS):
        total += seconds
        points.append((total, Scored(valid.label, logits(valid)).metrics(np.ones(len(valid)))["auroc"]))
        if max(points, key=lambda point: point[1]) not in points[-2:]:
            break
    return points


def _samples(examples):
    tokens = examples.visits.tokens
    visits = np.split(tokens.indices.astype(str), tokens.indptr[1:-1])
    return [
        {"patient_id": str(start), "visits": [visit.tolist() for visit in visits[start:end]], "label": int(label)}
        for start, end, label in zip(examples.start, examples.end, examples.label, strict=True)
    ]


def training(bench):
    task, _ = task_of(bench, bench.patients, {"train.method": "none"})
    parts = [
        rows.where(np.arange(len(rows)) < size) for rows, size in ((task.train, TRAIN_ROWS), (task.valid, VALID_ROWS))
    ]
    vocabulary = learn_vocabulary(parts[:1], task.features, None, task.group)
    train, valid = (vocabulary.encode_for_fitting(rows, task.horizon_days, survival=False) for rows in parts)
    samples = bench.work / "samples.json"
    samples.write_text(json.dumps({"train": _samples(train), "valid": _samples(valid)}))
    for backbone in ("gru", "retain", "dipole"):
        settings = Train(backbone, hidden=128, batch_size=128)
        ours = _curve(_our_epochs(vocabulary.shape, train, settings), valid)
        if backbone == "dipole":
            peer, theirs = "dense", _curve(dense.dipole_epochs(train, 128, settings.batch_size, "cpu"), valid)
        else:
            peer, theirs = (
                "PyHealth",
                bench.peer("pyhealth_training", backbone, samples, settings.batch_size, MOST_EPOCHS),
            )
        paces = [len(train) * len(curve) / curve[-1][0] for curve in (ours, theirs)]
        their_seconds, their_best = max(theirs, key=lambda point: point[1])
        our_seconds = next((seconds for seconds, auroc in ours if auroc >= their_best), np.inf)
        show(f"{backbone}, ours", {"patients/s": paces[0], "AUROC": max(auroc for _, auroc in ours)})
        leads = {"times as slow": paces[0] / paces[1], "times as long to that AUROC": their_seconds / our_seconds}
        show(f"{backbone}, {peer}", {"patients/s": paces[1], "AUROC": their_best} | leads)
