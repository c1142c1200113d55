"""The contest of a retraining tick: the model in service against a recalibrated and a retrained one."""

from dataclasses import replace

import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import performance
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.recalibration import recalibrate, recent_rows
from stablerisk.ray_training.models.model import load_model
from stablerisk.ray_training.stages import experiment
from stablerisk.ray_training.stages.training import labelled_model
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary

_REPLICATES = 1000


def winner(leads: dict[str, dict[str, float]], metric: str) -> str | None:
    """The challenger with the best lead among those whose whole 95% interval is on the better side of 0."""
    sign, bound = (1, "low") if metric in ("auroc", "auprc") else (-1, "high")
    clear = [name for name, lead in leads.items() if sign * lead.get(f"{metric}_{bound}", 0) > 0]
    return max(clear, key=lambda name: sign * leads[name][metric], default=None)


def run(job: Job, context: Context) -> Summary | None:
    study, group = job.study, context.group
    rows = load_rows(job.args, group.rank, group.size)
    task = experiment.make_task(study, rows, job.args, context, job.progress)
    fitted = experiment.fit_model(task)
    recent = recent_rows(task, fitted)
    models = {"retrained": recalibrate(task, fitted.model, recent, slope=False)}
    if job.args["in_service"]:
        models["in service"] = load_model(job.args["in_service"])
        models["recalibrated"] = recalibrate(task, models["in service"], recent, slope=True)

    job.progress("judging")
    judged = rows.where((rows["split"] == "test_post") & (rows["weight"] > 0))
    scores = {name: expit(model.logits(judged)) for name, model in models.items()}
    shards = group.gather_on_first(judged.table[["label", "weight", "draw", "day"]].assign(**scores))
    if group.rank:
        return None
    table = pd.concat(shards).sort_values(["draw", "day"], ignore_index=True)
    if not performance.has_both_classes(table):
        raise InputError(
            f"The {len(table):,} testing rows of the latest matured date have one class; no model can be judged."
        )
    challengers = [name for name in ("recalibrated", "retrained") if "in service" in models]
    leads = {
        name: performance.paired_difference(table, name, "in service", _REPLICATES, study.seed) for name in challengers
    }
    chosen = winner(leads, study.retrain.metric) if leads else "retrained"
    if chosen:
        model = labelled_model(models[chosen], job)
        replace(model, about=model.about | {"as_of": job.args["as_of"]}).save(job.out / "model")
    metrics = {
        name: performance.measure(table, 0.5, study.evaluate.bootstrap, study.seed, name)
        | performance.metrics.calibration(*(table[column].to_numpy(float) for column in ("label", name, "weight")))
        for name in models
    }
    parent = models["in service"].about["version"] if chosen == "recalibrated" else None
    return {"winner": chosen, "recalibrates": parent, "metrics": metrics, "leads": leads, **fitted.notes}
