"""The health of a model, from what was known on a day."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta
from upath import UPath

from stablerisk import result_types as shown
from stablerisk import results
from stablerisk.pipeline import fitting
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.reporting import pages
from stablerisk.serving import alerts, volume
from stablerisk.serving.acknowledgements import AlertLog
from stablerisk.shared.stages.cohort import Span
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.stages.ingest import IngestRequest
from stablerisk.shared.stages.monitoring import (
    YEARS_WATCHED,
    FollowedRows,
    MonitorRequest,
    MonitorResult,
    VolumeRequest,
)
from stablerisk.shared.storage.model_files import read_description

# One monthly extract may be late.
MOST_DAYS_WITHOUT_DATA = 62


@dataclass(frozen=True)
class Watch:
    """All that is needed of Spark, whatever the model."""

    as_of: date
    followed: FollowedRows
    trends: list[volume.VolumeTrend]
    changes: list[Change]
    # The faults of the data.
    alerts: list[alerts.Alert]
    folders: list[UPath]


@dataclass(frozen=True)
class Health:
    watch: Watch
    model: UPath
    stage: Output[MonitorResult]
    alerts: list[alerts.Alert]

    @property
    def folders(self) -> list[UPath]:
        return [*self.watch.folders, self.stage.folder]


def _as_far_as_known(span: Span, as_of: date) -> tuple[Span, date]:
    """The span to follow rows through, and the day of the last payments. Paid dates let late months be completed."""
    if not span.has_paid_dates:
        return span, as_of
    known_by = min(as_of, span.complete + timedelta(days=span.lag_days))
    return span.model_copy(update={"complete": span.end, "lag_days": 0}), known_by


def watch(pipeline: Pipeline, as_of: date) -> Watch:
    span, known_by = _as_far_as_known(pipeline.span, as_of)
    last_day = span.complete_until(known_by)
    cohort = pipeline.cohort("monitoring", known_by, span)
    followed = FollowedRows(
        cohort=pipeline.cohort_tables(cohort),
        rows=cohort.result.attrition[-1].rows,
        shared_dates=pipeline.study.cohort.index is None,
        last_day=last_day,
        complete_until=pipeline.span.complete_until(as_of),
    )
    assert isinstance(pipeline.ingest.request, IngestRequest)
    # The data's first month may be a part of one.
    first_whole = span.start + relativedelta(months=span.start.day > 3)
    titles = pipeline.ingest.result.table_titles
    request = VolumeRequest(
        data=pipeline.data,
        file_kinds={file.id: titles.get(file.layout, file.layout) for file in pipeline.ingest.request.files},
        first_day=max(first_whole, last_day - relativedelta(years=YEARS_WATCHED)),
        last_day=min(known_by, span.end),
        known_by=known_by,
    )
    counted = pipeline.stage(request)
    drift = pipeline.drift(as_of)
    trends = volume.trends(counted.result, followed.complete_until)
    faults = [*_stale_data(pipeline.span, as_of), *alerts.of_volume(trends)]
    return Watch(
        as_of=as_of,
        followed=followed,
        trends=trends,
        changes=sorted(drift.result.changes, key=lambda change: change.date),
        alerts=AlertLog.of(pipeline.workspace, pipeline.study.name).marked(faults, as_of),
        folders=[cohort.folder, counted.folder, drift.folder],
    )


def _stale_data(span: Span, as_of: date) -> list[alerts.Alert]:
    if (as_of - span.end).days <= max(MOST_DAYS_WITHOUT_DATA, span.lag_days):
        return []
    what = f"The data ends on {span.end}, so nothing is known of the time since."
    action = "Add the newer files. `score` refuses to run without them."
    return [alerts.Alert("volume", span.end, what, action, {"days without data": (as_of - span.end).days})]


def check(pipeline: Pipeline, watched: Watch, model: UPath) -> Health:
    request = MonitorRequest(
        followed=watched.followed,
        model=pipeline.relative(model),
        model_edits=fitting.edits(model),
        by=pipeline.study.evaluate.by,
    )
    stage = pipeline.stage(request)
    fitted_on = date.fromisoformat(str(read_description(model).about.get("as_of", watched.as_of)))
    until = watched.followed.complete_until
    found = alerts.of_model(stage.result, watched.changes, fitted_on, until, alerts.lacks_claims(watched.alerts))
    found = AlertLog.of(pipeline.workspace, pipeline.study.name).marked(found, watched.as_of)
    # Faults of the data come first, since they would explain the rest.
    return Health(watched, model, stage, [*watched.alerts, *found])


def _as_json(found: object) -> list[shown.Record]:
    return list(
        json.loads(json.dumps(found, default=lambda each: str(each) if isinstance(each, date) else asdict(each)))
    )


def summary(health: Health) -> shown.Figures:
    result = health.stage.result
    level = result.level
    aurocs = [each.auroc.value for each in result.accuracy if each.auroc]
    latest = result.scores[-1] if result.scores else None
    return {
        "observed_to_expected": level.ratio.value if level else None,
        "auroc": aurocs[-1] if aurocs else None,
        "mean_risk": latest.mean if latest else None,
        "unknown_share": latest.unknown_share if latest else None,
        "alerts": list(dict.fromkeys(alert.kind for alert in health.alerts)),
    }


def publish(pipeline: Pipeline, health: Health) -> shown.Health:
    watched = health.watch
    log = AlertLog.of(pipeline.workspace, pipeline.study.name)
    health = replace(health, alerts=log.marked(health.alerts, watched.as_of))
    log.record_look(health.alerts, watched.as_of)
    found = results.record(health.stage.result)
    return {
        "alerts": _as_json(health.alerts),
        "report": str(pages.monitor_report(pipeline, health)),
        "model_version": health.model.parent.name,
        "followed_until": str(watched.followed.last_day),
        "figures": summary(health),
        "level": found["level"],
        "outcomes": found["months"],
        "accuracy": found["accuracy"],
        "scores": found["scores"],
        "groups": found["groups"],
        "volume": _as_json(watched.trends),
    }
