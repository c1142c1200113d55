"""A model's results in plain words. The report, the card, the terminal and `--json` all give these sentences."""

from dataclasses import dataclass

from stablerisk.reporting.model_words import score_in_words
from stablerisk.reporting.verdict.evidence import Evidence
from stablerisk.reporting.verdict.findings import Finding, findings
from stablerisk.reporting.verdict.worries import Worry, worries
from stablerisk.shared.wording import capitalised

# What is said of a model that ranks well enough, for the first of these worries that it has.
_BUTS = {
    "risks_too_low": "its risks are too low",
    "risks_too_high": "its risks are too high",
    "weak": "it separates them only weakly",
    "risks_too_extreme": "its risks are too extreme",
    "risks_too_narrow": "its risks are too close together",
    "declined": "it does less well than it did",
    "latest_unjudged": "the latest date has too few cases to confirm it",
    "few_cases": "the test has few cases",
    "group": "some groups are served less well",
}


@dataclass(frozen=True)
class Verdict:
    headline: str
    findings: list[Finding]
    worries: list[Worry]
    # The split that it rests on, or None if none has enough cases.
    split: str | None


def _headline(evidence: Evidence, kinds: set[str]) -> str:
    if evidence.tested is None:
        return "there are too few cases to judge the model."
    if "chance" in kinds:
        return "the model is not shown to rank patients better than chance. Do not choose patients by it."
    if "uses_the_future" in kinds:
        return "this study can compare methods, but its design does not show how the model would do in use."
    simpler = evidence.tested.best_score
    against = score_in_words(simpler.name) if simpler else "chance"
    if "worse_than_simpler" in kinds:
        return f"the model ranks patients worse than {against}."
    if "no_better_than_simpler" in kinds:
        cause = ", and the test has few cases" if "few_cases" in kinds else ""
        return f"the model is not shown to rank patients better than {against}{cause}."
    but = next((words for kind, words in _BUTS.items() if kind in kinds), None)
    ending = f"but {but}" if but else "and its risks show no clear error"
    return f"the model ranks patients better than {against}, {ending}."


def verdict(evidence: Evidence) -> Verdict:
    found = worries(evidence)
    headline = _headline(evidence, {worry.kind for worry in found})
    headline = f"On simulated data, {headline}" if evidence.data.simulated else capitalised(headline)
    return Verdict(headline, findings(evidence), found, next(reversed(evidence.tests), None))
