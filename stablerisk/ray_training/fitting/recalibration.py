"""Recalibrating a model's intercept, or intercept and slope, on the most recent matured labels."""

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.evaluation.metrics import calibration_line
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.ray_training.models.model import Model

# A date, or a run of dates, is enough to recalibrate on once it has this many events.
ENOUGH_EVENTS = 100


def recent_rows(task: Task, fitted: Fitted) -> Rows:
    """The latest labelled fitting rows that the model's loss never saw."""
    in_loss = task.group.sum((fitted.train["split"] == "adapt").sum())
    rows = labelled(task.valid + task.held_out if in_loss else task.valid + task.held_out + task.adapt)
    event_days = np.sort(np.concatenate(task.group.gather(rows["day"][rows["label"] == 1])))
    return rows.where(rows["day"] >= event_days[-ENOUGH_EVENTS]) if len(event_days) > ENOUGH_EVENTS else rows


def recalibrate(task: Task, model: Model, rows: Rows, slope: bool) -> Model:
    shards = task.group.gather((model.logits(rows), rows["label"], rows["fit_weight"].astype(float)))
    logits, label, weight = (np.concatenate(column) for column in zip(*shards, strict=True))
    line = calibration_line(logits, label, weight, slope)
    # A slope that is not positive would reverse the ranking on the word of a few rows.
    return model.recalibrated(*(line if line[1] > 0 else calibration_line(logits, label, weight, slope=False)))
