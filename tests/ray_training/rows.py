"""Cohort rows made without Spark, from a population of two kinds of patient whose mix can shift."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import torch

from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.task import Task
from stablerisk.shared.study.settings import Features, Train

CODES = 60


def make_rows(patients=3000, post_mix=0.5, matured=True, post_offset=0, seed=0):
    """`post_mix` is the share of the second kind after the shift; before it is a half. Code 0 raises the risk."""
    rng = np.random.default_rng(seed)
    split = rng.choice(["train", "valid", "adapt", "test_post"], patients, p=[0.4, 0.1, 0.3, 0.2]).astype(object)
    post = np.isin(split, ["adapt", "test_post"])
    kind = (rng.random(patients) < np.where(post, post_mix, 0.5)).astype(int)
    rates = np.random.default_rng(0).dirichlet(np.ones(CODES), 2) * 2
    rates[:, 0] = 0.05
    subject, visit, code = np.nonzero(rng.random((patients, 10, CODES)) < rates[kind][:, None, :])
    risky = np.bincount(subject[code == 0], minlength=patients) > 0
    day = (16_000 + 700 * post + 365 * rng.integers(2, size=patients)).astype(np.int32)
    names = [f"c{number}" for number in range(CODES + post_offset)]
    codes = pd.DataFrame({"kind": "diagnosis", "system": "local", "code": names, "unit": "", "level": "", "value": ""})
    days = (day[subject] - 30 * (9 - visit)).astype(np.int32)
    histories = Histories.from_entries(codes, subject, days, code + post_offset * post[subject])
    table = pd.DataFrame(
        {"subject": np.arange(patients), "day": day, "split": split, "draw": rng.random(patients)}
    ).assign(
        subject_id=lambda rows: rows.subject.astype(str),
        held_out=lambda rows: (rows.split == "adapt") & (rows.draw > 2 / 3),
        label=(rng.random(patients) < np.where(risky, 0.85, 0.15)).astype(float),
        weight=1.0,
        fit_weight=np.where(post & (not matured), np.nan, 1.0),
        age=50,
        sex=rng.choice(["M", "F"], patients),
        importance=1.0,
        **dict.fromkeys(("fit_days", "fit_event", "race", "marital_status")),
    )
    return Rows(histories, table)


def make_task(rows, backbone="logistic", method="none", **others):
    settings = Train(backbone, method, hidden=16, epochs=4, learning_rate=0.01)
    return Task.from_rows(rows, features=Features(), settings=settings, horizon_days=180, **others)


class _ThreadGroup(Group):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self.slots, self.barrier = rank, len(slots), slots, barrier

    def gather(self, item):
        self.slots[self.rank] = item
        self.barrier.wait(30)
        items = list(self.slots)
        self.barrier.wait(30)
        return items

    def add_up(self, tensor):
        tensor.copy_(torch.stack(self.gather(tensor.clone())).sum(dim=0))


def on_two_workers(work):
    """Runs `work(group)` in two threads. A collective call that only one of them makes breaks the barrier."""
    slots, barrier = [None, None], threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, (_ThreadGroup(rank, slots, barrier) for rank in range(2))))
