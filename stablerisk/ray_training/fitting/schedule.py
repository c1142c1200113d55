"""The size of a step, and how many make an epoch, for a cohort on its workers and their devices."""

import math
from dataclasses import dataclass

from stablerisk.shared.study.settings import Train

# `train.learning_rate` and `train.weight_decay` are those of a batch of this many histories.
BASE_BATCH = 128
# With fewer histories than these in its share of a step, a worker's time goes on overheads.
_ENOUGH_FOR_A_WORKER = {"cpu": 256, "cuda": 4096}
# A batch grows only as far as leaves this many steps in a pass over the cohort.
_FEWEST_PASS_STEPS = 100
# An epoch ends after so many steps even if rows are left, so that a large cohort is checked and saved often.
_MOST_STEPS = 1000
_MOST_STEPS_OF_LARGE_BATCHES = 250
# A small cohort's epochs are a few steps each, so its patience and its limit are stretched to epochs of this many.
FEWEST_STEPS = 20


@dataclass(frozen=True)
class Schedule:
    pass_steps: int
    epoch_steps: int
    # The patience is this many times its usual epochs.
    slowness: int
    learning_rate: float
    weight_decay: float


def histories_a_worker(device_type: str, has_channels: bool) -> int:
    """An encoder with a channel for each code needs several times the memory for a history."""
    return max(_ENOUGH_FOR_A_WORKER[device_type] // (8 if has_channels else 1), BASE_BATCH)


def schedule_for(settings: Train, rows: int, histories: int, most_histories: int) -> Schedule:
    """`most_histories` in a step keep all the workers busy. A stated `batch_size` is kept, with the stated rate.

    A batch k times as large takes steps that are the root of k times as long, as suits Adam (Malladi et al. 2022).
    The weight decay grows alike, so that a pass shrinks the weights as much as before.

    >>> [schedule_for(Train(), size, size, 4096).pass_steps for size in (6400, 51_200, 1_000_000)]
    [50, 100, 245]
    >>> schedule_for(Train(), 51_200, 51_200, 4096).learning_rate
    0.006
    >>> round(schedule_for(Train(), 9 * 12_800, 12_800, 256).learning_rate, 3)
    0.009
    """
    pass_steps = math.ceil(rows / (settings.batch_size or BASE_BATCH))
    # Row by row, an epoch would read a subject once for each date. One pass has fewer steps in which to learn as much.
    most_read = _MOST_STEPS * BASE_BATCH
    readings = min(rows, most_read) / min(histories, most_read)
    growth = 1.0
    learning_rate = settings.learning_rate
    if settings.batch_size is None:
        pass_steps = min(pass_steps, max(math.ceil(histories / most_histories), _FEWEST_PASS_STEPS))
        growth = max(histories / pass_steps / BASE_BATCH, 1)
        steps_saved = rows / BASE_BATCH / growth / pass_steps
        learning_rate *= math.sqrt(growth * max(min(readings, steps_saved), 1))
    most_steps = max(round(_MOST_STEPS / growth), _MOST_STEPS_OF_LARGE_BATCHES)
    return Schedule(
        pass_steps=pass_steps,
        epoch_steps=min(max(pass_steps, FEWEST_STEPS // 4), most_steps),
        slowness=math.ceil(readings),
        learning_rate=learning_rate,
        weight_decay=settings.weight_decay * math.sqrt(growth),
    )
