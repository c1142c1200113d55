"""A contest's verdict, from the contestants' predictions for the testing subjects."""

import numpy as np
import pandas as pd

from stablerisk.ray_training.evaluation import breakdowns, comparisons, performance
from stablerisk.ray_training.evaluation.performance import TEST_SPLITS, Judge
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.task import known_labels
from stablerisk.shared.stages.contest import ContestRequest, ContestResult
from stablerisk.shared.stages.evaluation import Estimate, Lead, Metrics

IN_SERVICE = "in service"
_REPLICATES = 300
# In standard errors: a 99% interval, since two challengers are tried on each of many dates.
_WINS = 2.58
_ALL_DATES = (
    "The latest matured date alone could not show that the model beats chance, so its metrics are those of the "
    "testing subjects on every matured date."
)


def winner(leads: dict[str, Lead], metric: str) -> str | None:
    """The challenger with the best lead among those that are better beyond chance."""
    sign = 1 if metric in ("auroc", "auprc") else -1
    estimates: dict[str, Estimate] = {name: getattr(lead, metric) for name, lead in leads.items()}
    clear = [name for name, lead in estimates.items() if sign * lead.value > _WINS * lead.error]
    return max(clear, key=lambda name: sign * estimates[name].value, default=None)


def _judge(table: pd.DataFrame, name: str, request: ContestRequest, group: Group) -> Judge:
    threshold = performance.threshold_of(table, request.fit.balanced, group, name)
    return Judge(threshold, _REPLICATES, request.seed, request.fit.shared_dates, group)


def _beats_chance(metrics: Metrics) -> bool:
    return (metrics.auroc.low or 0) > 0.5


def _is_in_line_with(latest: Metrics, overall: Metrics) -> bool:
    return latest.auroc.value > 0.5 and (latest.auroc.high or 0) >= overall.auroc.value


def on_first_model(table: pd.DataFrame, request: ContestRequest, group: Group) -> ContestResult:
    """Earlier dates count too if the latest cannot tell, unless it shows that the model has since got worse."""
    judge = _judge(table, "retrained", request, group)
    tested = performance.judgeable(table[table.split.isin(TEST_SPLITS)])
    latest = tested[tested.split == "test_post"]
    metrics = judge.measure(latest, "retrained") if performance.is_populous(latest, group) else None
    warnings = []
    if metrics is None or not _beats_chance(metrics):
        overall = judge.measure(tested, "retrained")
        if metrics is None or (_beats_chance(overall) and _is_in_line_with(metrics, overall)):
            metrics = overall
            warnings = [_ALL_DATES]
    auroc = metrics.auroc
    failure = (
        f"the first model did not beat chance: its AUROC was {auroc.value:.2f} ({auroc.low:.2f} to {auroc.high:.2f})"
    )
    return ContestResult(
        winner="retrained" if _beats_chance(metrics) else None,
        reason="the first model" if _beats_chance(metrics) else failure,
        metrics={"retrained": metrics},
        thresholds={"retrained": judge.threshold},
        warnings=warnings,
    )


def on_challengers(
    table: pd.DataFrame, names: list[str], season: np.ndarray, request: ContestRequest, group: Group
) -> ContestResult:
    """`season` weights the judged rows, by label, for the leads."""
    judged = performance.judgeable(table[table.split == "test_post"])
    judges = {name: _judge(table, name, request, group) for name in names}
    all_year = judged.assign(weight=judged.weight * season[judged.label.astype(int)])
    leads = {name: judges[name].lead(all_year, name, IN_SERVICE) for name in names if name != IN_SERVICE}
    # An updated model has learned from the judged date, so it can win only on the recent follow-up.
    chosen = winner({name: lead for name, lead in leads.items() if name != "updated"}, request.metric)
    better = f"the {chosen} model had a better {request.metric}"
    return ContestResult(
        winner=chosen,  # type: ignore[arg-type]
        reason=better if chosen else f"no challenger's {request.metric} was better beyond chance",
        metrics={name: judge.measure(judged, name) for name, judge in judges.items()},
        thresholds={name: judge.threshold for name, judge in judges.items()},
        leads=leads,
    )


def with_details(result: ContestResult, table: pd.DataFrame, request: ContestRequest, group: Group) -> ContestResult:
    """With the winner's capacity, comparisons and groups."""
    if result.winner is None:
        return result
    label = known_labels(table).where(table.split == "valid")
    table = comparisons.with_fitted_scores(table, label, table.fit_weight, request.scores, group)
    splits = TEST_SPLITS if _ALL_DATES in result.warnings else ("test_post",)
    judged = performance.judgeable(table[table.split.isin(splits)]).rename(columns={result.winner: "probability"})
    threshold = result.thresholds.get(result.winner, 0.5)
    judge = Judge(threshold, request.evaluate.bootstrap, request.seed, request.fit.shared_dates, group)
    return result.model_copy(update={"details": breakdowns.details(judged, request.evaluate, judge, {})})
