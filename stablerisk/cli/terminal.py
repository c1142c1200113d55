"""A command's result in words, for the terminal."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any

from stablerisk import result_types as shown
from stablerisk.cli import evidence
from stablerisk.cli.layout import sparkline, table
from stablerisk.reporting.figures import MINOR_METRICS, percent
from stablerisk.reporting.model_words import kinds_in_words
from stablerisk.shared.stages.ingest import Quality

_PATHS = ("path", "study", "events", "rejects", "cohort", "predictions", "work_list", "meds", "csv", "model", "report")


def finite(value: object) -> object:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def _data(result: shown.Ingested) -> Iterator[str]:
    quality = Quality.model_validate(result["quality"])
    lag = result["claims_lag"]
    if quality.simulated:
        yield "The data is simulated."
    yield (
        f"Rows: {quality.rows_read:,} read, {quality.rows_stored:,} stored, {quality.rows_rejected:,} rejected. "
        f"{quality.subject_count:,} subjects, {quality.data_start} to {quality.data_end}."
    )
    yield f"Claims lag: {lag['days']} days ({lag['why']}), so claims are complete until {lag['complete_until']}."


def _ingest(result: shown.Ingested) -> Iterator[str]:
    quality = Quality.model_validate(result["quality"])
    yield from _data(result)
    for reason, count in quality.rejected_by_reason.items():
        yield f"  rejected {count:,}: {reason}"
    if quality.rows_netted:
        yield f"  netted out {quality.rows_netted:,}: denied or reversed"
    yield f"Events: {_listed(quality.events_by_kind)}."
    yield f"Settings: {_listed(quality.events_by_setting)}. Stays: {quality.stays:,}."
    yield (
        f"Unmapped ICD-9 diagnoses: {quality.unmapped_share:.2%}. Events before birth: "
        f"{quality.events_before_birth:,}; after death: {quality.events_after_death:,}."
    )
    titles = quality.table_titles
    widest = max(map(len, titles.values()))
    for name, months in quality.rows_by_month.items():
        if months:
            yield f"  {titles[name]:<{widest}} {min(months)} {sparkline(months)} {max(months)}"
    for name, why in quality.files_not_read.items():
        yield f"Not read: {name} ({why})."


def _cohort(result: shown.Cohorted) -> Iterator[str]:
    yield from _ingest(result)
    yield from result["definition"]
    for step in result["attrition"]:
        yield f"{step['rows']:>12,}  {step['step']}"
    if "cases" in result:
        yield f"{result['cases_without_control']:,} of {result['cases']:,} cases found no control."


def _train(result: shown.Trained) -> Iterator[str]:
    yield from _cohort(result)
    yield from evidence.of_training(result)


def _validate(result: shown.Validated) -> Iterator[str]:
    yield from _data(result)
    yield from result["definition"]
    yield from evidence.of_validation(result)


def _changes(changes: Sequence[shown.Record]) -> Iterator[str]:
    for change in changes:
        yield f"In {date.fromisoformat(change['date']):%B %Y} {kinds_in_words(change['kinds'])}."
        if change.get("effect"):
            yield f"  {change['effect']['in_words']}"
    if not changes:
        yield "No change was found in the monthly code distributions."


def _drift(result: shown.Drifted) -> Iterator[str]:
    yield from _data(result)
    yield from _changes(result["changes"])
    if result["outcome_rate"] and (step := result["outcome_rate"]["change"]):
        yield f"The outcome rate went from {step['before']:.2%} to {step['after']:.2%} by {step['date']}."


def _tune(result: shown.Tuned) -> Iterator[str]:
    yield from _data(result)
    yield "Best settings: " + " ".join(f"--set {key}={value}" for key, value in result["best"].items())


def _compare(result: shown.Compared) -> Iterator[str]:
    yield from _data(result)
    yield table([{key: row[key] for key in row if not key.startswith(MINOR_METRICS)} for row in result["summary"]])


def _reproduce(result: shown.Reproduced) -> Iterator[str]:
    yield from _data(result)
    if result["findings"]:
        yield table(result["findings"])


def _explain(result: shown.Explained) -> Iterator[str]:
    from stablerisk.shared.codes.features import feature_in_words

    yield from _data(result)
    overall = [factor for factor in result["factors"] if factor["group"] == "all"]
    for factor in overall[:10]:
        yield f"{factor['importance']:+.3f}  {feature_in_words(factor['feature'])}"


def alerts(health: shown.Health) -> Iterator[str]:
    for alert in health["alerts"]:
        if alert["acknowledged"]:
            yield f"Acknowledged on {alert['acknowledged']} ({alert['kind']}): {alert['what']}"
        else:
            yield f"ALERT ({alert['kind']}), since {alert['since'][:7]}: {alert['what']}\n  {alert['action']}"
    if not health["alerts"]:
        yield "No alert."


def _share(share: float | None) -> str | None:
    return None if share is None else percent(share)


def _figures(figures: Mapping[str, Any]) -> dict[str, object]:
    return {
        "observed/expected": figures.get("observed_to_expected"),
        "AUROC": figures.get("auroc"),
        "mean risk": _share(figures.get("mean_risk")),
        "unknown codes": _share(figures.get("unknown_share")),
    }


def _health(health: shown.Health) -> Iterator[str]:
    yield table([_figures(health["figures"])])
    yield from alerts(health)


def _monitor(result: shown.Monitored) -> Iterator[str]:
    yield from _data(result)
    yield from _health(result)


def _verdict(verdict: shown.Verdict) -> Iterator[str]:
    if "monitor" in verdict:
        yield from _health(verdict["monitor"])
        yield f"Monitoring page: {verdict['monitor']['report']}"
    if "changes" in verdict:
        yield from _changes(verdict["changes"])
    action = verdict["action"].replace("_", " ").capitalize()
    yield f"{action}: {verdict['reason']}." if "reason" in verdict else f"{action}."
    if "candidate" in verdict:
        yield f"Read {verdict['candidate']}/card.html, and run `approve` to put it in service."


def _retrain(result: shown.Retrained) -> Iterator[str]:
    yield from _data(result)
    yield from _verdict(result)


def _score(result: shown.Scored) -> Iterator[str]:
    yield from _data(result)
    if result["retraining"]:
        yield from _verdict(result["retraining"])
    yield f"Scored {result['rows']:,} subjects; {result['unseen_share']:.2%} of their codes are new to the model."
    if "listed" in result:
        yield f"The work list has the {result['listed']:,} at highest risk."


def _entry(entry: shown.Record) -> shown.Record:
    figures = entry["figures"] or {}
    return {
        "time": entry["time"][:16],
        **{key: entry[key] for key in ("as_of", "action", "version")},
        **_figures(figures),
        "alerts": ",".join(figures.get("alerts", ())) or None,
        "reason": entry["reason"],
    }


def _history(result: shown.History) -> Iterator[str]:
    entries = [_entry(entry) for entry in result["history"]]
    yield table(entries) if entries else "No retraining run has been recorded for this study."


def _init(result: shown.Initialised) -> Iterator[str]:
    yield f"The study reads the files as {result['layout']}. Check its source, outcome and design before you run it."


_WORDS: dict[str, Callable[[Any], Iterator[str] | list[str]]] = {
    "init": _init,
    "simulate": lambda _: ["The data is simulated."],
    "ingest": _ingest,
    "cohort": _cohort,
    "train": _train,
    "run": _train,
    "report": _train,
    "validate": _validate,
    "tune": _tune,
    "compare": _compare,
    "drift": _drift,
    "explain": _explain,
    "export": _data,
    "reproduce": _reproduce,
    "retrain": _retrain,
    "score": _score,
    "monitor": _monitor,
    "history": _history,
    "acknowledge": lambda result: [f"Acknowledged: {each['what']}" for each in result["acknowledgements"]],
    "approve": lambda _: ["Promoted."],
    "rollback": lambda _: ["Rolled back."],
    "prune": lambda result: [f"Pruned {len(result['pruned'])} models."],
}


def describe(command: str, result: Mapping[str, Any]) -> str:
    lines = list(_WORDS[command](result))
    lines += [f"Warning: {warning}" for warning in result.get("warnings", ())]
    lines += [f"{key}: {result[key]}" for key in _PATHS if result.get(key)]
    # File names and codes are users' text, and must not steer the terminal.
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in "\n".join(lines))
