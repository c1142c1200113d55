"""A command's result in words, for the terminal."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from stablerisk.shared.jobs import Summary

_PATHS = ("path", "study", "events", "rejects", "cohort", "predictions", "meds", "csv", "model", "report")


def finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _quality(quality: Summary) -> Iterator[str]:
    yield (
        f"Rows: {quality['rows_read']:,} read, {quality['rows_stored']:,} stored, "
        f"{quality['rows_rejected']:,} rejected. "
        f"{quality['subject_count']:,} subjects, {quality['data_start']} to {quality['data_end']}."
    )
    for reason, count in quality["rejected_by_reason"].items():
        yield f"  rejected {count:,}: {reason}"
    yield "Events: " + ", ".join(f"{count:,} {kind}" for kind, count in quality["events_by_kind"].items()) + "."
    yield (
        f"Unmapped ICD-9 diagnoses: {quality['unmapped_share']:.2%}. Events before birth: "
        f"{quality['events_before_birth']:,}; after death: {quality['events_after_death']:,}."
    )
    for table, months in quality["rows_by_month"].items():
        counts = pd.Series(months).rename(pd.Period).resample("M").sum()
        blocks = counts.groupby([place * 72 // max(len(counts), 72) for place in range(len(counts))]).mean()
        bars = "".join(" ▁▂▃▄▅▆▇█"[math.ceil(8 * count / blocks.max())] for count in blocks)
        yield f"  {table:<12} {counts.index[0]} {bars} {counts.index[-1]}"
    for name, why in quality["files_not_read"].items():
        yield f"Not read: {name} ({why})."


def _table(rows: Any) -> str:
    return str(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format, na_rep="-"))


def _lines(result: Summary) -> Iterator[str]:
    if result.get("simulated"):
        yield "The data is simulated."
    if "quality" in result:
        yield from _quality(result["quality"])
    for step in result.get("attrition", ()):
        yield f"{step['rows']:>12,}  {step['step']}"
    if "cases_without_control" in result:
        yield f"{result['cases_without_control']:,} of {result['cases']:,} cases found no control."
    if "auto" in result:
        yield f"auto chose {result['auto']['chosen']} ({result['auto']['why']})."
    if "metrics" in result:
        shown = [(split, "this study", found) for split, found in result["metrics"].items() if split.startswith("test")]
        shown += [
            (split, name, found) for split, rivals in result["baselines"].items() for name, found in rivals.items()
        ]
        rows = [
            {"split": split, "model": name, "AUROC": found["auroc"], "AUPRC": found["auprc"]}
            for split, name, found in shown
        ]
        yield _table(sorted(rows, key=lambda row: row["split"], reverse=True)) if rows else "No test split has metrics."
    if "changes" in result:
        for change in result["changes"]:
            yield f"The data changed in {change['date'][:7]}: {' and '.join(change['kinds']) or 'of no clear kind'}."
        yield from [] if result["changes"] else ["No change was found in the monthly code distributions."]
    if step := (result.get("outcome_rate") or {}).get("change"):
        yield f"The outcome rate went from {step['before']:.2%} to {step['after']:.2%} by {step['date']}."
    if "best" in result:
        yield "Best settings: " + " ".join(f"--set {key}={value}" for key, value in result["best"].items())
    if "summary" in result:
        yield _table(pd.DataFrame(result["summary"]).filter(regex="^(?!accuracy|precision|recall|brier|log_loss)"))
    if result.get("factors"):
        overall = [factor for factor in result["factors"] if factor["group"] == "all"]
        yield "\n".join(f"{each['importance']:+.3f}  {each['feature']}  {each['description']}" for each in overall[:10])
    if result.get("history"):
        yield _table(pd.DataFrame(result["history"]).drop(columns="question"))
    if "action" in result:
        yield result["action"].replace("_", " ").capitalize() + (
            f": {result['reason']}." if "reason" in result else "."
        )
    if "unseen_share" in result:
        yield f"Scored {result['rows']:,} subjects; {result['unseen_share']:.2%} of their codes are new to the model."
    if "pruned" in result:
        yield f"Pruned {len(result['pruned'])} models."
    for warning in result.get("warnings", ()):
        yield f"Warning: {warning}"
    yield from (f"{key}: {result[key]}" for key in _PATHS if result.get(key))


def describe(result: Summary) -> str:
    # File names and codes are users' text, and must not steer the terminal.
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in "\n".join(_lines(result)))
