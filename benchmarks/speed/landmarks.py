"""A GRU on landmark cohorts: twelve monthly dates beside an earlier release, and two workers beside one."""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.speed.fitting import task_of
from benchmarks.speed.measuring import show
from stablerisk.pipeline import fitting
from stablerisk.ray_training.fitting.tensor_files import from_bytes
from stablerisk.ray_training.fitting.vocabulary_learning import learn_vocabulary

# An epoch of 0.2.0 ends after this many rows, so with no more an epoch is a pass over all of them in either release.
MONTHLY_ROWS = 128_000
MONTHLY_EPOCHS = 3
WORKERS_EPOCHS = 6
# Near its lowest the loss is flat, and the epoch at which it gets there is luck. So this share of its fall may be left.
_LEFT_OF_THE_FALL = 0.01


def _study(dates):
    return {
        "cohort": {"outcome": "heart_failure", "design": {"kind": "landmark", "dates": dates, "horizon_days": 180}},
        "features": {"derived": []},
        "shift": None,
        "train": {"backbone": "gru", "method": "none", "baselines": False},
    }


def seconds_to(curve, loss):
    """When a curve of (seconds, lowest loss so far) reaches the loss, between epochs in proportion."""
    seconds, losses = np.array(curve).T
    reached = int(np.argmax(losses <= loss))
    around = [reached, max(reached - 1, 0)]
    return float(np.interp(loss, losses[around], seconds[around]))


def _save_monthly_rows(bench, path):
    study = _study([f"2014-{month:02}-01" for month in range(1, 13)])
    task = task_of(bench, bench.patients // 10, study, bench.work / "monthly")[0]
    parts = [rows.where(rows.loss_weights(survival=False) > 0) for rows in (task.train, task.valid)]
    vocabulary = learn_vocabulary(parts[:1], task.features, None, task.group)
    train, valid = (vocabulary.encode_for_fitting(rows, task.horizon_days, survival=False) for rows in parts)
    train = train.take(slice(MONTHLY_ROWS))
    named = (("train", train), ("valid", valid))
    columns = {f"{part}.{name}": column for part, rows in named for name, column in rows.per_row().items()}
    np.savez(path, groups=vocabulary.shape.groups, days=train.visits.days, **columns)
    sparse.save_npz(path.with_suffix(".tokens.npz"), train.visits.tokens)
    return len(train)


def monthly(bench):
    """Both releases get the same rows. An epoch's time includes its validation."""
    path = bench.work / "monthly.npz"
    rows = _save_monthly_rows(bench, path)
    script = Path(__file__).with_name("timed_fit.py")
    found = {release: bench.python(release, script, path, MONTHLY_EPOCHS) for release in bench.releases}
    for release, fit in found.items():
        seconds, loss = fit["curve"][-1]
        paces = {"rows/s fitted": rows * len(fit["curve"]) / seconds, "rows/s scored": fit["scored"]}
        show(f"{rows:,} monthly rows, {release}", paces | {"thousandths of validation loss": 1000 * loss})
    bench.compare_releases(
        "an epoch on monthly dates", {name: fit["curve"][-1][0] / len(fit["curve"]) for name, fit in found.items()}
    )


@contextmanager
def _watched_losses(workspace):
    """Yields a list that gains the time and the losses so far whenever a fit in the workspace saves its checkpoint."""
    seen = []
    ended = threading.Event()

    def watch():
        last_change = None
        while not ended.wait(0.1):
            for path in Path(workspace).glob("train/*/checkpoints/none/state.safetensors"):
                if (change := path.stat().st_mtime) != last_change:
                    last_change = change
                    seen.append((change, from_bytes(path.read_bytes())["progress"]["losses"].tolist()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        ended.set()
        watcher.join()


def _fit_on(bench, workers):
    """The curve of a fit on Ray, timed from its first step; and the seconds before that step and in all."""
    changes = {"ray.workers": workers, "ray.cpus_per_worker": 1, "train.epochs": WORKERS_EPOCHS}
    first_seen = {}

    def on_progress(stage, label, done=0, total=0):
        first_seen.setdefault((label, total > 0), time.time())

    with bench.pipeline(bench.claims(bench.patients)[0], _study(["2015-01-01"]) | changes) as pipeline:
        pipeline.cohort()
        bench.emptied("workspace/train")
        started = time.time()
        with _watched_losses(bench.work / "workspace") as seen:
            fitting.train(replace(pipeline, progress=on_progress))
        whole = time.time() - started
    first_step = first_seen["fitting none", True]
    curve = [(0, seen[0][1][0]), *((at - first_step, min(losses)) for at, losses in seen)]
    print(f"{workers} workers: " + ", ".join(f"{loss:.5f} at {seconds:.1f} s" for seconds, loss in curve))
    return curve, first_step - started, whole


def workers(bench):
    fits = [_fit_on(bench, count) for count in (1, 2)]
    lowest = max(curve[-1][1] for curve, *_ in fits)
    loss = lowest + _LEFT_OF_THE_FALL * (fits[0][0][0][1] - lowest)
    one, two = (
        {
            "an epoch": curve[-1][0] / (len(curve) - 1),
            "to the same validation loss": seconds_to(curve, loss),
            "the same, with starting Ray and loading": before + seconds_to(curve, loss),
            "the whole train stage": whole,
        }
        for curve, before, whole in fits
    )
    for work, seconds in one.items():
        bench.compare(f"two workers, {work}", two[work], "one worker", seconds)
