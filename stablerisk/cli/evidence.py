"""A verdict, and the tables behind it, for the terminal."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping

from stablerisk import result_types as shown
from stablerisk.cli.layout import table
from stablerisk.reporting.figures import with_interval
from stablerisk.reporting.model_words import backbone_in_words, blend_in_words
from stablerisk.shared.stages.evaluation import Estimate

# The usual limit for a standardised difference that matters.
_NOTABLE = 0.1
_CODES_SHOWN = 5
_WIDEST_TEXT = 110


def figure(figures: Mapping[str, float], name: str, form: str = ".3f") -> str:
    """
    >>> figure({"ppv": 0.25, "ppv_low": 0.2, "ppv_high": 0.31}, "ppv", ".0%"), figure({}, "ppv")
    ('25% (20% to 31%)', '-')
    """
    if name not in figures:
        return "-"
    estimate = Estimate(value=figures[name], low=figures.get(f"{name}_low"), high=figures.get(f"{name}_high"))
    return with_interval(estimate, lambda value: format(value, form))


def _wrapped(label: str, text: str) -> str:
    width = min(max(shutil.get_terminal_size((_WIDEST_TEXT, 0)).columns, 40), _WIDEST_TEXT)
    return textwrap.fill(text, width, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False)


def of_verdict(verdict: shown.PlainVerdict) -> Iterator[str]:
    yield ""
    yield _wrapped("", verdict["headline"])
    widest = max(len(finding["topic"]) for finding in verdict["findings"])
    for finding in verdict["findings"]:
        yield _wrapped(f"  {finding['topic']:<{widest}}  ", finding["text"])
    if verdict["worries"]:
        yield "What should worry you:"
    for worry in verdict["worries"]:
        yield _wrapped("  - ", worry["text"])
    if verdict["split"]:
        yield "Ranges in brackets are 95% intervals."
    yield ""


def _group(group: shown.Record) -> dict[str, str]:
    return {
        "AUROC": figure(group, "auroc", ".2f"),
        "observed": figure(group, "observed", ".1%"),
        "predicted": figure(group, "predicted", ".1%"),
        "cases flagged": figure(group, "sensitivity", ".0%"),
        "group": group["name"],
    }


def _details(comparisons: dict[str, shown.Comparison], groups: dict[str, list[shown.Record]]) -> Iterator[str]:
    for name, compared in comparisons.items():
        if lacking := compared["rows_without"]:
            yield f"{lacking:,} rows lack the score '{name}', so both are judged on the other {compared['rows']:,}."
    divided = [of_attribute for of_attribute in groups.values() if any(group["group"] for group in of_attribute)]
    if rows := [_group(group) for of_attribute in divided for group in of_attribute]:
        yield ""
        yield table(rows)
        if any("-" in row.values() for row in rows):
            yield "A dash stands for a figure that rests on a few people, or would give one away."


def _rankings(models: Mapping[str, shown.FlatMetrics], comparisons: dict[str, shown.Comparison]) -> Iterator[str]:
    scores = {name: compared.get("score", {}) for name, compared in comparisons.items()}
    rows = [
        {"ranking by": name, "AUROC": figure(figures, "auroc"), "AUPRC": figure(figures, "auprc")}
        for name, figures in {**models, **scores}.items()
    ]
    yield ""
    yield table(rows)


def _risk_factor(factor: shown.Record) -> dict[str, str]:
    return {
        "odds ratio": f"{factor['odds_ratio']:.2f}",
        "patients": f"{factor['share']:.0%}",
        "risk factor": factor["name"],
    }


def of_training(result: shown.Trained) -> Iterator[str]:
    if "backbone" in result:
        shares = {each["name"]: each["share"] for each in result["backbone"]["candidates"] if each["share"]}
        yield f"The model is {blend_in_words(shares.items())}."
    if split := result["verdict"]["split"]:
        baselines = {backbone_in_words(name): figures for name, figures in result["baselines"][split].items()}
        yield from _rankings({"this model": result["metrics"][split], **baselines}, result["comparisons"][split])
        yield from _details(result["comparisons"][split], result["groups"][split])
    if factors := result.get("risk_factors"):
        yield ""
        yield table([_risk_factor(factor) for factor in factors])
    yield from of_verdict(result["verdict"])


def _calibration(metrics: shown.FlatMetrics) -> str:
    return (
        f"observed {metrics['observed']:.2%}, predicted {metrics['predicted']:.2%}, "
        f"calibration slope {metrics['calibration_slope']:.2f}"
    )


def _difference(difference: shown.Record) -> dict[str, str]:
    form = ".1%" if difference["is_share"] else ".1f"
    sides = {"fitted on": difference["fitted_on"], "here": difference["here"]}
    values = {side: "rare" if value is None else format(value, form) for side, value in sides.items()}
    return {**values, "what differs": difference["name"]}


def _populations(populations: shown.Record) -> str:
    largest = [*populations["overall"], *populations["codes"][:_CODES_SHOWN]]
    rows = [_difference(each) for each in largest if abs(each["standardised"]) >= _NOTABLE]
    return table(rows) if rows else f"The populations differ by under {_NOTABLE} standard deviations in every figure."


def of_validation(result: shown.Validated) -> Iterator[str]:
    if result["rows_left_out"]:
        yield f"The model was fitted on this source, so {result['rows_left_out']:,} rows that it may know are left out."
    if result["verdict"]["split"]:
        yield from _rankings({"this model": result["metrics"]}, result["comparisons"])
        yield from _details(result["comparisons"], result["groups"])
    if result["populations"]:
        yield ""
        yield _populations(result["populations"])
    yield from of_verdict(result["verdict"])
    if line := result.get("recalibration"):
        yield f"Recalibrated with intercept {line['intercept']:+.3f} and slope {line['slope']:.3f}. On other subjects:"
        yield f"  before: {_calibration(line['before'])}"
        yield f"  after:  {_calibration(line['after'])}"
        yield f"  change in the Brier score: {figure(line['lead'], 'brier', '+z.4f')}"
