"""One trial of a search, on fitting rows alone."""

from dataclasses import replace

import numpy as np
from upath import UPath

from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.ridge import log_loss
from stablerisk.ray_training.stages.experiment import Experiment, fit_model
from stablerisk.shared.stages.experiments import TuneRequest
from stablerisk.shared.stages.training import Fit


def trial_loss(request: TuneRequest, fit: Fit, workspace: UPath, context: Context) -> float:
    """The log loss on `valid`, and on held-out `adapt` rows whose labels have matured, with no method's weights."""
    # The study's own features decide the weights for censoring, so that every trial is judged alike.
    experiment = replace(Experiment.load(request.fit, workspace, context, others=[fit.features]), fit=fit)
    task = experiment.task(before=experiment.first_judged_day(request.judged_from))
    judged = labelled(task.valid + task.held_out)
    logits = fit_model(task).model.logits(judged)
    return float(np.average(log_loss(logits, judged["label"]), weights=judged["fit_weight"].astype(float)))
