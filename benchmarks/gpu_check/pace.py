"""Patients a second in training and in scoring, with the batch that a fit would choose."""

import time

from benchmarks.gpu_check.networks import new_network
from stablerisk.ray_training.fitting.loop import Context, Trainer
from stablerisk.ray_training.fitting.scoring import outputs


def _seconds(work):
    """Of a second run, since the first warms up."""
    for _ in range(2):
        started = time.perf_counter()
        work()
    return time.perf_counter() - started


def pace(cohort, settings, device):
    """The batch, and the patients a second trained and scored."""
    trainer = Trainer(new_network(cohort, settings), cohort, settings, Context(device=device))
    batch = len(cohort) / trainer.schedule.pass_steps

    def epoch():
        trainer.run_epoch(0)
        trainer.parameters[0].sum().item()

    trained = batch * trainer.schedule.epoch_steps / _seconds(epoch)
    scored = len(cohort) / _seconds(lambda: outputs(trainer.average, cohort, device, lambda logits: logits[:, :1], 1))
    return batch, trained, scored
