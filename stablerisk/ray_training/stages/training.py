"""The train stage, as each worker runs it."""

from dataclasses import replace

import pandas as pd
from scipy.special import expit

from stablerisk.ray_training.data import prediction_table
from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import description, performance
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.task import Fitted, Task, attribute
from stablerisk.ray_training.models.model import Model
from stablerisk.ray_training.stages import experiment
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.shared.storage import tables
from stablerisk.shared.study.model import Study


def labelled_model(model: Model, job: Job) -> Model:
    """With what serving and readers need to know of how it was made."""
    study = job.study
    about = {"version": job.out.name, "study": study.name, "design": study.cohort.design.kind, "seed": study.seed}
    return replace(model, about=about | {"simulated": job.args["simulated"]})


def _rivals(task: Task, fitted: Fitted) -> dict[str, Model]:
    """The same backbone without any adaptation, and the two plain models that a deep one has to beat."""
    settings = task.settings
    plain = task.fit("none", task.train, task.valid).model
    rivals = {} if plain is fitted.model else {f"{settings.backbone}, no adaptation": plain}
    return rivals | replace(task, pretraining=None).fit_tabular("plain", task.train, task.valid)


def _require_known_attributes(study: Study, rows: Rows, context: Context) -> None:
    for name in sorted({*study.evaluate.by, *study.train.only} - {"sex", "age_band"}):
        if not context.group.sum((attribute(rows.table, name) != "unknown").sum()):
            raise InputError(f"No subject of the cohort has the attribute '{name}', which the study groups by.")


def run(job: Job, context: Context) -> Summary | None:
    study, group = job.study, context.group
    job.progress("loading tensors")
    rows = load_rows(job.args, group.rank, group.size)
    _require_known_attributes(study, rows, context)
    task = experiment.make_task(study, rows, job.args, context, job.progress)
    fitted = experiment.fit_model(task)
    rivals = _rivals(task, fitted) if study.train.baselines else {}

    job.progress("scoring")
    table = experiment.predictions(fitted.model, rows)
    parts = group.gather(tables.new_part_folder(job.out / "predictions"))[0]
    prediction_table.write_part(parts, group.rank, table, job.out.name)
    is_tested = table.split.isin(["test_pre", "test_post"])
    for name, rival in rivals.items():
        table.loc[is_tested, f"rival:{name}"] = expit(rival.logits(rows.where(is_tested)))
    summary: Summary = {"statistics": description.split_statistics(rows, fitted.model, group), **fitted.notes}
    if study.shift:
        summary["code_shift"] = description.code_shift(task.shift, fitted, rows)
    shards = group.gather_on_first(table.drop(columns=["subject_id", "subject", "importance", "fit_days", "fold"]))
    if group.rank:
        return None

    job.progress("evaluating")
    table, replicates = (
        pd.concat(shards).sort_values(["draw", "day", "label"], ignore_index=True),
        study.evaluate.bootstrap,
    )
    threshold = performance.threshold_of(table, experiment.is_balanced(study))
    labelled_model(fitted.model, job).save(job.out / "model")
    prediction_table.commit(job.out / "predictions", parts)
    crosswalk = fitted.model.vocabulary.crosswalk
    return summary | {
        "metrics": performance.split_metrics(table, threshold, study.cohort.horizon_days, replicates, study.seed),
        "threshold": threshold,
        "vocabulary_size": len(fitted.model.vocabulary.tokens) - 1,
        "crosswalk": crosswalk.moves if crosswalk else None,
        "workers": group.size,
        "device": context.device.type,
        **performance.details(table, threshold, study.evaluate.by, replicates, study.seed),
    }
