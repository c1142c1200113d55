"""Cohort rows made without Spark, from a population of two kinds of patient whose mix can shift."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import torch
from sksurv.nonparametric import kaplan_meier_estimator

from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.task import Task
from stablerisk.shared.stages.cohort import CohortTables
from stablerisk.shared.stages.ingest import Data
from stablerisk.shared.stages.training import Fit
from stablerisk.shared.study.settings import Features, Train

CODES = 60
HORIZON = 180


def make_rows(patients=3000, post_mix=0.5, matured=True, post_offset=0, seed=0, visits=10):
    """`post_mix` is the share of the second kind after the shift; before it is a half. Code 0 raises the risk."""
    rng = np.random.default_rng(seed)
    split = rng.choice(["train", "valid", "adapt", "test_post"], patients, p=[0.4, 0.1, 0.3, 0.2]).astype(object)
    post = np.isin(split, ["adapt", "test_post"])
    kind = (rng.random(patients) < np.where(post, post_mix, 0.5)).astype(int)
    rates = np.random.default_rng(0).dirichlet(np.ones(CODES), 2) * 2
    rates[:, 0] = 0.5 / visits
    subject, visit, code = np.nonzero(rng.random((patients, visits, CODES)) < rates[kind][:, None, :])
    risky = np.bincount(subject[code == 0], minlength=patients) > 0
    day = (16_000 + 700 * post + 365 * rng.integers(2, size=patients)).astype(np.int32)
    codes = codes_named(CODES + post_offset)
    days = (day[subject] - 30 * (visits - 1 - visit)).astype(np.int32)
    histories = Histories.from_entries(codes, subject, days, code + post_offset * post[subject])
    table = pd.DataFrame(
        {"subject": np.arange(patients), "day": day, "split": split, "split_hash": rng.random(patients)}
    ).assign(
        subject_id=lambda rows: rows.subject.astype(str),
        held_out=lambda rows: (rows.split == "adapt") & (rows.split_hash > 2 / 3),
        subject_hash=lambda rows: rows.split_hash,
        label=(rng.random(patients) < np.where(risky, 0.85, 0.15)).astype(float),
        weight=1.0,
        fit_weight=np.where(post & (not matured), np.nan, 1.0),
        age=50,
        sex=rng.choice(["M", "F"], patients),
        importance=1.0,
        **dict.fromkeys(("fit_days", "fit_event", "race", "marital_status")),
    )
    return Rows(histories, table)


def landmark_rows(days, outcome_rate, leaving_rate=lambda has: 0 * has[:, 0], patients=8000, seed=0):
    """A retraining cohort: everyone on each of `days`, followed for `HORIZON` days, with a fixed set of codes each.

    The rates are chances within the horizon, from `has`, a patients x codes table of booleans, and the day.
    `truth` holds each row's risk. Weights are Kaplan-Meier's within a date, by scikit-survival.
    """
    rng = np.random.default_rng(seed)
    has = rng.random((patients, 6)) < 0.25
    subject, code = np.nonzero(has)
    histories = Histories.from_entries(codes_named(6), subject, np.full(len(subject), min(days) - 365, np.int32), code)
    hashes = rng.random(patients)
    dates = []
    for day in days:
        truth = outcome_rate(has, day)
        with np.errstate(divide="ignore"):
            ill, lost = (
                np.ceil(HORIZON * rng.exponential(size=patients) / np.abs(np.log1p(-rate)))
                for rate in (truth, leaving_rate(has))
            )
        followed = np.minimum(np.minimum(ill, lost), HORIZON)
        event = np.select([ill == followed, followed == HORIZON], ["outcome", "none"], "censored").astype(object)
        times, staying = kaplan_meier_estimator(event != "censored", followed, reverse=True)
        weight = (event != "censored") / np.append(1, staying)[np.searchsorted(times, followed)]
        tested = "test_post" if day == days[-1] else "test_pre"
        split = np.select([hashes < 0.6, hashes < 0.8], ["train", "valid"], tested).astype(object)
        columns = {"days": followed, "event": event, "weight": weight}
        columns |= {f"fit_{name}": values for name, values in columns.items()}
        label = np.where(event == "censored", np.nan, event == "outcome")
        dates.append(
            pd.DataFrame(columns).assign(
                subject=np.arange(patients), day=np.int32(day), split=split, split_hash=hashes, label=label, truth=truth
            )
        )
    table = pd.concat(dates, ignore_index=True).assign(
        subject_id=lambda rows: rows.subject.astype(str),
        subject_hash=lambda rows: rows.split_hash,
        sex=lambda rows: np.where(rows.subject % 2, "M", "F"),
        held_out=False,
        age=50,
        importance=1.0,
        **dict.fromkeys(("fold", "race", "marital_status")),
    )
    return Rows(histories, table)


def codes_named(count):
    names = [f"c{number}" for number in range(count)]
    return pd.DataFrame({"kind": "diagnosis", "system": "local", "code": names, "unit": "", "level": "", "value": ""})


def make_fit(backbone="logistic", **changes):
    """For a stage whose `load_rows` a test has replaced."""
    settings = {
        "cohort": CohortTables(folder="cohort", data=Data(folder="data", key="", buckets=1), kinds=("diagnosis",)),
        "features": Features(),
        "train": Train(backbone, "none", hidden=8, epochs=2),
        "design": "landmark",
        "horizon_days": HORIZON,
        "lookback_days": 365,
        "has_shift": False,
        "shared_dates": True,
        "balanced": False,
    }
    return Fit(**settings | changes)


def make_task(rows, backbone="logistic", method="none", **others):
    settings = others.pop("settings", None) or Train(backbone, method, hidden=16, epochs=4, learning_rate=0.01)
    return Task.from_rows(rows, features=Features(), settings=settings, horizon_days=180, **others)


class ThreadGroup(Group):
    def __init__(self, rank, slots, barrier):
        self.rank = rank
        self.size = len(slots)
        self.slots = slots
        self.barrier = barrier

    def gather(self, item):
        self.slots[self.rank] = item
        self.barrier.wait(120)
        items = list(self.slots)
        self.barrier.wait(120)
        return items

    def add_up(self, tensor):
        tensor.copy_(torch.stack(self.gather(tensor.clone())).sum(dim=0))


def on_workers(count, work, group_type=ThreadGroup):
    """Runs `work(group)` in threads. A collective call that only some of them make breaks the barrier."""
    slots = [None] * count
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, (group_type(rank, slots, barrier) for rank in range(count))))


def on_two_workers(work):
    return on_workers(2, work)
