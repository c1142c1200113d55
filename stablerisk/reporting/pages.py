"""Writing each page, and the CSV tables beside it, into the workspace.

pandas, Jinja and matplotlib take a second to import, so they are loaded only when a page is written.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from upath import UPath

from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.reporting.claims_lag import lag_used
from stablerisk.reporting.risk_factors import RiskFactor
from stablerisk.reporting.verdict import verdict
from stablerisk.reporting.verdict.evidence import Evidence, of_training
from stablerisk.shared.stages.cohort import CohortResult, OutcomeRates
from stablerisk.shared.stages.contest import ContestRequest, ContestResult
from stablerisk.shared.stages.drift import DriftResult
from stablerisk.shared.stages.explanation import ExplainResult
from stablerisk.shared.stages.score_effects import ScoreEffect
from stablerisk.shared.stages.training import TrainResult
from stablerisk.shared.stages.validation import ValidateResult
from stablerisk.shared.storage.files import write_bytes
from stablerisk.shared.storage.workspace import stage_key
from stablerisk.shared.study.model import Tune

if TYPE_CHECKING:
    import pandas as pd

    from stablerisk.pipeline.grid import Comparison
    from stablerisk.serving.monitoring import Health


@dataclass(frozen=True)
class Exhibit:
    """One table or figure of a recipe."""

    title: str
    note: str = ""
    table: pd.DataFrame | None = None
    pictures: tuple[str, ...] = ()


def _render(pipeline: Pipeline, template: str, as_of: date | None, **values: object) -> bytes:
    from stablerisk.reporting.rendering import render

    return render(
        template, study=pipeline.study, data=pipeline.ingest.result, lag=lag_used(pipeline, as_of), **values
    ).encode()


def _publish(
    pipeline: Pipeline, template: str, identity: object, tables: Mapping[str, pd.DataFrame], **values: object
) -> UPath:
    """`identity` stands for whatever in `values` the study and the data do not decide."""
    data = pipeline.ingest.result
    study = pipeline.study.dump("name", "cohort", "shift", "retrain")
    key = stage_key(template, identity, study, data.files_not_read, data.simulated)
    page = pipeline.workspace.folder("reports", key) / "report.html"
    if page.exists():
        return page
    from stablerisk.reporting import charts
    from stablerisk.shared.storage.spreadsheets import to_csv

    for name, table in tables.items():
        write_bytes(page.with_name(f"{name}.csv"), to_csv(table.assign(data="simulated") if data.simulated else table))
    write_bytes(page, _render(pipeline, template, None, charts=charts, **values))
    return page


def card(
    pipeline: Pipeline,
    title: str,
    cohort: CohortResult,
    fitted: Output[TrainResult] | Output[ContestResult],
    search: Tune | None,
) -> bytes:
    result = fitted.result
    evidence = None
    if isinstance(result, TrainResult):
        evidence = of_training(pipeline.study, pipeline.ingest.result, cohort, result)
    return _render(
        pipeline,
        "card.html",
        fitted.request.as_of if isinstance(fitted.request, ContestRequest) else None,
        title=title,
        cohort=cohort,
        fitted=fitted,
        is_contest=isinstance(result, ContestResult),
        evidence=evidence,
        verdict=evidence and verdict(evidence),
        search=search,
        rule_notes=pipeline.rule_notes(),
    )


def study_report(
    pipeline: Pipeline,
    evidence: Evidence,
    trained: Output[TrainResult],
    factors: list[RiskFactor] | None,
    drift: Output[DriftResult] | None,
    comparison: Comparison | None,
    warnings: list[str],
) -> UPath:
    return _publish(
        pipeline,
        "study.html",
        (trained.key, repr(factors), drift and drift.key, comparison and comparison.as_json(), warnings),
        comparison.tables if comparison else {},
        title=pipeline.study.name,
        evidence=evidence,
        verdict=verdict(evidence),
        cohort=evidence.cohort,
        trained=trained.result,
        features=pipeline.features,
        factors=factors,
        effects={},
        drift=drift and drift.result,
        rates=evidence.cohort.outcome_rates,
        comparison=comparison,
        warnings=warnings,
    )


def validation_report(
    pipeline: Pipeline,
    evidence: Evidence,
    validated: Output[ValidateResult],
    model_version: str,
    definition: list[str],
    warnings: list[str],
) -> UPath:
    """`definition` is that of the model's own study."""
    return _publish(
        pipeline,
        "validation.html",
        (validated.key, warnings),
        {},
        title=f"{pipeline.study.name}: validation",
        evidence=evidence,
        verdict=verdict(evidence),
        cohort=evidence.cohort,
        result=validated.result,
        model_version=model_version,
        new_version=validated.key,
        definition=definition,
        warnings=warnings,
    )


def _publish_section(
    pipeline: Pipeline, section: str, identity: object, tables: Mapping[str, pd.DataFrame], **values: object
) -> UPath:
    values = {"title": f"{pipeline.study.name}: {section}", **values}
    return _publish(pipeline, "section.html", identity, tables, section=section, **values)


def comparison_report(pipeline: Pipeline, comparison: Comparison) -> UPath:
    return _publish_section(pipeline, "comparison", comparison.as_json(), comparison.tables, comparison=comparison)


def drift_report(
    pipeline: Pipeline, drift: Output[DriftResult], rates: OutcomeRates | None, effects: Mapping[date, ScoreEffect]
) -> UPath:
    identity = (drift.key, rates, list(effects.values()))
    return _publish_section(
        pipeline, "drift", identity, {}, drift=drift.result, rates=rates, effects=effects, trained=None
    )


def monitor_report(pipeline: Pipeline, health: Health) -> UPath:
    from stablerisk.reporting import monitor_charts
    from stablerisk.serving.alerts import level_in_words

    as_of = health.watch.as_of
    key = stage_key("monitor.html", health.stage.key, str(as_of), pipeline.study.name)
    page = pipeline.workspace.folder("reports", key) / "report.html"
    level = health.stage.result.level
    values = {"health": health, "charts": monitor_charts, "level_in_words": level and level_in_words(level)}
    title = f"{pipeline.study.name}: health of the model on {as_of}"
    write_bytes(page, _render(pipeline, "monitor.html", as_of, title=title, **values))
    return page


def explanation_report(pipeline: Pipeline, explained: Output[ExplainResult]) -> UPath:
    import pandas as pd

    tables = {"factors": pd.DataFrame(factor.model_dump() for factor in explained.result.factors)}
    return _publish_section(pipeline, "explanation", explained.key, tables, explained=explained.result)


def recipe_report(pipeline: Pipeline, paper: str, title: str, exhibits: list[Exhibit]) -> UPath:
    tables = {
        "-".join(each.title.lower().partition(".")[0].split()): each.table
        for each in exhibits
        if each.table is not None
    }
    identity = (paper, [table.to_csv() for table in tables.values()], [(each.note, each.pictures) for each in exhibits])
    return _publish_section(pipeline, "exhibits", identity, tables, title=title, exhibits=exhibits)
