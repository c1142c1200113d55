"""Plain training on pre-shift rows, post-shift rows, or both."""

from stablerisk.ray_training.fitting.task import Fitted, Task


def none(task: Task) -> Fitted:
    return task.fit("none", task.train, task.valid)


def post_only(task: Task) -> Fitted:
    task.require_adapt_labels()
    return task.fit("post_only", task.adapt, task.held_out)


def pooled(task: Task) -> Fitted:
    task.require_adapt_labels()
    return task.fit("pooled", task.train + task.adapt, task.valid + task.held_out)


def finetune(task: Task) -> Fitted:
    task.require_adapt_labels()
    return task.fit("finetune", task.adapt, task.held_out, start=none(task))
