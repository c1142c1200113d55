"""Stages' typed results, under the keys that `--json` prints."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import date
from typing import cast

from stablerisk import result_types as shown
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.reporting.claims_lag import lag_used
from stablerisk.reporting.verdict import verdict
from stablerisk.reporting.verdict.evidence import Evidence
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.cohort import CohortResult, OutcomeRates
from stablerisk.shared.stages.contest import ContestResult
from stablerisk.shared.stages.drift import DriftResult
from stablerisk.shared.stages.evaluation import ScoreComparison, Subgroup, TestDetails
from stablerisk.shared.stages.explanation import ExplainResult
from stablerisk.shared.stages.ingest import Quality
from stablerisk.shared.stages.score_effects import ScoreEffect
from stablerisk.shared.stages.scores import ScoresResult
from stablerisk.shared.stages.training import TrainResult
from stablerisk.shared.study.sentences import describe


def record(result: Result, *fields: str) -> shown.Record:
    """Dates become text. A NaN stays a NaN."""
    return result.model_dump(mode="json", include=set(fields) or None)


def of_ingest(pipeline: Pipeline, *warnings: str) -> shown.Ingested:
    folder = pipeline.ingest.folder
    quality = pipeline.ingest.result
    lag = lag_used(pipeline)
    return {
        "events": str(folder / "events"),
        "subjects": str(folder / "subjects"),
        "follow_up": str(folder / "follow_up"),
        "rejects": str(folder / "rejects"),
        "netted": str(folder / "netted"),
        "quality": record(quality),
        "claims_lag": {"days": lag.days, "why": lag.why, "complete_until": str(lag.complete_until)},
        "simulated": quality.simulated,
        "warnings": list(dict.fromkeys([*quality.warnings, *pipeline.warnings, *warnings])),
        "ran": pipeline.ran,
    }


def rows_not_stored(quality: Quality) -> list[str]:
    """A scheduler shows warnings alone, so the commands that it runs repeat these from `quality`."""
    unread = [f"Not read: {name} ({why})." for name, why in quality.files_not_read.items()]
    rejected = [
        f"{file.name}: {rows:,} rows were rejected: {reason}."
        for file in quality.files
        for reason, rows in file.rejected.items()
    ]
    return unread + rejected


def of_cohort(pipeline: Pipeline, made: Output[CohortResult], *warnings: str) -> shown.Cohorted:
    cohort = made.result
    found: shown.Cohorted = {
        **of_ingest(pipeline, *pipeline.rule_notes(), *pipeline.input_warnings(), *warnings),
        "cohort": str(made.folder / "cohort"),
        "code_counts": str(made.folder / "code_counts"),
        "definition": describe(pipeline.study.cohort),
        "attrition": [{"step": each.step, "rows": each.rows, "subjects": each.subjects} for each in cohort.attrition],
        "splits": {name: record(counts) for name, counts in cohort.splits.items()},
        "rule_matches": [record(rule) for rule in cohort.rule_matches],
        "judged_from": str(cohort.judged_from) if cohort.judged_from else None,
    }
    if matching := cohort.matching:
        found["cases"] = matching.cases
        found["cases_without_control"] = matching.cases_without_control
        found["balance"] = [record(covariate) for covariate in matching.balance]
    if shift := pipeline.study.dated_shift:
        found["shift"] = {"date": str(shift.date), "adapt_until": str(shift.until)}
    return found


def score_warnings(scored: Output[ScoresResult] | None, tests: Iterable[TestDetails]) -> list[str]:
    if scored is None:
        return []
    backwards = [
        f"Higher values of the score '{name}' go with less risk. If it is meant so, set its `lower_is_riskier`."
        for test in tests
        for name, each in test.comparisons.items()
        if each.paired and (each.paired.score.auroc.high or 1) < 0.5 and name in scored.result.own
    ]
    return [*scored.result.warnings, *backwards]


def of_capacity(test: TestDetails) -> shown.FlatMetrics:
    return {name: value for name, value in test.capacity.as_json().items() if name != "few_people"}


def _of_comparison(compared: ScoreComparison) -> shown.Comparison:
    found: shown.Comparison = {"rows": compared.rows, "rows_without": compared.rows_without}
    if paired := compared.paired:
        found["model"] = paired.model.as_json()
        found["score"] = paired.score.as_json()
        found["lead"] = paired.lead.as_json()
    return found


def of_comparisons(test: TestDetails) -> dict[str, shown.Comparison]:
    return {name: _of_comparison(each) for name, each in test.comparisons.items()}


def _of_subgroup(group: Subgroup) -> shown.Record:
    metrics = group.metrics.as_json() if group.metrics else {}
    wanted = ("auroc", "auprc", "brier", "observed", "predicted", "calibration")
    found: shown.Record = {"group": group.group, "name": group.name, "rows": group.rows}
    found |= {key: value for key, value in metrics.items() if key.startswith(wanted)}
    return found | {key: value for key, value in group.as_json().items() if key != "metrics"}


def of_groups(test: TestDetails) -> dict[str, list[shown.Record]]:
    return {by: [_of_subgroup(group) for group in groups] for by, groups in test.groups.items()}


def of_verdict(evidence: Evidence) -> shown.PlainVerdict:
    return cast(shown.PlainVerdict, asdict(verdict(evidence)))


def of_training(cohort: shown.Cohorted, trained: Output[TrainResult], evidence: Evidence, report: str) -> shown.Trained:
    result = trained.result
    found: shown.Trained = {
        **cohort,
        "verdict": of_verdict(evidence),
        "model": str(trained.folder / "model"),
        "predictions": str(trained.folder / "predictions"),
        "report": report,
        "threshold": result.threshold,
        "metrics": {split: metrics.as_json() for split, metrics in result.metrics.items()},
        "baselines": {
            split: {name: baseline.metrics.as_json() for name, baseline in test.baselines.items()}
            for split, test in result.tests.items()
        },
        "capacity": {split: of_capacity(test) for split, test in result.tests.items()},
        "comparisons": {split: of_comparisons(test) for split, test in result.tests.items()},
        "groups": {split: of_groups(test) for split, test in result.tests.items()},
    }
    if result.procedure.selection:
        found["backbone"] = record(result.procedure.selection)
    if result.gains:
        found["gains"] = {
            split: {name: lead.as_json() for name, lead in gains if lead} for split, gains in result.gains.items()
        }
    if result.procedure.auto:
        found["auto"] = record(result.procedure.auto)
    if result.procedure.weighting and result.code_shift:
        found["weighting"] = record(result.code_shift, "effective_share", "gap_closed")
        found["weighting"] |= record(result.procedure.weighting, "target", "why_equal")
    if result.outcome_drift:
        found["outcome_drift"] = result.outcome_drift.as_json()
    return found


def of_contest(contest: ContestResult) -> shown.Record:
    found = record(
        contest, "winner", "recalibrates", "level", "recent", "risk_ratio", "thresholds", "judged_on_later_dates"
    )
    found["metrics"] = {name: metrics.as_json() for name, metrics in contest.metrics.items()}
    found["leads"] = {name: lead.as_json() for name, lead in contest.leads.items()}
    if contest.procedure and contest.procedure.selection:
        found["backbone"] = record(contest.procedure.selection)
    if details := contest.details:
        found |= {
            "capacity": of_capacity(details),
            "comparisons": of_comparisons(details),
            "groups": of_groups(details),
        }
    if contest.procedure and contest.procedure.auto:
        found["auto"] = record(contest.procedure.auto)
    return found


def of_drift(
    data: shown.Ingested,
    drift: Output[DriftResult],
    rates: OutcomeRates | None,
    effects: Mapping[date, ScoreEffect],
    report: str,
) -> shown.Drifted:
    on_scores = {day: record(effect) for day, effect in effects.items()}
    return {
        **data,
        "changes": [
            record(change, "date", "score", "kinds", "codes") | {"effect": on_scores.get(change.date)}
            for change in drift.result.changes
        ],
        "monthly": str(drift.folder / "monthly"),
        "outcome_rate": record(rates) if rates else None,
        "report": report,
    }


def of_explanation(data: shown.Ingested, explained: ExplainResult, report: str, csv: str) -> shown.Explained:
    found: shown.Explained = {
        **data,
        "exact": explained.exact,
        "factors": [record(factor) for factor in explained.factors],
        "report": report,
        "csv": csv,
    }
    if explained.subject:
        found["subject"] = record(explained.subject)
    return found
