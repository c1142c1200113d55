"""The adaptation methods. Each takes a task and returns a fitted model."""

from collections.abc import Callable

from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.ray_training.methods import adversarial, auto, balance, crosswalk, labelled, reweight

METHODS: dict[str, Callable[[Task], Fitted]] = {
    "none": labelled.none,
    "post_only": labelled.post_only,
    "pooled": labelled.pooled,
    "finetune": labelled.finetune,
    "reweight": reweight.fit,
    "balance": balance.fit,
    "dg": adversarial.by_year,
    "adadiag": adversarial.source_and_target,
    "crosswalk": crosswalk.fit,
    "auto": auto.fit,
}
