"""Writing each page, and the CSV tables beside it, into the workspace."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from upath import UPath

from stablerisk.pipeline.grid import Comparison
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.reporting import charts
from stablerisk.reporting.rendering import render
from stablerisk.shared.jobs import Summary
from stablerisk.shared.storage.files import write_bytes
from stablerisk.shared.storage.spreadsheets import to_csv
from stablerisk.shared.storage.workspace import stage_key


@dataclass(frozen=True)
class Exhibit:
    """One table or figure of a recipe."""

    title: str
    note: str = ""
    table: pd.DataFrame | None = None
    pictures: tuple[str, ...] = ()


def _publish(
    pipeline: Pipeline, template: str, identity: Any, tables: dict[str, pd.DataFrame], **values: Any
) -> Summary:
    data, study = pipeline.ingest.summary, pipeline.study
    key = stage_key(
        template, identity, study.dump("name", "cohort", "shift"), data["files_not_read"], data["simulated"]
    )
    folder: UPath = pipeline.workspace.folder("reports", key)
    if not (folder / "report.html").exists():
        for name, table in tables.items():
            write_bytes(folder / f"{name}.csv", to_csv(table.assign(data="simulated") if data["simulated"] else table))
        write_bytes(folder / "report.html", render(template, study=study, data=data, charts=charts, **values).encode())
    return {
        "report": str(folder / "report.html"),
        "simulated": data["simulated"],
        **({"csv": str(folder)} if tables else {}),
    }


def study_report(
    pipeline: Pipeline,
    trained: Output,
    drift: Output | None,
    rates: Output | None,
    comparison: Comparison | None,
    warnings: list[str],
) -> Summary:
    return _publish(
        pipeline,
        "study.html",
        (trained.key, drift and drift.key, comparison and comparison.as_json(), warnings),
        comparison.tables if comparison else {},
        title=pipeline.study.name,
        cohort=pipeline.cohort().summary,
        trained=trained.summary,
        drift=drift and drift.summary,
        rates=rates and rates.summary,
        comparison=comparison,
        warnings=warnings,
    )


def comparison_report(pipeline: Pipeline, comparison: Comparison) -> Summary:
    title = f"{pipeline.study.name}: comparison"
    return _publish(
        pipeline,
        "part.html",
        comparison.as_json(),
        comparison.tables,
        title=title,
        part="comparison",
        comparison=comparison,
    )


def drift_report(pipeline: Pipeline, drift: Output, rates: Output | None) -> Summary:
    values = {"title": f"{pipeline.study.name}: drift", "drift": drift.summary, "rates": rates and rates.summary}
    return _publish(pipeline, "part.html", (drift.key, rates and rates.key), {}, part="drift", **values)


def explanation_report(pipeline: Pipeline, explained: Output) -> Summary:
    tables, title = {"factors": pd.DataFrame(explained.summary["factors"])}, f"{pipeline.study.name}: explanation"
    return _publish(
        pipeline, "part.html", explained.key, tables, title=title, part="explanation", explained=explained.summary
    )


def recipe_report(pipeline: Pipeline, paper: str, title: str, exhibits: list[Exhibit]) -> Summary:
    tables = {
        "-".join(each.title.lower().partition(".")[0].split()): each.table
        for each in exhibits
        if each.table is not None
    }
    identity = (paper, [table.to_csv() for table in tables.values()], [each.pictures for each in exhibits])
    return _publish(pipeline, "part.html", identity, tables, title=title, part="exhibits", exhibits=exhibits)
