"""What each change in the codes did to a model's scores: which model, on which days, and the answer in words."""

from datetime import date, timedelta

from dateutil.relativedelta import relativedelta
from upath import UPath

from stablerisk.pipeline import fitting
from stablerisk.pipeline.stages import Pipeline
from stablerisk.serving.service import Service
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.stages.monitoring import RECENT_DAYS
from stablerisk.shared.stages.score_effects import Probe, ScoreEffect, ScoreEffectsRequest, ScoreStep
from stablerisk.shared.storage import model_files
from stablerisk.shared.storage.files import read_json
from stablerisk.shared.storage.workspace import DONE
from stablerisk.shared.study.cohort import Landmark

NO_MODEL = "No model has been fitted for this study, so what the changes do to its scores is not known. Run `train`."
_YEAR = relativedelta(years=1)
# As many as the page lists.
_CODES_WEIGHED = 15
# In the mean risk, beyond its change a year earlier.
_NOTICEABLE = 1.05


def _last_trained(pipeline: Pipeline) -> UPath | None:
    study = pipeline.study.model_dump(mode="json", include={"name", "source", "cohort"})
    finished = {}
    for manifest in pipeline.workspace.root.glob("train/*/model/manifest.json"):
        stored = read_json(manifest)["study"]
        done = read_json(manifest.parent.parent / DONE)
        if done and all(stored.get(key) == value for key, value in study.items()):
            finished[manifest.parent] = done["finished"]
    return max(filter(model_files.is_whole, finished), key=finished.__getitem__, default=None)


def model_of(pipeline: Pipeline) -> UPath | None:
    """The model in service, or else the one that was last trained for the study. Nothing is fitted."""
    service = Service(pipeline.workspace, pipeline.study.name)
    return service.model_folder(service.version) if service.version else _last_trained(pipeline)


def _probe(change: Change, complete_until: date) -> Probe:
    """A history takes time to fill with the new codes, so the later day is a year on, if the data goes that far."""
    before = change.date - timedelta(days=1)
    after = min(before + _YEAR, complete_until)
    return Probe(
        change=change.date,
        before=before,
        after=after,
        usual_before=before - _YEAR,
        usual_after=after - _YEAR,
        features=tuple(code.feature for code in change.codes[:_CODES_WEIGHED]),
    )


def _on_dates(pipeline: Pipeline, probes: list[Probe]) -> Pipeline:
    cohort = pipeline.study.cohort
    dates = tuple(sorted({day for probe in probes for day in probe.days}))
    design = Landmark(kind="landmark", dates=dates, horizon_days=cohort.horizon_days)
    # A landmark design chooses no one by what came later.
    changes = {"cohort": cohort.model_copy(update={"design": design, "exclude_ever": ()}), "shift": None}
    return pipeline.about(pipeline.study.model_copy(update=changes))


def _verdict(step: ScoreStep, usual: ScoreStep | None) -> str:
    if usual is None:
        return "The data has no earlier year to show how much of that is usual."
    earlier = f"A year earlier it went from {usual.mean_before:.2%} to {usual.mean_after:.2%}"
    beyond = step.ratio / usual.ratio
    if 1 / _NOTICEABLE < beyond < _NOTICEABLE:
        return f"{earlier}, so the change did little to it."
    return f"{earlier}, so the scores are about {abs(beyond - 1):.0%} {'higher' if beyond > 1 else 'lower'} than usual."


def _in_words(effect: ScoreEffect) -> str:
    step = effect.step
    if step is None:
        return "Too few people were eligible on both sides of this change to show what it did to the scores."
    return (
        f"From {step.before:%B %Y} to {step.after:%B %Y} the model's mean score went from {step.mean_before:.2%} to "
        f"{step.mean_after:.2%}. {_verdict(step, effect.a_year_earlier)} A cut-off that picked "
        f"{step.flagged_before:.1%} of people before picks {step.flagged_after:.1%} after. The model did not know "
        f"{step.unknown_before:.0%} of recent codes before, and {step.unknown_after:.0%} after."
    )


def of_changes(pipeline: Pipeline, changes: list[Change], model: UPath) -> dict[date, ScoreEffect]:
    """Everyone eligible is scored on the same days, unless the design gives each subject a date of their own."""
    if not changes:
        return {}
    probes = [_probe(change, pipeline.span.complete) for change in changes]
    has_own_dates = not fitting.has_shared_dates(pipeline.study) and pipeline.study.cohort.design.kind != "case_control"
    scored = pipeline if has_own_dates else _on_dates(pipeline, probes)
    cohort = scored.cohort()
    request = ScoreEffectsRequest(
        cohort=scored.cohort_tables(cohort),
        rows=cohort.result.attrition[-1].rows,
        model=pipeline.relative(model),
        model_edits=fitting.edits(model),
        probes=tuple(probes),
        period_days=RECENT_DAYS if has_own_dates else 1,
        capacity=pipeline.study.evaluate.capacity,
    )
    effects = pipeline.stage(request).result.effects
    return {effect.change: effect.model_copy(update={"in_words": _in_words(effect)}) for effect in effects}
