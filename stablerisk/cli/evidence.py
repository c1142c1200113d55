"""Capacity, comparisons, groups and validations in words, for the terminal."""

from collections.abc import Iterator, Mapping

from stablerisk import result_types as shown
from stablerisk.cli.layout import table

# The usual limit for a standardised difference that matters.
_NOTABLE = 0.1
_CODES_SHOWN = 5


def figure(figures: Mapping[str, float], name: str, form: str = ".3f", interval: bool = True) -> str:
    """
    >>> figure({"ppv": 0.25, "ppv_low": 0.2, "ppv_high": 0.31}, "ppv", ".0%"), figure({}, "ppv")
    ('25% (20% to 31%)', '-')
    """
    if name not in figures:
        return "-"
    value = format(figures[name], form)
    if not interval or f"{name}_low" not in figures:
        return value
    return f"{value} ({figures[f'{name}_low']:{form}} to {figures[f'{name}_high']:{form}})"


def _comparison(name: str, compared: shown.Comparison) -> dict[str, str]:
    score = compared.get("score", {})
    lead = compared.get("lead", {})
    return {
        "against": name,
        "AUROC": figure(score, "auroc", interval=False),
        "model's lead in AUROC": figure(lead, "auroc", "+.3f"),
        "PPV": figure(score, "ppv", ".1%", interval=False),
        "model's lead in PPV": figure(lead, "ppv", "+.1%"),
    }


def _group(group: shown.Record) -> dict[str, str]:
    columns = {"observed": "observed", "predicted": "predicted", "flagged": "flag_rate", "sensitivity": "sensitivity"}
    shares = {title: figure(group, name, ".1%", interval=False) for title, name in columns.items()}
    return {"AUROC": figure(group, "auroc", interval=False), **shares, "group": group["name"]}


def lines(
    capacity: shown.FlatMetrics, comparisons: dict[str, shown.Comparison], groups: dict[str, list[shown.Record]]
) -> Iterator[str]:
    yield (
        f"Acting on the riskiest {100 * capacity['share']:g}%: PPV {figure(capacity, 'ppv', '.1%')}, "
        f"sensitivity {figure(capacity, 'sensitivity', '.1%')}."
    )
    if comparisons:
        yield table([_comparison(name, compared) for name, compared in comparisons.items()])
    for name, compared in comparisons.items():
        if lacking := compared["rows_without"]:
            yield f"{lacking:,} rows lack the score '{name}', so both are judged on the other {compared['rows']:,}."
    if rows := [_group(group) for of_attribute in groups.values() for group in of_attribute]:
        yield table(rows)
        if any("-" in row.values() for row in rows):
            yield "A dash stands for a figure that rests on a few people, or would give one away."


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
    metrics = result["metrics"]
    yield (
        f"Tested on {metrics['rows']:,} rows from {result['first_date']} to {result['last_date']}, "
        f"{metrics['positives']:,} with the outcome."
    )
    if result["rows_left_out"]:
        yield f"The model was fitted on this source, so {result['rows_left_out']:,} rows that it may know are left out."
    yield f"AUROC {figure(metrics, 'auroc')}, AUPRC {figure(metrics, 'auprc')}; {_calibration(metrics)}."
    yield from lines(result["capacity"], result["comparisons"], result["groups"])
    if result["populations"]:
        yield _populations(result["populations"])
    if line := result.get("recalibration"):
        yield f"Recalibrated with intercept {line['intercept']:+.3f} and slope {line['slope']:.3f}. On other subjects:"
        yield f"  before: {_calibration(line['before'])}"
        yield f"  after:  {_calibration(line['after'])}"
        yield f"  change in the Brier score: {figure(line['lead'], 'brier', '+.4f')}"
