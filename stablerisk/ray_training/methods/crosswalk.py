"""Training and scoring with post-shift codes read as their predecessors."""

from stablerisk.ray_training.fitting.task import Fitted, Task


def fit(task: Task) -> Fitted:
    return task.fit("crosswalk", task.train, task.valid, task.crosswalk)
